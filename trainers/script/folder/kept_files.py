"""Chooses which of the files that a run wrote go to the storage."""

import os
from collections.abc import Mapping

from depthsweep.trainers.script.folder.run_folder import Stamp

MAX_BYTES = 5 * 2**30
MAX_FILES = 10_000
LIMIT = f"a run keeps at most {MAX_BYTES // 2**30} GiB in {MAX_FILES:,} files, the newest first"


def choose(files: Mapping[str, Stamp]) -> tuple[dict[str, Stamp], dict[str, str]]:
    """Those that are kept, and the others' names, each with the reason."""
    kept, left_out, room = dict[str, Stamp](), dict[str, str](), MAX_BYTES
    for name, stamp in sorted(files.items(), key=lambda file: -file[1].modified_ns):
        if (readable := os.fsencode(name).decode(errors="replace")) != name:
            left_out[readable] = "its name is not UTF-8 text"
        elif stamp.size > room or len(kept) >= MAX_FILES:
            left_out[name] = LIMIT
        else:
            kept[name], room = stamp, room - stamp.size
    return kept, left_out
