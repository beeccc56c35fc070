"""Gathers the files of a project's folder to upload, and asks git where they came from."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.service.submission import archive
from depthsweep.service.submission.archive import File, Files
from depthsweep.sweeps.domain.errors import BadInput, Mistake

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
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass(frozen=True)
class Project:
    files: Files
    commit: str | None = None
    dirty: bool | None = None
    left_out: list[str] = field(default_factory=list)
    """What .gitignore does not exclude and yet is not sent, each with the reason."""


def gather(folder: Path) -> Project:
    root, left_out = folder.resolve(), list[str]()
    if Path.home().resolve().is_relative_to(root):
        why = "is too much to upload; give the project a folder of its own"
        raise BadInput(Mistake("code", f"{root} {why}"))
    try:
        sizes = {}
        for path in _walk(root, root, _rules_from_above(root), left_out):
            sizes[path] = path.stat().st_size
            if len(sizes) > archive.MAX_FILES:
                break
        _check_size(root, sizes)
        files = {p.relative_to(root).as_posix(): _read(p) for p in sizes}
    except OSError as error:
        raise BadInput(
            Mistake("code", f"cannot read {error.filename}: {error.strerror}")
        ) from error
    return Project(files, *git_state(root), left_out)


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


def _rules_in(folder: Path, name: str = ".gitignore") -> _Rules:
    if not (folder / name).is_file():
        return []
    lines = (folder / name).read_text("utf-8-sig", "replace").splitlines()
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise BadInput(Mistake("code", f"cannot read {folder / name}: {error}")) from error


def _rules_from_above(root: Path) -> _Rules:
    top = next((at for at in (root, *root.parents) if (at / ".git").exists()), root)
    rules = _rules_in(top, ".git/info/exclude")
    for folder in reversed(root.parents):
        rules += _rules_in(folder) if folder.is_relative_to(top) else []
    # A project that its repository ignores as a whole is no part of that repository.
    return [] if root != top and _is_ignored(root, rules) else rules


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """The nearest .gitignore that mentions it decides."""
    for folder, patterns in reversed(rules):
        name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
        if (ignored := patterns.check_file(name).include) is not None:
            return ignored
    return False


def _walk(folder: Path, root: Path, rules: _Rules, left_out: list[str]) -> Iterator[Path]:
    """A link to something within the project is sent as a copy of that."""
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        name = path.relative_to(root).as_posix()
        if path.name in _NOT_CODE or _is_ignored(path, rules):
            continue
        if path.is_dir() and any((path / mark).exists() for mark in _NOT_CODE_IF_HOLDING):
            continue
        if why := archive.why_bad_path(name) or _why_not_sent(path, root):
            left_out.append(f"{name!r} {why}")
        elif path.is_dir():
            yield from _walk(path, root, rules, left_out)
        elif path.is_file():
            yield path


def _why_not_sent(path: Path, root: Path) -> str | None:
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(root):
        return "is a link that leads out of the project"
    if path.is_symlink() and any(at.resolve().is_relative_to(target) for at in path.parents):
        return "is a link to a folder that holds it"
    names = (at.relative_to(root).as_posix() + "/" * path.is_dir() for at in (path, target))
    return "may hold a secret" if any(map(_SECRETS.match_file, names)) else None


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether the folder differs from it. Unknown outside a repository."""

    def git(*words: str) -> bytes:
        return subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True).stdout

    with suppress(OSError, subprocess.CalledProcessError):
        if git("ls-tree", "HEAD"):
            changes = git("status", "--porcelain", "--untracked-files=normal", ".")
            return git("rev-parse", "HEAD").decode().strip(), bool(changes)
    return None, None
