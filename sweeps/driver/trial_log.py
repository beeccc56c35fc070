"""A trial's log: bounded in size, and copied to the storage as it grows."""

import threading
from contextlib import suppress

from depthsweep.sweeps.storage.files import Storage, StorageError, log_name

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024
_GAP = b"\n[... output left out ...]\n"
_FLUSH_SECONDS = 2.0


class TrialLog:
    """Keeps the start and the end of what is written. Safe to write to from several threads."""

    def __init__(self, storage: Storage, number: int) -> None:
        self._storage = storage
        self._name = log_name(number)
        self._text = bytearray(storage.read(self._name) or b"")
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def write(self, line: str) -> None:
        with self._lock:
            self._text += line.rstrip("\n").encode(errors="replace") + b"\n"
            if len(self._text) > HEAD_BYTES + 2 * TAIL_BYTES:
                self._trim()
            if self._timer is None:
                self._timer = threading.Timer(_FLUSH_SECONDS, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        # A full disk is reported by the next checkpoint; the log must not end the trial.
        with self._lock, suppress(StorageError):
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
                self._trim()
                self._storage.write(self._name, bytes(self._text))

    def _trim(self) -> None:
        if len(self._text) > HEAD_BYTES + len(_GAP) + TAIL_BYTES:
            self._text[HEAD_BYTES:-TAIL_BYTES] = _GAP
