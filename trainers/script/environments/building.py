"""Finds a script's interpreter in the node's cache, or has uv build it there.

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
from fnmatch import fnmatchcase
from pathlib import Path
from time import sleep
from typing import IO

from depthsweep.trainers.script.containment.cached_folder import CachedFolder, open_lock
from depthsweep.trainers.script.containment.confinement import Confinement
from depthsweep.trainers.script.environments import steps
from depthsweep.trainers.script.environments.recipe import (
    Interpreter,
    Packages,
    Preparing,
    Recipe,
    differences,
)
from depthsweep.trainers.script.node_settings import NodeSettings
from depthsweep.trainers.script.workplace import CODE, BuildInputs, Workplace

_FORMAT = 1
_OF_THE_NODE = ("UV_*", "*_PROXY", "*_proxy")
_NOT_INHERITED = ("VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")
_WAIT_SECONDS = 0.3


class Builder:
    """What it builds stays locked against cleaning until `in_use` is closed."""

    def __init__(
        self,
        node: NodeSettings,
        workplace: Workplace,
        recipe: Recipe,
        in_use: ExitStack,
        log: Callable[[str], None],
    ) -> None:
        assert workplace.build_inputs
        self._inputs: BuildInputs = workplace.build_inputs
        self._node, self._workplace, self._recipe = node, workplace, recipe
        self._in_use, self._log, self._code = in_use, log, Path.cwd() / CODE
        self._uids = node.build_uids if workplace.contained else None
        self._variables = {
            name: value
            for name, value in {**recipe.variables, **recipe.secrets}.items()
            if self._steers_the_build(name)
        }

    def _steers_the_build(self, variable: str) -> bool:
        return variable.startswith("UV_") or variable in self._inputs.variables

    def interpreter(self) -> Generator[Preparing, None, Interpreter]:
        found, wanted = (yield from self._cached({})), self._recipe.packages or {}
        if differences(found.packages, wanted):  # It was resolved on another day.
            found = yield from self._cached({k: v for k, v in wanted.items() if k != "python"})
        return found

    def _cached(self, pins: Packages) -> Generator[Preparing, None, Interpreter]:
        recipe = self._recipe
        asked = [vars(self._inputs), recipe.is_project, recipe.python, self._variables, pins]
        asked.append({k: v for k, v in os.environ.items() if self._steers_the_build(k)})
        here = [_FORMAT, sys.version, sys.base_prefix, self._workplace.contained, str(self._uids)]
        key = hashlib.sha256(json.dumps([asked, here], sort_keys=True).encode()).hexdigest()[:24]
        folder = CachedFolder(self._node.environments_dir, key, self._uids)
        self._in_use.enter_context(closing(folder))
        record, work = folder.path / "packages.json", folder.path / "work"
        with open_lock(folder.path / "building") as lock:
            while not _take(lock):
                sleep(_WAIT_SECONDS)
                yield Preparing("waits for another job to build the environment")
            if not (record.exists() and (work / "venv/bin/python").exists()):
                record.unlink(missing_ok=True)
                packages = yield from self._build(folder, work, pins)
                record.with_suffix(".new").write_text(json.dumps(packages))
                record.with_suffix(".new").replace(record)
        group = folder.user.uid if folder.user else None
        return Interpreter(work / "venv/bin/python", json.loads(record.read_text()), group)

    def _build(
        self, folder: CachedFolder, work: Path, pins: Packages
    ) -> Generator[Preparing, None, Packages]:
        self._log(f"building the environment from {self._inputs.file}")
        user = folder.user
        if user:
            user.evict()
        shutil.rmtree(work, ignore_errors=True)
        self._lay_out(work, pins)
        if user:
            user.take(work)
        limits = Confinement(self._node, user, work) if self._workplace.contained else None
        run = steps.Runner(
            folder.path, self._build_variables(work), limits, self._log, self._recipe
        )
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, work, ignore_errors=True)
            try:
                for command in self._commands(work, bool(pins)):
                    yield from run.until_done(command)
                packages = yield from run.packages_of(work / "venv/bin/python")
            finally:
                if user:
                    user.evict()
            undo.pop_all()
        return packages

    def _lay_out(self, work: Path, pins: Packages) -> None:
        for name in (Path("source", self._inputs.folder), "home", "tmp"):
            (work / name).mkdir(parents=True, exist_ok=True)
        for name in self._inputs.files:
            (work / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._code / name, work / "source" / name)
        (work / "pins.txt").write_text("".join(f"{k}=={v}\n" for k, v in pins.items()))

    def _commands(self, work: Path, pinned: bool) -> list[Sequence[str]]:
        from uv import find_uv_bin

        source, venv = work / "source", work / "venv"
        uv = [find_uv_bin(), "--no-progress", f"--directory={source / self._inputs.folder}"]
        python = [f"--python={self._recipe.python}"] if self._recipe.python else []
        file = os.path.relpath(self._inputs.file, self._inputs.folder)
        install = [*uv, "pip", "install", f"--python={venv}", f"--requirement={file}"]
        install += [f"--constraint={work / 'pins.txt'}"] * pinned
        if self._recipe.is_project:
            return [[*uv, "sync", "--no-install-project", *python], *[install] * pinned]
        return [[*uv, "venv", "--no-project", *python, str(venv)], install]

    def _build_variables(self, work: Path) -> Mapping[str, str]:
        found = self._workplace.inherited(os.environ)
        found |= {
            k: v for k, v in os.environ.items() if any(fnmatchcase(k, p) for p in _OF_THE_NODE)
        }
        found = {name: value for name, value in found.items() if name not in _NOT_INHERITED}
        # Of the Pythons that the project allows, uv then takes this node's own.
        found["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), found.get("PATH", "")])
        found = {"UV_PYTHON_PREFERENCE": "system", "NO_COLOR": "1"} | found
        if self._uids:  # A cache that builds shared would let one of them alter the others.
            found = {k: v for k, v in found.items() if not re.match("XDG_|UV_CACHE_DIR", k)}
            found |= {"HOME": str(work / "home"), "TMPDIR": str(work / "tmp"), "UV_NO_CACHE": "1"}
            found["UV_COMPILE_BYTECODE"] = "1"  # Trials cannot write there.
        return {**found, **self._variables, "UV_PROJECT_ENVIRONMENT": str(work / "venv")}


def _take(lock: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
