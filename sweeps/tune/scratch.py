"""Temporary folders that are locked while in use, so that any process can remove abandoned ones."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from depthsweep.sweeps.storage import set_aside
from depthsweep.trainers.script.folder import place

_PREFIX, _LOCK = "ds-ray-", "in-use"
_NODE_FOLDER = "DEPTHSWEEP_NODE_FOLDER"
_SOCKETS, _LONGEST_SOCKET_FOLDER = "sockets", 90
"""A socket's whole path may have only about a hundred bytes."""


@contextmanager
def node_folder() -> Iterator[Path]:
    """Not under the home, which may be shared between nodes and slow."""
    with ExitStack() as stack:
        stack.callback(place.remove_abandoned, Path(tempfile.gettempdir()))
        folder = stack.enter_context(_locked_folder(Path(tempfile.gettempdir())))
        if len(bytes(folder)) > _LONGEST_SOCKET_FOLDER:
            (folder / _SOCKETS).symlink_to(stack.enter_context(_locked_folder(Path("/tmp"))))
        os.environ[_NODE_FOLDER] = str(folder)
        yield folder


def ray_folder(node: Path) -> Path:
    """Ray opens its folder, with the sweeps' code, to every user. So it lies in a closed one."""
    return node / "ray"


def socket_folder(node: Path) -> Path:
    return (node / _SOCKETS).readlink() if (node / _SOCKETS).is_symlink() else node


def working_folder(node: Path | None = None) -> AbstractContextManager[Path]:
    """Within its node's folder, which a worker inherits if the node is one that we started."""
    return _locked_folder(Path(node or os.environ.get(_NODE_FOLDER) or tempfile.gettempdir()))


def clean_node(folder: Path) -> None:
    """Of what killed workers and drivers have left."""
    _remove_abandoned(folder)
    set_aside.remove_forgotten()
    place.remove_abandoned(Path(tempfile.gettempdir()))


def _remove_abandoned(parent: Path) -> None:
    for other in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), other.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(other.parent)


def is_intact(folder: Path) -> bool:
    """False once it has been removed, even if a writer has since made it again."""
    return (folder / _LOCK).exists()


def _remove(folder: Path) -> None:
    # All at once, so that a worker which outlives its node can tell what happened.
    with suppress(OSError):
        folder = folder.rename(f"{folder}-ended")
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    _remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with (folder / "new").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _LOCK)  # Only now, or another process could take it.
            yield folder
    finally:
        _remove(folder)
