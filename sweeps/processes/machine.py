"""What this process may use of its machine, which under Slurm or in a container is not all."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from depthsweep.trainers.cgroups import read_limits

OPEN_FILES = 65536


def usable_cores(root: Path = Path("/")) -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return max(1, math.floor(min([len(affinity) or os.cpu_count() or 1, *_cgroup_quotas(root)])))


def _cgroup_quotas(root: Path) -> Iterator[float]:
    """In cores. A quota of -1 means that there is none."""
    limits = read_limits(["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max", root)
    return (quota / period for quota, period in limits if quota > 0)


def raise_open_file_limit() -> None:
    """Ray wants 8,192, and raises the limit only for drivers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError):  # macOS allows less than its hard limit says.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
