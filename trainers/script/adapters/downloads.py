"""Tells the files that a script downloads or unpacks from those that it works out."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

REQUESTS = ("urllib.Request", "http.client.connect")
COMMANDS = ("subprocess.Popen", "os.system")
_TOOLS = {"wget", "curl", "gdown", "gsutil", "kaggle", "aria2c"}
_FETCHING = ("download", "urlretrieve", "unzip", "untar", "decompress", "unpack_archive")
_UNPACKERS = ("tarfile", "zipfile")


def is_download_tool(*command: Any) -> bool:
    words = "".join(c if c.isalnum() else " " for c in str(command[:2])).split()
    return not _TOOLS.isdisjoint(words)


class Downloads:
    def __init__(self) -> None:
        self._awaits_its_file = False
        self._fetched: set[str] = set()
        self._newest: str | None = None

    def hear_request(self) -> str | None:
        """Returns the file that was opened just before, if it still waits for the answer."""
        waiting, self._newest = self._newest, None
        is_waiting = waiting and os.path.exists(waiting) and not os.path.getsize(waiting)  # noqa: PTH110, PTH202
        if waiting and is_waiting:
            self._fetched.add(waiting)
            return waiting
        self._awaits_its_file = True
        return None

    def is_fetched(self, path: str, moved_from: str | None = None) -> bool:
        """Of a file that the script is about to write."""
        is_fetched = moved_from in self._fetched or self._awaits_its_file or self._is_fetching()
        self._awaits_its_file, self._newest = False, None if is_fetched else path
        if is_fetched:
            self._fetched.add(path)
        return is_fetched

    def _is_fetching(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        while frame:
            function, module = frame.f_code.co_name.lower(), frame.f_globals.get("__name__", "")
            if "extract" in function and (module in _UNPACKERS or "archive" in function):
                return True
            # Such a function may well go on to prepare the data by the script's parameters.
            if any(word in function for word in _FETCHING) and "prep" not in function:
                return True
            frame = frame.f_back
        return False
