"""How a command that runs jobs is told to stop, also by a terminal that closes."""

import errno
import io
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, TextIO

from depthsweep.sweeps.processes.signals import set_from_handler

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

STOP_AT_ONCE = "Ctrl-C again, or a second SIGTERM, stops them at once."


def handle_stop_signals(
    stop: threading.Event, hurry: threading.Event, on_first: Callable[[], None] = lambda: None
) -> None:
    """Ctrl-C, SIGTERM or a closed terminal sets `stop`. A further Ctrl-C or SIGTERM sets `hurry`.

    A terminal that closes may send SIGHUP twice, so that never hurries. `nohup` keeps it ignored.
    """

    def handle(number: int, frame: FrameType | None) -> None:
        if not stop.is_set():
            set_from_handler(stop)
            on_first()
        elif number != signal.SIGHUP:
            set_from_handler(hurry)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle)
    sys.stdout = _outlasting_its_reader(sys.stdout)
    sys.stderr = _outlasting_its_reader(sys.stderr)


class _DiscardingFile(io.FileIO):
    """Drops what can no longer be written, as to a closed terminal or a `tee` that Ctrl-C ended."""

    def write(self, content: "ReadableBuffer") -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            return memoryview(content).nbytes


def _outlasting_its_reader(stream: TextIO) -> TextIO:
    if stream is None or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    stream.flush()
    file = io.BufferedWriter(_DiscardingFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True)
