"""Checks a spec's `environment` against its code, and finds the files that a build needs."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from depthsweep.service.submission.archive import MAX_PARSED_BYTES, digest_of, why_bad_path
from depthsweep.service.submission.dependencies.listing import Listing, UnusableList, join
from depthsweep.service.submission.dependencies.reading import read_listing
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.scheduling.sharing import NO_NODE_HAS_CONDA
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.masking import SHORTEST_SECRET
from depthsweep.trainers.script.workplace import (
    BESIDE,
    BESIDE_FILES,
    BESIDE_PLACE,
    BuildInputs,
    path_in_the_code,
)

_LONGEST_SECRET = 16_384


def secret_values(environment: Environment | None, given: Mapping[str, str]) -> dict[str, str]:
    values = {name: given.get(name, "") for name in (environment.secrets if environment else ())}
    # Each has a field of its own, by which a form knows what to ask for.
    why = "is not set where the sweep was submitted from"
    if unset := [name for name, value in values.items() if not value]:
        raise BadInput(*(Mistake(f"environment.secrets.{name}", f"{name} {why}") for name in unset))
    for name, value in values.items():
        if len(value) < SHORTEST_SECRET:
            why = f"has fewer than {SHORTEST_SECRET} characters, too few to hide in the logs"
            raise _refusal("secrets", f"{name} {why}; put it under environment.variables")
        if len(value) > _LONGEST_SECRET or re.search("[\0\ud800-\udfff]", value):
            raise _refusal("secrets", f"{name} is not text of up to {_LONGEST_SECRET:,} characters")
    return values


def check_can_be_built(environment: Environment | None, nodes: Sequence[Node]) -> None:
    """Refuse one that none of the workers can build. With no worker, a sweep waits."""
    workers = [node for node in nodes if node.cpus]
    if environment and environment.uses_conda and workers and not any(n.has_conda for n in workers):
        raise _refusal(environment.named_by, NO_NODE_HAS_CONDA)


def files_in(folder: Path, environment: Environment | None, working_folder: str = ".") -> list[str]:
    """Those of a local folder that say which packages the environment has."""
    if environment is None or not environment.is_built:
        return []
    found = set()

    def read(name: str) -> bytes | None:
        with suppress(OSError, ValueError):
            if not name.startswith(("/", "../")) and (folder / name).is_file():
                found.add(name)
                with (folder / name).open("rb") as file:
                    return file.read(MAX_PARSED_BYTES)
        return None

    with suppress(UnusableList):  # Then the check of the code needs those that were read.
        listing = read_listing(environment, working_folder, read)
        return sorted({name for name in listing.paths if read(name) is not None})
    return sorted(found)


def build_inputs(
    environment: Environment | None,
    working_folder: str,
    names: Collection[str],
    open_file: Callable[[str], IO[bytes]],
) -> BuildInputs | None:
    """`names` are the code's files. Like `working_folder`, they start at its top."""
    if environment is None or not environment.is_built:
        return None
    place = _place(names, open_file)
    sources = _as_the_build_sees_them(names, place)

    def read(name: str) -> bytes | None:
        if name not in sources:
            return None
        with open_file(sources[name]) as opened:
            if len(content := opened.read(MAX_PARSED_BYTES + 1)) > MAX_PARSED_BYTES:
                raise UnusableList(f"{name} is larger than {MAX_PARSED_BYTES // 2**20} MiB")
        return content

    try:
        listing = read_listing(environment, join(place, working_folder), read)
        paths = set(listing.paths)
        needed = sorted(name for name in sources if not paths.isdisjoint(_with_its_folders(name)))
        _check_libraries(listing, needed)
    except UnusableList as error:
        raise _refusal(environment.named_by, str(error)) from error
    return BuildInputs(
        file=listing.file,
        folder=listing.folder,
        files={name: digest_of(open_file(sources[name])).hex() for name in needed},
        variables=sorted(listing.variables),
        tool=listing.tool,
        arguments=listing.arguments,
        written=listing.written,
        python=listing.python or None,
        place=place,
        doubts=listing.doubts,
    )


def _place(names: Collection[str], open_file: Callable[[str], IO[bytes]]) -> str:
    if BESIDE_PLACE not in names:
        return "."
    with open_file(BESIDE_PLACE) as file:
        place = file.read(2000).decode(errors="surrogateescape")
    if why := why_bad_path(place):
        raise BadInput(Mistake("code", f"the path in {BESIDE_PLACE} {why}"))
    return place


def _as_the_build_sees_them(names: Collection[str], place: str) -> dict[str, str]:
    """Each file's path in the build's folder, with its path in the code."""
    own = {join(place, name): name for name in names if not name.startswith(f"{BESIDE}/")}
    start, taken = f"{BESIDE_FILES}/", _with_its_folders(place)
    beside = (name.removeprefix(start) for name in names if name.startswith(start))
    paths = ((name, path_in_the_code(name, place)) for name in beside if name not in taken)
    return own | {name: path for name, path in paths if path.startswith(start)}


def _with_its_folders(name: str) -> list[str]:
    return [name, *map(str, PurePosixPath(name).parents)]


def _check_libraries(listing: Listing, needed: Collection[str]) -> None:
    present = {path for name in needed for path in _with_its_folders(name)}
    for places in listing.libraries:
        if present.isdisjoint(places):
            raise UnusableList(
                f"{listing.file} needs {places[0]}, which is not with the code. It must exist, git "
                "must not ignore it, and it must be a Python project or in the same repository"
            )


def _refusal(field: str, message: str) -> BadInput:
    return BadInput(Mistake(f"environment.{field}", message))
