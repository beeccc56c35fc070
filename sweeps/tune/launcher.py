"""Stands in for Python as a sweep's `py_executable`, and has the fork server make the worker.

It stays for as long as that lives. It must start at once, so it imports only the standard library.
"""

import json
import os
import socket
import sys

SOCKET = "DEPTHSWEEP_FORK_SERVER"
"""The variable that tells where the fork server listens."""
_PATIENCE_SECONDS = 30


def _run_forked(arguments: list[str]) -> bool:
    """Returns when the worker has ended; False if none was made."""
    request = {"arguments": arguments, "variables": dict(os.environ), "folder": os.getcwd()}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.settimeout(_PATIENCE_SECONDS)
            server.connect(os.environ[SOCKET])
            server.sendall(json.dumps(request).encode() + b"\n")
            if not server.recv(1):
                return False
        except OSError:
            return False
        server.settimeout(None)
        server.recv(1)
    return True


if __name__ == "__main__" and not _run_forked(sys.argv[1:]):
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
