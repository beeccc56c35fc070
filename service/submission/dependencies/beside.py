"""Brings along what an environment needs from outside the project, such as `../shared_lib`.

Those files travel in a folder of the code, so they are uploaded, hashed and stored with it.
"""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.service.submission import archive, git_revisions, snapshot
from depthsweep.service.submission.archive import File
from depthsweep.service.submission.dependencies.listing import UnusableList, join
from depthsweep.service.submission.dependencies.projects import PYPROJECT, SETUPS
from depthsweep.service.submission.dependencies.reading import read_listing
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.workplace import BESIDE, BESIDE_FILES, BESIDE_PLACE, Workplace

_OF_A_PROJECT = (".whl", ".tar.gz", ".txt", ".in", ".yml", ".yaml", ".lock", ".python-version")
Collect = Callable[[Path], Iterable[Path]]
"""Gives the files that may be taken of a folder, or of one file."""


def gather(
    top: Path,
    working: Path,
    environment: Environment | None,
    collect: Collect,
    commit: str | None = None,
) -> tuple[dict[str, File], list[Path]]:
    """Return the files to add to the code in `top`, and the paths that they were taken from."""
    if environment is None or not environment.is_built:
        return {}, []
    repository = _repository(top)
    outside = _outside(top, working, environment, repository, commit)
    if not outside:
        return {}, []
    folders = (path.parent if path.is_file() else path for path in outside)
    common = Path(os.path.commonpath([top, working, *folders]))
    paths = {file for path in outside if path.exists() for file in collect(path)}
    paths = {path for path in paths if not path.is_relative_to(top)}
    try:
        archive.check_size(len(paths), sum(path.stat().st_size for path in paths))
    except TooLarge as error:
        why = f"with {os.path.relpath(outside[0], working)}, {error}; .gitignore can list its data"
        raise BadInput(Mistake("environment", why)) from error
    files = {path: File(path.read_bytes(), os.access(path, os.X_OK)) for path in paths}
    if commit and repository:
        root = common if common.is_relative_to(repository) else repository
        changes = git_revisions.difference(root, commit)
        added = {root / name for name in changes.added}
        files |= {root / name: file for name, file in changes.restored.items()}
        paths = {path for path in files.keys() - added if any(map(path.is_relative_to, outside))}
        files = {path: files[path] for path in paths if not path.is_relative_to(top)}
    stored = {f"{BESIDE_FILES}/{p.relative_to(common).as_posix()}": files[p] for p in sorted(files)}
    stored[BESIDE_PLACE] = File(top.relative_to(common).as_posix().encode())
    return stored, [path for path in outside if not any(map(outside.__contains__, path.parents))]


def of_own_project(
    workplace: Workplace,
    environment: Environment | None,
    homes: Collection[Path] = (),
    commit: str | None = None,
) -> dict[str, bytes]:
    """As `gather`, by the rules for a sweep's copy of the user's own folder."""

    def collect(path: Path) -> list[Path]:
        return [path] if path.is_file() else [path / name for name in snapshot.listing(path, homes)]

    top = Path(workplace.origin)
    if (top / BESIDE_PLACE).is_file():  # This folder is a sweep's downloaded code.
        held = (path for path in sorted((top / BESIDE).rglob("*")) if path.is_file())
        return {path.relative_to(top).as_posix(): path.read_bytes() for path in held}
    files, _ = gather(top, Path(workplace.folder or top), environment, collect, commit)
    return {name: file.content for name, file in files.items()}


def _repository(folder: Path) -> Path | None:
    with suppress(BadInput):
        return git_revisions.top_of(folder)
    return None


def _outside(
    top: Path, working: Path, environment: Environment, repository: Path | None, commit: str | None
) -> list[Path]:
    """Paths start below the machine's root here, so that an absolute one stays the node's."""

    def path_of(name: str) -> Path:
        return Path(top.anchor, name)

    def read(name: str) -> bytes | None:
        if posixpath.isabs(name):
            return None
        if commit and repository and path_of(name).is_relative_to(repository):
            inner = path_of(name).relative_to(repository).as_posix()
            if (content := git_revisions.content(repository, commit, inner)) is not None:
                return content
        with suppress(OSError, ValueError):
            if path_of(name).is_file():
                with path_of(name).open("rb") as file:
                    return file.read(archive.MAX_PARSED_BYTES)
        return None

    def is_wanted(name: str) -> bool:
        path = path_of(name)
        if name.startswith(("/", "../")) or "\0" in name or path.is_relative_to(top):
            return False
        is_project = any(read(join(name, file)) is not None for file in (PYPROJECT, *SETUPS))
        if not (is_project or os.path.exists(path)):  # noqa: PTH110
            return read(name) is not None
        if Path.home().resolve().is_relative_to(path.resolve()):
            return False
        if repository and path.resolve().is_relative_to(repository):
            return True
        return is_project or (path.is_file() and path.name.endswith(_OF_A_PROJECT))

    try:
        listing = read_listing(environment, working.relative_to(top.anchor).as_posix(), read)
    except UnusableList:
        # The check of the code says why, with the paths as the user knows them.
        named = join(working.relative_to(top.anchor).as_posix(), environment.named_path)
        return [path_of(named)] if is_wanted(named) else []
    # A project above the script's folder is imported from its copy, and so comes whole.
    names = [*listing.paths, *([listing.folder] if environment.project else [])]
    return sorted(map(path_of, filter(is_wanted, set(names))))
