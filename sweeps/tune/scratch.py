"""A Ray node's temporary folder, and the removal of those that killed nodes have left."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK = "ds-ray-", "in-use"


@contextmanager
def node_folder() -> Iterator[Path]:
    """Not under the home: a socket's path may have only about a hundred characters."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), other.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with (folder / "new").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _LOCK)  # Only now, or another node could take it.
            yield folder
    finally:
        # All at once, so that a worker which outlives the node can tell what happened.
        with suppress(OSError):
            folder = folder.rename(f"{folder}-ended")
        shutil.rmtree(folder, ignore_errors=True)
