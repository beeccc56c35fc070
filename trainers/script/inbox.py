"""The worker's end of a script's channel."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Inbox:
    def __init__(self, scratch: Path | None, hear: Callable[[dict[str, Any]], None]) -> None:
        self.path = Path(tempfile.mkdtemp(dir=scratch), "channel").absolute()
        self._file, self._hear = self.path.open("w+b"), hear

    def deliver(self, marks: float) -> None:
        """Messages in order, of which only `marks` may be such as have a mark in the output."""
        end = os.fstat(self._file.fileno()).st_size  # The script may write faster than we read.
        while self._file.tell() < end:
            line = self._file.readline()
            marks -= line.endswith(b'"marked": true}\n')
            if marks < 0 or not line.endswith(b"\n"):
                self._file.seek(-len(line), os.SEEK_CUR)
                return
            self._hear(json.loads(line))

    def close(self) -> None:
        self._file.close()
        shutil.rmtree(self.path.parent, ignore_errors=True)
