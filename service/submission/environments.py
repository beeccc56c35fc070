"""Checks a spec's `environment` against its code, and finds the files that a build needs."""

import hashlib
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.masking import SHORTEST_SECRET
from depthsweep.trainers.script.workplace import BuildInputs

_PROJECT = "pyproject.toml"
_BESIDE = ("uv.lock", "uv.toml", ".python-version")
_LONGEST_SECRET = 16_384
_INCLUDED = re.compile(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_LOCAL = re.compile(
    r"(?m)(?:^\s*(?:-[fei]|--find-links|--editable|--(?:extra-)?index-url)[ =]*|@\s*(?:file:)?"
    r"|^\s*(?=\.|[\w-]+/|\S+\.(?:whl|zip|tar\.gz)\b))[\"']?([^\s\[;#\"']+)"
)


def secret_values(environment: Environment | None, given: Mapping[str, str]) -> dict[str, str]:
    values = {name: given.get(name, "") for name in (environment.secrets if environment else ())}
    for name, value in values.items():
        if not value:
            raise _refusal("secrets", f"{name} is not set where the sweep was submitted from")
        if len(value) < SHORTEST_SECRET:
            why = f"has fewer than {SHORTEST_SECRET} characters, too few to hide in the logs"
            raise _refusal("secrets", f"{name} {why}; put it under environment.variables")
        if len(value) > _LONGEST_SECRET or re.search("[\0\ud800-\udfff]", value):
            raise _refusal("secrets", f"{name} is not text of up to {_LONGEST_SECRET:,} characters")
    return values


def named_file(environment: Environment, working_folder: str) -> str:
    """The requirements or pyproject.toml, from the top of the code."""
    given = environment.requirements or environment.project or ""
    path = posixpath.normpath(posixpath.join(working_folder, given))
    if environment.requirements:
        return path
    is_file = posixpath.basename(path) in (_PROJECT, "uv.lock")
    return _join(posixpath.dirname(path) if is_file else path, _PROJECT)


def companions(environment: Environment, working_folder: str) -> list[str]:
    """The files that uv reads unasked, if they are there."""
    folder = _build_folder(environment, working_folder)
    return [_join(folder, name) for name in _BESIDE[bool(environment.requirements) :]]


def files_in(folder: Path, environment: Environment | None) -> list[str]:
    """Those of a local folder that say which packages the environment has."""
    if environment is None or not environment.is_built:
        return []

    def exists(name: str) -> bool:
        return not name.startswith(("/", "../")) and (folder / name).is_file()

    names = [named_file(environment, ".")]
    if environment.requirements and exists(names[0]):
        names += _of_requirements(names[0], ".", exists, lambda n: (folder / n).read_bytes(), set())
    return sorted(filter(exists, {*names, *companions(environment, ".")}))


def _build_folder(environment: Environment, working_folder: str) -> str:
    if environment.requirements and not working_folder.startswith(".."):
        return working_folder
    return posixpath.dirname(named_file(environment, working_folder)) or "."


def build_inputs(
    environment: Environment | None,
    working_folder: str,
    names: Collection[str],
    read: Callable[[str], bytes],
) -> BuildInputs | None:
    """`names` are the code's files. Like `working_folder`, they start at its top."""
    if environment is None or not environment.is_built:
        return None
    field = "requirements" if environment.requirements else "project"
    file = named_file(environment, working_folder)
    folder = _build_folder(environment, working_folder)
    is_locked = posixpath.basename(environment.project or "") == "uv.lock"
    for name in [file, *[_join(folder, "uv.lock")] * is_locked]:
        if name not in names:
            raise _refusal(field, f"the code has no file {name!r}, or .gitignore leaves that out")
    variables: set[str] = set()
    if environment.requirements:
        paths = list(_of_requirements(file, folder, names.__contains__, read, variables))
    else:
        paths = [file, *(_join(folder, path) for path in _of_project(file, read(file)))]
    paths += companions(environment, working_folder)
    below = tuple("" if path == "." else f"{path}/" for path in paths)
    needed = sorted(name for name in names if name in paths or name.startswith(below))
    hashes = {name: hashlib.sha256(read(name)).hexdigest() for name in needed}
    return BuildInputs(file=file, folder=folder, files=hashes, variables=sorted(variables))


def _of_requirements(
    file: str,
    folder: str,
    exists: Callable[[str], bool],
    read: Callable[[str], bytes],
    named: set[str],
) -> Iterator[str]:
    """The paths in it and in the files that it includes. Their variables are added to `named`."""
    seen, waiting = {file}, [file]
    while waiting:
        yield (name := waiting.pop())
        # PowerShell's `pip freeze >` writes UTF-16, in which paths are ASCII between zeros.
        text = read(name).decode(errors="ignore").replace("\0", "").lstrip("\ufeff")
        text, here = re.sub(r"(?m)(^|\s)#.*", "", text), posixpath.dirname(name)
        named.update(re.findall(r"\$\{(\w+)\}", text))
        yield from (_join(at, path) for path in _LOCAL.findall(text) for at in (folder, here))
        included = set(filter(exists, (_join(here, path) for path in _INCLUDED.findall(text))))
        waiting += included - seen
        seen |= included


def _of_project(file: str, content: bytes) -> list[str]:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
        uv = document.get("tool", {}).get("uv", {})
        # Then uv has to build the project, or its members, to learn what it needs.
        if document.get("project", {}).get("dynamic") or "workspace" in uv:
            return ["."]
        return list(_texts([uv.get(key) for key in ("sources", "index", "find-links")]))
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise _refusal("project", f"{file} cannot be read: {error}") from error


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _join(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _refusal(field: str, message: str) -> BadInput:
    return BadInput(Mistake(f"environment.{field}", message))
