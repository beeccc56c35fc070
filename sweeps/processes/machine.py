"""What this process may use of its machine, which under Slurm or in a container is not all."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OPEN_FILES = 65536


def usable_cores(root: Path = Path("/")) -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return max(1, math.floor(min([len(affinity) or os.cpu_count() or 1, *_cgroup_quotas(root)])))


def _cgroup_quotas(root: Path) -> Iterator[float]:
    """In cores. A limit may be set on the process's own group, or on any above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controllers / level
                with suppress(OSError, ValueError):  # No such file, or the quota is "max".
                    text = " ".join((folder / file).read_text() for file in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield quota / period


def raise_open_file_limit() -> None:
    """Ray wants 8,192, and raises the limit only for drivers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError):  # macOS allows less than its hard limit says.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
