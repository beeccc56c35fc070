"""Reads a project's earlier revisions from git. It writes nothing to the user's repository."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from depthsweep.service.submission import archive, snapshot
from depthsweep.service.submission.archive import File
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.trainers.script.adapters.data_folders import is_in_data_folder

FULL_HASH = "[0-9a-f]{40}|[0-9a-f]{64}"
_LEAVE_NO_TRACE = (
    *("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", "-c", "core.ignoreStat=false"),
    *("-c", "core.sparseCheckout=false", "-c", f"core.hooksPath={os.devnull}"),
    *("--no-optional-locks", "--literal-pathspecs"),
)
_NOT_PLAIN_FILES = {"120000": "link", "160000": "submodule"}
_MAY_BE_SETTINGS = {"", ".json", ".txt", *snapshot.CONFIGURATION}


@dataclass(frozen=True)
class Difference:
    """What turns the working tree into a revision. Paths start at the project's folder."""

    restored: dict[str, File]
    """The revision's files that the working tree has changed, or lacks."""
    added: set[str]
    """The working tree's files that the revision lacks. Ignored files and new data are for both."""


def _git(folder: Path, *words: str, index: Path | None = None, given: bytes = b"") -> str:
    """With an `index` of our own, git compares files without reading or refreshing the user's."""
    variables = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    command = ["git", *_LEAVE_NO_TRACE, *words]
    try:
        done = subprocess.run(command, cwd=folder, env=variables, input=given, capture_output=True)
    except OSError as error:
        raise _refusal(f"it takes git to read a revision: {error.strerror}") from error
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise _refusal(f"git cannot read {folder}: {cause}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def top_of(folder: Path) -> Path:
    """The root of the checkout that holds the folder."""
    return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()


def resolve(folder: Path, revision: str) -> str:
    """The full hash of the commit that a branch, a tag or any other name stands for now."""
    top = top_of(folder)
    try:
        return _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except BadInput:
        raise _refusal(f"the repository at {top} has no revision {revision!r}") from None


def project_of(folder: Path) -> str:
    """A name that the repository keeps when it is moved or cloned, unless it is cloned in part."""
    if _git(folder, "rev-parse", "--is-shallow-repository") == "true":
        return hashlib.sha256(bytes(top_of(folder))).hexdigest()[:40]
    return _git(folder, "rev-list", "--max-parents=0", "--first-parent", "HEAD")


def difference(folder: Path, commit: str) -> Difference:
    """Within the folder. Raises `BadInput` if the revision's files cannot be put back."""
    with tempfile.TemporaryDirectory() as scratch:
        index, copies = Path(scratch, "index"), Path(scratch, "files")
        changed, added = _compare(folder, commit, index)
        for name, mode in changed.items():
            if kind := _NOT_PLAIN_FILES.get(mode):
                why = f"the {kind} {name} differs from that of {commit[:12]}"
                raise _refusal(f"{why}, and only plain files can be put back")
        names = b"".join(os.fsencode(name) + b"\0" for name in changed)
        _git(
            folder,
            "checkout-index",
            f"--prefix={copies}/",
            "-z",
            "--stdin",
            index=index,
            given=names,
        )
        copies /= folder.resolve().relative_to(top_of(folder))
        archive.check_size(len(changed), sum((copies / name).stat().st_size for name in changed))
        restored = {
            name: File((copies / name).read_bytes(), mode == "100755")
            for name, mode in changed.items()
        }
    return Difference(restored, added)


def content(top: Path, commit: str, name: str) -> bytes | None:
    """A file as the commit has it, or None. Its `name` starts at the checkout's root."""
    with suppress(BadInput, ValueError):
        return os.fsencode(_git(top, "cat-file", "blob", f"{commit}:{name}"))
    return None


def differing_files(folder: Path, commit: str) -> set[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        changed, added = _compare(folder, commit, Path(scratch, "index"))
    return {folder / name for name in (*changed, *added)}


def _compare(folder: Path, commit: str, index: Path) -> tuple[dict[str, str], set[str]]:
    """The revision's mode of each file that has changed since, and the files that are new."""

    def listed(*words: str, index: Path | None = index) -> list[str]:
        return _git(folder, *words, "-z", index=index).split("\0")[:-1]

    _git(folder, "read-tree", commit, index=index)
    _git(folder, "update-index", "-q", "--refresh", index=index)
    raw = listed("diff-files", "--relative", "--ignore-submodules=untracked")
    changed = {name: record[1:7] for record, name in zip(raw[::2], raw[1::2], strict=True)}
    tracked = {*listed("ls-files", index=None)} - {*listed("ls-files")}
    untracked = filter(_is_code, listed("ls-files", "--others", "--exclude-standard"))
    return changed, {name for name in (*tracked, *untracked) if not (folder / name).is_dir()}


def _is_code(name: str) -> bool:
    may_be_settings = Path(name).suffix.lower() in _MAY_BE_SETTINGS
    return snapshot.is_source(Path(name)) or (may_be_settings and not is_in_data_folder(f"/{name}"))


def _refusal(message: str) -> BadInput:
    return BadInput(Mistake("commit", message))
