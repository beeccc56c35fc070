"""Starts one node's ranks in its own process group, and tells the channel how each ends.

Rank 0 prints where the launcher does. What the others print goes to the channel, for the log
alone. This is run by its path, and imports only the standard library.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any

_LINE_BYTES = 64 * 1024


def _send(**message: Any) -> None:
    with open(os.environ["DEPTHSWEEP_CHANNEL"], "ab", buffering=0) as file:  # noqa: PTH123
        file.write(json.dumps(message).encode() + b"\n")


def _relay(rank: int, output: IO[bytes]) -> None:
    while line := output.readline(_LINE_BYTES):
        _send(rank=rank, line=line.rstrip().rpartition(b"\r")[2].decode(errors="replace"))


def _run(command: list[str], variables: dict[str, str]) -> None:
    rank = int(variables["RANK"])
    output, errors = (subprocess.PIPE, subprocess.STDOUT) if rank else (None, None)
    try:
        process = subprocess.Popen(
            command, env={**os.environ, **variables}, stdout=output, stderr=errors
        )
    except OSError as error:
        _send(rank=rank, line=f"it cannot be started: {error}", status=127)
        return
    relay = threading.Thread(target=_relay, args=(rank, process.stdout), daemon=True)
    if rank:
        relay.start()
    status = process.wait()
    if rank:
        relay.join(0.5)  # A child that it left behind may keep the pipe open.
    _send(rank=rank, status=status)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # The ranks get it too, and time to answer it.
    with ThreadPoolExecutor(len(ranks := json.loads(sys.argv[1]))) as threads:
        list(threads.map(partial(_run, sys.argv[2:]), ranks))
