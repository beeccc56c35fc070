"""Tells which tool a project's folder lists its packages for, and reads the standard's lists."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from depthsweep.service.submission.dependencies import poetry
from depthsweep.service.submission.dependencies.listing import (
    Listing,
    Read,
    UnusableList,
    join,
    parsing,
    read_toml,
)
from depthsweep.service.submission.dependencies.pipenv import of_pipenv
from depthsweep.sweeps.spec.environment import Environment

PYPROJECT = "pyproject.toml"
LOCKS = ("uv.lock", "poetry.lock", "Pipfile.lock")
SETUPS = ("setup.py", "setup.cfg")
PROJECT_FILES = (PYPROJECT, "Pipfile", *SETUPS, *LOCKS)
_UNREAD_LOCKS = ("pdm.lock", "pixi.lock", "pylock.toml", "requirements.lock")


def of_project(folder: str, named: str | None, environment: Environment, read: Read) -> Listing:
    """`named` is the file in the folder that the spec names, if it names one."""

    def has(name: str) -> bool:
        return read(join(folder, name)) is not None

    file = join(folder, PYPROJECT)
    document = read_toml(file, read)
    listing = Listing(tool="project", file=file, folder=folder, paths=[file])
    with parsing(file):
        project, tools = document.get("project", {}), document.get("tool", {})
        of_poetry = tools.get("poetry", {}).keys() & {"dependencies", "group", "source"}
        is_poetrys = of_poetry or has("poetry.lock")
        if named == "uv.lock" or (project and has("uv.lock")):
            is_poetrys = named == "poetry.lock"
        is_pipenvs = has("Pipfile") and not (named or is_poetrys or has("uv.lock"))
        # A [project] is what setuptools itself reads, where there is one.
        setup = named if named in SETUPS else next(filter(has, SETUPS), None)
        is_standard = project or (not setup and ("dependency-groups" in document or "uv" in tools))
        if named in ("Pipfile", "Pipfile.lock") or is_pipenvs:
            listing = of_pipenv(join(folder, "Pipfile"), environment, read)
        elif is_poetrys and named not in SETUPS and document:
            listing.tool = "pip"
            poetry.of_poetry(listing, document, environment, read)
        elif is_standard:
            _read_standard(listing, document, environment, read)
        elif setup or "metadata" in tools.get("flit", {}):
            _read_by_building(listing, setup or PYPROJECT, environment, read)
        elif has(PYPROJECT):
            raise UnusableList(f"{file} lists no packages, as it has no [project] or [tool.poetry]")
        else:
            raise UnusableList(f"the code has no file {file!r}, or .gitignore leaves that out")
        managed = {
            "[tool.hatch.envs]": tools.get("hatch", {}).get("envs", {}).get("default", {}),
            "[tool.pixi]": tools.get("pixi", {}),
        }
        for table in (table for table, held in managed.items() if held.get("dependencies")):
            listing.doubts.append(f"the packages under {table} in {file} are not installed")
    if not any(map(has, LOCKS)) and (lock := next(filter(has, _UNREAD_LOCKS), None)):
        listing.doubts.append(
            f"the versions in {join(folder, lock)} do not hold; export them, and name that file "
            "in `requirements`"
        )
    return listing


def _read_standard(
    listing: Listing, document: Mapping[str, Any], environment: Environment, read: Read
) -> None:
    project, uv = document.get("project", {}), document.get("tool", {}).get("uv", {})
    dynamic, groups = project.get("dynamic", []), document.get("dependency-groups", {})
    defaults = uv.get("default-groups", ["dev"])
    defaults = [name for name in groups if defaults == "all" or name in defaults]
    extras = project.get("optional-dependencies", {})
    if "optional-dependencies" in dynamic:
        extras = environment.extras or ()
    extras, groups = listing.select(environment, extras, groups, defaults)
    listing.arguments += [*map("--extra={}".format, extras), *map("--group={}".format, groups)]
    is_open = "dependencies" in dynamic or "workspace" in uv
    listing.is_empty = not (project.get("dependencies") or extras or environment.groups or is_open)
    listing.paths += [join(listing.folder, "uv.lock"), *named_paths(listing.folder, read)]
    listing.libraries += [(path,) for path in _libraries(listing.folder, uv)]
    # Then uv has to build the project, or its members, to learn what it needs.
    if dynamic or "workspace" in uv:
        listing.paths.append(listing.folder)


def _read_by_building(listing: Listing, name: str, environment: Environment, read: Read) -> None:
    """Only running setup.py tells what it asks for."""
    listing.tool, listing.file = "pip", join(listing.folder, name)
    listing.paths.append(listing.folder)
    text = b"".join(read(join(listing.folder, name)) or b"" for name in SETUPS)
    extras, _ = listing.select(environment, environment.extras or (), (), ())
    listing.arguments += [f"--requirement={name}", *map("--extra={}".format, extras)]
    listing.is_empty = name in SETUPS and not (b"install_requires" in text or extras)
    if b"extras_require" in text and environment.extras is None:
        listing.doubts.append(
            f"the extras of {listing.file} are not installed. List those that the script needs "
            "in `extras`, or set `extras: []`"
        )


def named_paths(folder: str, read: Read) -> list[str]:
    """The local paths that the folder's pyproject.toml may mean, and its workspace."""
    file = join(folder, PYPROJECT)
    if not (document := read_toml(file, read)):
        return []
    with parsing(file):
        tools = document.get("tool", {})
        uv = [tools.get("uv", {}).get(key) for key in ("sources", "index", "find-links")]
        paths = [*_texts(uv), *poetry.local_paths(tools.get("poetry", {}))]
        return [*(join(folder, path) for path in paths), *_workspace(folder, read)]


def _libraries(folder: str, uv: Mapping[str, Any]) -> Iterator[str]:
    for given in uv.get("sources", {}).values():
        for source in given if isinstance(given, list) else [given]:
            if "path" in source and not posixpath.isabs(source["path"]):
                yield join(folder, source["path"])


def _workspace(folder: str, read: Read) -> Iterator[str]:
    """The root of the uv workspace that the folder is a member of. That holds the lock file."""
    for above in PurePosixPath(folder).parents:
        with suppress(UnusableList), parsing(PYPROJECT):
            document = read_toml(join(str(above), PYPROJECT), read)
            members = document["tool"]["uv"]["workspace"]["members"]
            inner = PurePosixPath("/", PurePosixPath(folder).relative_to(above))
            if any(inner.match(join("/", pattern)) for pattern in members):
                yield from (join(str(above), name) for name in (".", "uv.lock", ".python-version"))
                return


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
