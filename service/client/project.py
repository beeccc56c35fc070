"""Gathers the files of a project's folder to upload."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from pathspec import GitIgnoreSpec

from depthsweep.service.client import git
from depthsweep.service.presentation.problems import TooLarge
from depthsweep.service.submission import archive, git_revisions
from depthsweep.service.submission.archive import File, Files
from depthsweep.service.submission.dependencies import beside
from depthsweep.service.submission.dependencies.projects import LOCKS
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.workplace import BESIDE, BESIDE_PLACE

_SECRETS = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pypirc", ".npmrc", ".pgpass"),
        *(".git-credentials", "id_rsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12"),
        *("*.pfx", "kaggle.json", "credentials", "credentials.json", "service[-_]account*.json"),
        *("secrets.json", "secrets.toml", "secrets.y*ml", ".secrets*", "config.local", "!*/"),
        *(".ssh/", ".aws/", ".azure/", ".gnupg/", ".kube/", ".docker/", ".secrets/", ".config/"),
    ]
)
_NOT_CODE = {
    *(".git", ".hg", ".svn", ".DS_Store", "__pycache__", ".ipynb_checkpoints", "node_modules"),
    *(".mypy_cache", ".ruff_cache", ".pytest_cache", ".tox", ".cache", "wandb", "mlruns"),
}
_NOT_CODE_IF_HOLDING = ("pyvenv.cfg", "conda-meta", "ray-token", "ledger.db")
"""Virtual environments, and homes of ours."""
_MAY_NAME_DATA = {
    *(".py", ".sh", ".r", ".jl", ".lua", ".js", ".pickle"),
    *(".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin"),
}


@dataclass(frozen=True)
class Project:
    files: Files
    commit: str | None = None
    dirty: bool | None = None
    left_out: list[str] = field(default_factory=list)
    """What .gitignore does not exclude and yet is not sent, each with the reason."""
    ignored: list[str] = field(default_factory=list)
    """The files and folders that git ignores, and that could be data. A folder ends in a slash."""
    beside: list[str] = field(default_factory=list)
    """The paths outside its folder that are sent too, as its environment needs them."""

    def named_and_ignored(self, spec: bytes) -> list[str]:
        """Those of `ignored` that the code or the spec seems to name, whole or by a pattern."""
        texts = [f.content for n, f in self.files.items() if Path(n).suffix in _MAY_NAME_DATA]
        words = {word for text in (spec, *texts) for word in re.findall(rb"[\w.*-]+", text)}
        return [
            name
            for name in self.ignored
            if {os.fsencode(Path(name).name), os.fsencode(f"*{Path(name).suffix or '/'}")} & words
        ]


def gather(folder: Path, include: Sequence[str | os.PathLike[str]] = ()) -> Project:
    """`include` names files and folders in it that are sent although git ignores them."""
    root, left_out, ignored = folder.resolve(), list[str](), list[Path]()
    if Path.home().resolve().is_relative_to(root):
        why = "is too much to upload; give the project a folder of its own"
        raise BadInput(Mistake("code", f"{root} {why}"))
    try:
        sizes, included = {}, [_within(root, name) for name in include]
        walks = (_walk(path, root, set(), set(), left_out, ignored) for path in (root, *included))
        for path in chain.from_iterable(walks):
            sizes[path] = path.stat().st_size
            if len(sizes) > archive.MAX_FILES:
                break
        _check_size(root, sizes)
        files = {p.relative_to(root).as_posix(): _read(p) for p in sizes}
    except OSError as error:
        raise BadInput(
            Mistake("code", f"cannot read {error.filename}: {error.strerror}")
        ) from error
    names = [
        path.relative_to(root).as_posix() + ("/" if path.is_dir() else "")
        for path in ignored
        if not any(path.is_relative_to(at) or at.is_relative_to(path) for at in included)
    ]
    data = [name for name in names if not _SECRETS.match_file(name)]
    return Project(files, *git.state(root), left_out, data)


def with_libraries(project: Project, folder: Path, environment: Environment | None) -> Project:
    """Add what the environment needs from outside the folder."""
    if BESIDE_PLACE in project.files:  # This folder is a sweep's downloaded code.
        return project
    root, left_out = folder.resolve(), list(project.left_out)
    files, paths = beside.gather(root, root, environment, partial(_collect, root, left_out))
    names = [os.path.relpath(path, root) for path in paths]
    return replace(project, files={**project.files, **files}, left_out=left_out, beside=names)


def _collect(root: Path, left_out: list[str], path: Path) -> list[Path]:
    # The rules below see only what lies within the folder, and not the folder's own name.
    if _SECRETS.match_file(name := os.path.relpath(path, root) + ("/" if path.is_dir() else "")):
        left_out.append(f"{name!r} may hold a secret")
        return []
    folder = path if path.is_dir() else path.parent
    found = gather(path) if path.is_dir() else gather_only(folder, [path.name])
    left_out += [f"in {os.path.relpath(folder, root)}, {line}" for line in found.left_out]
    return [folder / name for name in found.files]


def with_revisions(
    project: Project, folder: Path, revisions: Sequence[str], environment: Environment | None = None
) -> tuple[Project, dict[str, str]]:
    """Add the folder's files as they were at each revision. Also returns each one's hash."""
    root, files, hashes = folder.resolve(), dict(project.files), {}
    for revision in revisions:
        if any(
            name.startswith(f"{archive.REVISIONS_FOLDER}/{revision}/") for name in project.files
        ):
            continue  # This folder is a sweep's downloaded code.
        commit = hashes[revision] = git_revisions.resolve(root, revision)
        changes = git_revisions.difference(root, commit)
        earlier = {}
        for name, file in project.files.items():
            original = (root / name).resolve().relative_to(root).as_posix()  # It may be a link.
            if not ({name, original} & changes.added or name.startswith(f"{BESIDE}/")):
                earlier[name] = changes.restored.get(original, file)
        for name, file in changes.restored.items():
            if not (archive.why_bad_path(name) or _SECRETS.match_file(name)):
                earlier[name] = file
        libraries, _ = beside.gather(root, root, environment, partial(_collect, root, []), commit)
        earlier |= {k: file for k, file in libraries.items() if not _SECRETS.match_file(k)}
        files |= {f"{archive.REVISIONS_FOLDER}/{commit}/{n}": file for n, file in earlier.items()}
    archive.check_size(len(files), sum(len(file.content) for file in files.values()))
    return replace(project, files=files), hashes


def _within(root: Path, name: str | os.PathLike[str]) -> Path:
    path = Path(os.path.normpath(root / name))
    if root not in path.parents or not path.exists():
        raise BadInput(Mistake("include", f"there is no {os.fspath(name)!r} within {root}"))
    if why := _why_not_sent(path, root, set()):
        raise BadInput(Mistake("include", f"{os.fspath(name)!r} {why}"))
    return path


def gather_only(folder: Path, names: Sequence[str]) -> Project:
    """These files of it, by the same rules."""
    root = folder.resolve()
    ignored = git.ignored(root, names) if names else set()
    reasons = {name: _why_not_sent(root / name, root, ignored) for name in names}
    files = {name: _read(root / name) for name, why in reasons.items() if not why}
    return Project(files, *git.state(root), [f"{n!r} {why}" for n, why in reasons.items() if why])


def _read(path: Path) -> File:
    return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def _check_size(root: Path, sizes: dict[Path, int]) -> None:
    try:
        archive.check_size(len(sizes), sum(sizes.values()))
    except TooLarge as error:
        weights: dict[str, int] = {}
        for path, size in sizes.items():
            top = path.relative_to(root).parts[0]
            weights[top] = weights.get(top, 0) + (1 if len(sizes) > archive.MAX_FILES else size)
        largest = max(weights, key=weights.__getitem__)
        raise TooLarge(
            f"{error}; its largest part is {largest!r}, which .gitignore can list"
        ) from None


def _walk(
    folder: Path,
    root: Path,
    ignored: set[Path],
    tracked: set[Path],
    left_out: list[str],
    passed_over: list[Path],
) -> Iterator[Path]:
    """A link to something within the project is sent as a copy of that."""
    if folder.is_file():
        yield folder
        return
    if folder == root or (folder / ".git").exists():
        ignored, tracked = git.ignored(folder.resolve()), git.tracked(folder.resolve())
    for path in sorted(folder.iterdir()):
        name, real = path.relative_to(root).as_posix(), folder.resolve() / path.name
        if path.name in _NOT_CODE and real not in tracked:
            continue
        if any(os.path.exists(path / mark) for mark in _NOT_CODE_IF_HOLDING):  # noqa: PTH110
            continue
        if real in ignored:
            if path.name in LOCKS:
                left_out.append(f"{name!r} is ignored by git, so its versions do not hold")
            elif not path.name.startswith("."):
                passed_over.append(path)
        elif why := _why_not_sent(path, root, ignored):
            left_out.append(f"{name!r} {why}")
        elif path.is_dir() or path.is_file():
            yield from _walk(path, root, ignored, tracked, left_out, passed_over)


def _why_not_sent(path: Path, root: Path, ignored: set[Path]) -> str | None:
    if why := archive.why_bad_path(path.relative_to(root).as_posix()):
        return why
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(root):
        return "is a link that leads out of the project"
    if path.is_symlink() and any(at.resolve().is_relative_to(target) for at in path.parents):
        return "is a link to a folder that holds it"
    if ignored & {target, *target.parents}:
        return "is ignored by git"
    names = (
        at.relative_to(root).as_posix() + ("/" if path.is_dir() else "") for at in (path, target)
    )
    return "may hold a secret" if any(map(_SECRETS.match_file, names)) else None
