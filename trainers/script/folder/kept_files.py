"""Chooses which of the files that a run wrote go to the storage."""

from collections.abc import Mapping

from depthsweep.trainers.script.folder.run_folder import Stamp

MAX_BYTES = 5 * 2**30
MAX_FILES = 10_000
LIMIT = f"a run keeps at most {MAX_BYTES // 2**30} GiB in {MAX_FILES:,} files, the newest first"


def within_limits(files: Mapping[str, Stamp]) -> tuple[dict[str, Stamp], list[str]]:
    """Those that are kept, and the names of the others."""
    kept, room = dict[str, Stamp](), MAX_BYTES
    for name, stamp in sorted(files.items(), key=lambda file: -file[1].modified_ns):
        if stamp.size <= room and len(kept) < MAX_FILES:
            kept[name], room = stamp, room - stamp.size
    return kept, sorted(files.keys() - kept.keys())
