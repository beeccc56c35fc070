"""Finds a script's interpreter in the node's cache, or has uv or conda build it there.

A build sees only the files and variables that its key is made of. So whoever needs the same
environment may use it, and an edit of other files builds nothing.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from time import sleep
from typing import IO

from depthsweep.trainers.script.containment.cached_folder import CachedFolder, open_lock
from depthsweep.trainers.script.containment.confinement import Confinement
from depthsweep.trainers.script.environments import conda, steps
from depthsweep.trainers.script.environments.recipe import (
    Interpreter,
    Packages,
    Preparing,
    Recipe,
    differences,
)
from depthsweep.trainers.script.node_settings import NodeSettings
from depthsweep.trainers.script.workplace import BuildInputs, Workplace, path_in_the_code

_FORMAT = 1
_KEY_FIELDS = ("file", "folder", "files", "variables")
_OF_THE_NODE = ("UV_*", "*_PROXY", "*_proxy", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_NOT_INHERITED = ("VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")
_WAIT_SECONDS = 0.3


class Builder:
    """What it builds stays locked against cleaning until `in_use` is closed."""

    def __init__(
        self,
        node: NodeSettings,
        workplace: Workplace,
        code: Path,
        recipe: Recipe,
        in_use: ExitStack,
        log: Callable[[str], None],
    ) -> None:
        assert workplace.build_inputs
        self._inputs = _upgraded(workplace.build_inputs, recipe)
        self._node, self._workplace, self._recipe = node, workplace, recipe
        self._in_use, self._log, self._code = in_use, log, code
        self._uids = node.build_uids if workplace.contained else None
        self._variables = {
            name: value
            for name, value in {**recipe.variables, **recipe.secrets}.items()
            if self._steers_the_build(name)
        }

    def _steers_the_build(self, variable: str) -> bool:
        is_named = variable in self._inputs.variables
        return variable.startswith("UV_") or is_named or self._steers_conda(variable)

    def _steers_conda(self, variable: str) -> bool:
        return self._inputs.tool == "conda" and bool(conda.STEERING.fullmatch(variable))

    def interpreter(self) -> Generator[Preparing, None, Interpreter]:
        found, wanted = (yield from self._cached({})), self._recipe.packages or {}
        if differences(found.packages, wanted):  # It was resolved on another day.
            found = yield from self._cached({k: v for k, v in wanted.items() if k != "python"})
        return found

    def _cached(self, pins: Packages) -> Generator[Preparing, None, Interpreter]:
        recipe = self._recipe
        inputs = _identity(self._workplace.build_inputs)
        asked = [inputs, recipe.is_project, recipe.python, self._variables, pins]
        asked.append({k: v for k, v in os.environ.items() if self._steers_the_build(k)})
        here = [_FORMAT, sys.version, sys.base_prefix, self._workplace.contained, str(self._uids)]
        key = hashlib.sha256(json.dumps([asked, here], sort_keys=True).encode()).hexdigest()[:24]
        folder = CachedFolder(self._node.environments_dir, key, self._uids)
        self._in_use.enter_context(closing(folder))
        record, work = folder.path / "packages.json", folder.path / "work"
        activation = folder.path / "variables.json"
        with open_lock(folder.path / "building") as lock:
            while not _take(lock):
                sleep(_WAIT_SECONDS)
                yield Preparing("waits for another job to build the environment")
            if not (record.exists() and (work / "venv/bin/python").exists()):
                record.unlink(missing_ok=True)
                packages, variables = yield from self._build(folder, work, pins)
                activation.write_text(json.dumps(variables))
                record.with_suffix(".new").write_text(json.dumps(packages))
                record.with_suffix(".new").replace(record)
        group = folder.user.uid if folder.user else None
        variables = json.loads(activation.read_text()) if activation.exists() else {}
        packages = json.loads(record.read_text())
        return Interpreter(work / "venv/bin/python", packages, group, variables)

    def _build(
        self, folder: CachedFolder, work: Path, pins: Packages
    ) -> Generator[Preparing, None, tuple[Packages, dict[str, str]]]:
        self._log(f"building the environment from {self._inputs.file}")
        user = folder.user
        if user:
            user.evict()
        shutil.rmtree(work, ignore_errors=True)
        self._lay_out(work, pins)
        if user:
            user.take(work)
        limits = Confinement(self._node, user, work) if self._workplace.contained else None
        given = self._build_variables(work, bool(pins))
        run = steps.Runner(folder.path, given, limits, self._log, self._recipe)
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, work, ignore_errors=True)
            try:
                packages, variables = yield from self._install(run, work, bool(pins))
                packages = (yield from run.packages_of(work / "venv/bin/python")) | packages
            finally:
                if user:
                    user.evict()
            undo.pop_all()
        shutil.rmtree(work / "tmp", ignore_errors=True)
        return packages, variables

    def _install(
        self, run: steps.Runner, work: Path, pinned: bool
    ) -> Generator[Preparing, None, tuple[Packages, dict[str, str]]]:
        if self._inputs.tool == "conda":
            file = work / "source" / self._inputs.file
            return (yield from conda.build(run, file, work / "venv", work / "home"))
        for command in self._commands(work, pinned):
            yield from run.until_done(command)
        return {}, {}

    def _lay_out(self, work: Path, pins: Packages) -> None:
        inputs, source = self._inputs, work / "source"
        for folder in (source / inputs.folder, work / "home", work / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        for name in (*inputs.files, *inputs.written):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            if name in inputs.written:
                (source / name).write_text(inputs.written[name], "utf-8")
            else:
                shutil.copy(self._code / path_in_the_code(name, inputs.place), source / name)
        pythons = {k: v for k, v in pins.items() if not k.startswith(conda.PREFIX)}
        (work / "pins.txt").write_text("".join(f"{k}=={v}\n" for k, v in pythons.items()))
        if pins and inputs.tool == "conda":
            conda.pin(source / inputs.file, pins)

    def _commands(self, work: Path, pinned: bool) -> list[Sequence[str]]:
        from uv import find_uv_bin

        inputs, venv = self._inputs, work / "venv"
        uv = [find_uv_bin(), "--no-progress", f"--directory={work / 'source' / inputs.folder}"]
        version = self._recipe.python or inputs.python
        python = [f"--python={version}"] if version else []
        install = [*uv, "pip", "install", f"--python={venv}", *inputs.arguments]
        if pinned:
            install.append(f"--constraint={work / 'pins.txt'}")
        if inputs.tool == "project":
            sync = [*uv, "sync", "--no-install-project", *python, *inputs.arguments]
            return [sync, [*install, "--requirement=pyproject.toml"]] if pinned else [sync]
        return [[*uv, "venv", "--no-project", *python, str(venv)], install]

    def _build_variables(self, work: Path, pinned: bool) -> Mapping[str, str]:
        found = self._workplace.inherited(os.environ)
        found |= {
            name: value
            for name, value in os.environ.items()
            if any(fnmatchcase(name, p) for p in _OF_THE_NODE) or self._steers_conda(name)
        }
        found = {name: value for name, value in found.items() if name not in _NOT_INHERITED}
        # Of the Pythons that the project allows, uv then takes this node's own.
        found["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), found.get("PATH", "")])
        found = {"UV_PYTHON_PREFERENCE": "system", "NO_COLOR": "1"} | found
        if self._uids:  # A cache that builds shared would let one of them alter the others.
            found = {k: v for k, v in found.items() if not re.match("XDG_|UV_CACHE_DIR", k)}
            found |= {"HOME": str(work / "home"), "TMPDIR": str(work / "tmp"), "UV_NO_CACHE": "1"}
            found["UV_COMPILE_BYTECODE"] = "1"  # Trials cannot write there.
        found |= self._variables
        if self._inputs.tool == "conda":
            found |= conda.build_variables(work, is_apart=bool(self._uids), is_pinned=pinned)
        return {**found, "UV_PROJECT_ENVIRONMENT": str(work / "venv")}


def _upgraded(inputs: BuildInputs, recipe: Recipe) -> BuildInputs:
    """Before format 3 of the manifest, the spec's key said which tool builds it."""
    if inputs.tool or recipe.is_project:
        return replace(inputs, tool=inputs.tool or "project")
    file = os.path.relpath(inputs.file, inputs.folder)
    return replace(inputs, tool="pip", arguments=[f"--requirement={file}"])


def _identity(inputs: BuildInputs | None) -> dict[str, object]:
    """An earlier manifest keeps its key, so that its sweep finds the environment that it had."""
    assert inputs
    names = vars(inputs).keys() - {"doubts"} if inputs.tool else _KEY_FIELDS
    return {name: getattr(inputs, name) for name in names}


def _take(lock: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
