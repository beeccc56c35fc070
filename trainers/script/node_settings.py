"""What a node's operator sets for the scripts that run on it. Workers inherit these variables."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from depthsweep.trainers import cgroups

NAMES = ("cache_dir", "trial_uids", "trial_memory_gib", "trial_disk_gib")
_DISK_GIB = 20.0
_FEWEST_UIDS = 100


def uid_range(text: str) -> range:
    """Raises `ValueError`."""
    found = re.fullmatch(r"(\d{1,9})-(\d{1,9})", text.strip())
    uids = range(int(found[1]), int(found[2]) + 1) if found else range(0)
    if len(uids) < _FEWEST_UIDS or uids.start < 1000:
        raise ValueError(f"should be {_FEWEST_UIDS} or more unused user ids, as in 20000-29999")
    return uids


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    sweeps_dir: Path
    environments_dir: Path
    sweep_uids: range | None
    build_uids: range | None
    """Apart from the sweeps', since containers may share their environments and nothing else."""
    memory_bytes: int
    disk_bytes: int

    @classmethod
    def read(cls) -> Self:
        cache, uids, memory, disk = (os.environ.get(f"DEPTHSWEEP_{n.upper()}") for n in NAMES)
        ids = uid_range(uids) if uids else None
        folder = Path(cache) if cache else default_cache_dir(separated=bool(ids))
        return cls(
            sweeps_dir=folder / "sweeps",
            environments_dir=folder / "environments",
            sweep_uids=ids and ids[: len(ids) // 2],
            build_uids=ids and ids[len(ids) // 2 :],
            memory_bytes=int(float(memory) * 2**30) if memory else cgroups.usable_memory() // 2,
            disk_bytes=int(float(disk or _DISK_GIB) * 2**30),
        )


def default_cache_dir(*, separated: bool) -> Path:
    """Other OS users may not be able to enter our home folder."""
    own = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path("/var/cache" if separated else own, "depthsweep")
