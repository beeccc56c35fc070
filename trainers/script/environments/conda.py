"""Builds an environment from conda's environment.yml, with whichever program the node has."""

import json
import os
import re
import shutil
from collections.abc import Generator, Mapping
from dataclasses import replace
from pathlib import Path

from depthsweep.trainers.script.environments.recipe import (
    EnvironmentFailed,
    Packages,
    Preparing,
)
from depthsweep.trainers.script.environments.starter import is_of_the_session
from depthsweep.trainers.script.environments.steps import ANSWER, Runner

PROGRAMS = "micromamba, mamba or conda"
PREFIX = "conda:"
"""Sets conda's packages apart from Python's, which may have the same names."""
STEERING = re.compile(
    r"CONDARC|MAMBARC|PIP_\w+"
    r"|(CONDA|MAMBA)_(?!PREFIX|SHLVL|DEFAULT_ENV|PROMPT_MODIFIER|EXE|PYTHON_EXE|BACKUP_|STACKED)\w+"
)
"""The variables that change what is built, unlike those that an active environment sets."""
_OF_THE_ACTIVATION = re.compile(
    r"PATH|HOME|PS1|LC_\w+|_+(CE|CONDA)_\w+|(MAMBA|XONSH|DEPTHSWEEP)_\w+"
    r"|CONDA_(SHLVL|PROMPT_MODIFIER|EXE|PYTHON_EXE|ROOT|PREFIX_\d+)"
)
_DESCRIBE = f"""import json, os, sys
records = os.listdir(os.path.join(sys.prefix, "conda-meta"))
found = dict(name.rsplit("-", 2)[:2] for name in records if name.endswith(".json"))
print({ANSWER!r} + json.dumps([found, dict(os.environ)]))"""


def find_program() -> str | None:
    """In a shell that is set up for conda, its name is a function, and a variable has its path."""
    names = (
        "micromamba",
        os.environ.get("MAMBA_EXE"),
        "mamba",
        os.environ.get("CONDA_EXE"),
        "conda",
    )
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def pin(file: Path, pins: Packages) -> None:
    """Add conda's versions among the `pins` to the build's own copy of the file."""
    from ruamel.yaml import YAML

    yaml = YAML(pure=True)
    document = yaml.load(file.read_text("utf-8-sig"))
    own = (f"{k.removeprefix(PREFIX)}=={v}" for k, v in pins.items() if k.startswith(PREFIX))
    document["dependencies"].extend(own)
    yaml.dump(document, file)


def build_variables(work: Path, *, is_apart: bool, is_pinned: bool) -> dict[str, str]:
    found = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true", "CONDA_REGISTER_ENVS": "false"}
    # Or pip would take a package in the user's own site for installed, which other nodes lack.
    found["PYTHONNOUSERSITE"] = "1"
    if is_pinned:
        found["PIP_CONSTRAINT"] = (work / "pins.txt").as_uri()
    if is_apart:
        found |= {"MAMBA_ROOT_PREFIX": str(work / "home"), "CONDA_PKGS_DIRS": str(work / "tmp")}
        found["PIP_NO_CACHE_DIR"] = "1"
    return found


def build(
    run: Runner, file: Path, prefix: Path, home: Path
) -> Generator[Preparing, None, tuple[Packages, dict[str, str]]]:
    """Return conda's packages, and the variables that activating the environment sets."""
    if (program := find_program()) is None:
        raise EnvironmentFailed(f"its environment cannot be made: the node has no {PROGRAMS}")
    yield from run.until_done([program, "env", "create", f"--prefix={prefix}", f"--file={file}"])
    if not (python := prefix / "bin/python").exists():
        raise EnvironmentFailed(f"its environment has no Python; add `python` to {file.name}")
    # With nothing inherited, so that no value of whoever built it passes to those who use it.
    bare = replace(run, variables={"PATH": os.defpath, "HOME": str(home)})
    command = [program, "run", "--prefix", str(prefix), str(python), "-c", _DESCRIBE]
    packages, variables = json.loads((yield from bare.answer(command, python)))
    variables["PYTHONNOUSERSITE"] = "1"  # As in a virtual environment.
    return {f"{PREFIX}{name}": str(version) for name, version in sorted(packages.items())}, {
        name: str(value)
        for name, value in variables.items()
        if not (_OF_THE_ACTIVATION.fullmatch(name) or is_of_the_session(name))
    }


def activated(inherited: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """A search path that the activation sets goes before the one that was inherited."""
    found = dict(inherited)
    for name, value in variables.items():
        if name.endswith("PATH") and inherited.get(name):
            found[name] = value.rstrip(os.pathsep) + os.pathsep + inherited[name]
        else:
            found[name] = value
    return found
