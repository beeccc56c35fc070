"""Reads the limits that a container or a Slurm job puts on this process."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def read_limits(v1_files: Sequence[str], v2_file: str, root: Path) -> Iterator[list[int]]:
    """The numbers in those files, for the process's own control group and each one above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            files = v1_files if controllers else [v2_file]
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controllers / level
                with suppress(OSError, ValueError):  # No such file, or the limit is "max".
                    text = " ".join((folder / file).read_text() for file in files)
                    yield [int(word) for word in text.split()]


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's memory, or the lowest limit on it."""
    import psutil

    limits = read_limits(["memory.limit_in_bytes"], "memory.max", root)
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])
