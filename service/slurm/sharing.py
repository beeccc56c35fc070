"""Tells whether other machines of a Slurm cluster may open a folder."""

import os
import shutil
from pathlib import Path

import psutil

_LOCAL_FILE_SYSTEMS = {
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs"),
    *("tmpfs", "ramfs", "overlay", "ecryptfs", "apfs", "hfs"),
}


def may_be_shared(folder: Path) -> bool:
    """In a job even a local disk may be, since the node can be the cluster's file server."""
    if os.environ.get("SLURM_JOB_ID"):
        return True
    return bool(shutil.which("sbatch")) and _file_system(folder) not in _LOCAL_FILE_SYSTEMS


def _file_system(folder: Path) -> str | None:
    """Of two mounts at one path, the later hides the earlier."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = folder.resolve()
    return next((kinds[path] for path in (real, *real.parents) if path in kinds), None)
