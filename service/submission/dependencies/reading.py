"""From a spec's `environment` to the list of packages that it names."""

import posixpath
from collections.abc import Collection
from contextlib import suppress

from depthsweep.service.submission.dependencies import projects, requirements
from depthsweep.service.submission.dependencies.listing import (
    Listing,
    Read,
    UnusableList,
    folder_of,
    join,
    parsing,
    read_toml,
)
from depthsweep.sweeps.spec.environment import Environment

_SETTINGS = ("uv.toml", ".python-version")
_OF_THE_SAME_PROJECT = (projects.PYPROJECT, *projects.LOCKS)
READ_UNASKED = (*_SETTINGS, *projects.LOCKS)
_KEY_FOR = {
    "uv.lock": "project: {folder}",
    "poetry.lock": "project: {folder}",
    "Pipfile": "project: {file}",
    "requirements.txt": "requirements: {file}",
    "environment.yml": "conda: {file}",
    "environment.yaml": "conda: {file}",
    "pyproject.toml": "project: {folder}",
    "setup.py": "project: {file}",
}
"""The usual lists of packages, the likeliest to be in use first, and how a spec names each."""


def read_listing(environment: Environment, working_folder: str, read: Read) -> Listing:
    """Raises `UnusableList`. A file's name decides how it is read, under whichever key it is."""
    path = join(working_folder, environment.named_path)
    name, is_file = posixpath.basename(path), read(path) is not None
    if not is_file and (name in projects.PROJECT_FILES or not environment.project):
        raise UnusableList(f"the code has no file {path!r}, or .gitignore leaves that out")
    if environment.uses_conda:
        listing = requirements.of_conda(path, read)
    elif name in projects.PROJECT_FILES:
        listing = projects.of_project(folder_of(path), name, environment, read)
    elif is_file and environment.project:
        raise UnusableList(f"{path} is not a project; name a list of packages in `requirements`")
    elif is_file:
        folder = folder_of(path) if working_folder.startswith("..") else working_folder
        listing = requirements.of_requirements(path, folder, read)
        listing.arguments.append(f"--requirement={posixpath.relpath(f'/{path}', f'/{folder}')}")
    else:
        try:
            listing = projects.of_project(path, None, environment, read)
        except UnusableList as error:
            other = advice_for(path, working_folder, read, _OF_THE_SAME_PROJECT)
            raise UnusableList(f"{error}; {other}" if other else str(error)) from None
    listing.paths += [join(listing.folder, name) for name in _SETTINGS]
    if read(join(listing.folder, ".python-version")):
        listing.python = None
    same = (
        posixpath.basename(listing.file),
        *(_OF_THE_SAME_PROJECT if environment.project else ()),
    )
    if listing.is_empty and (other := advice_for(listing.folder, working_folder, read, same)):
        listing.doubts.append(f"{listing.file} lists no packages; {other}")
    _add_libraries_of_libraries(listing, read)
    return listing


def advice_for(folder: str, working_folder: str, read: Read, unlike: Collection[str] = ()) -> str:
    """How to name the likeliest list of packages in the folder. Empty if it has none."""
    marks = {"pyproject.toml": b"dependencies", "setup.py": b"install_requires"}
    place = posixpath.relpath(f"/{folder}", f"/{working_folder}")
    for name, key in _KEY_FOR.items():
        content = None if name in unlike else read(join(folder, name))
        if content and marks.get(name, b"") in content:
            setting = key.format(folder=place, file=join(place, name))
            return f"for the packages in {name}, set `environment: {{{setting}}}`"
    return ""


def _add_libraries_of_libraries(listing: Listing, read: Read) -> None:
    seen = set()
    for path in listing.paths:  # The list grows meanwhile.
        if path not in seen:
            seen.add(path)
            with suppress(UnusableList):  # uv says what is wrong with it, if it is needed.
                listing.paths += projects.named_paths(path, read)
    for path in {place for places in listing.libraries for place in places}:
        with parsing(file := join(path, projects.PYPROJECT)):
            document = read_toml(file, read)
            if "poetry" in document.get("tool", {}) and not document.keys() & {
                "project",
                "build-system",
            }:
                raise UnusableList(
                    f"{file} needs a [build-system] that names poetry-core, or the library would "
                    "be installed without its packages"
                )
