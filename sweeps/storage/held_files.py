"""Keeps the storage as it was at one moment, for as long as a backup takes to copy it.

A backup puts `HOLD` in the storage before it reads the ledger, and `CUTOFF` just after. While the
hold is there, whoever removes or replaces a file from before the cutoff first leaves a copy under
`COPIES`. All of this lies in the storage, since workers cannot reach the ledger, and all times are
the storage's own, since the nodes' clocks may differ.
"""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

FOLDER = "backup-hold-v1"
"""It lies beside the sweeps' folders, where every node may write."""
HOLD, CUTOFF, COPIES = f"{FOLDER}/hold", f"{FOLDER}/cutoff", f"{FOLDER}/files"


def keep_for_backup(system: fs.FileSystem, sweeps: str, path: str) -> None:
    """Call this before the file or folder at `path`, under the folder `sweeps`, is changed.

    A failure must not stop training. The backup notices a file that it lacks, and says so.
    """
    with suppress(OSError):
        if path.startswith(f"{sweeps}/{FOLDER}"):
            return
        if not system.get_file_info(f"{sweeps}/{HOLD}").is_file:
            return
        cutoff, found = system.get_file_info([f"{sweeps}/{CUTOFF}", path])
        selector = fs.FileSelector(path, allow_not_found=True, recursive=True)
        for info in [found] if found.is_file else system.get_file_info(selector):
            is_newer = cutoff.is_file and info.is_file and info.mtime_ns > cutoff.mtime_ns
            if info.is_file and info.extension != "part" and not is_newer:
                with suppress(OSError):
                    _copy(system, info.path, f"{sweeps}/{COPIES}{info.path.removeprefix(sweeps)}")


def _copy(system: fs.FileSystem, source: str, target: str) -> None:
    if system.type_name != "local":
        try:
            system.copy_file(source, target)
        except OSError:  # S3 itself copies no more than 5 GB at once.
            fs.copy_files(source, target, source_filesystem=system, destination_filesystem=system)
        return
    draft = Path(f"{target}.{secrets.token_hex(4)}.part")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, draft)  # Stored files are replaced, and never changed in place.
    except OSError:
        shutil.copyfile(source, draft)
    draft.replace(target)
