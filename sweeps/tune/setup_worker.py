"""Ray runs this script in place of its own of this name, to start a worker.

It has the node's fork server make the worker, and stays for as long as that lives. It must start
at once, so it imports only the standard library.
"""

import json
import os
import socket
import sys
from pathlib import Path

SOCKET = "DEPTHSWEEP_FORK_SERVER"
"""The variable that tells where the fork server listens."""
MAY_FORK = "DEPTHSWEEP_MAY_FORK"
"""In the runtime environment of a job whose workers need only variables, and one thread."""
_CONTEXT = "--serialized-runtime-env-context="


def _run_forked(arguments: list[str]) -> bool:
    """Returns when the worker has ended; False if none was made."""
    context = next((a.removeprefix(_CONTEXT) for a in arguments if a.startswith(_CONTEXT)), "{}")
    variables = json.loads(context).get("env_vars", {})
    if MAY_FORK not in variables:
        return False
    own = [a for a in arguments if not a.startswith((_CONTEXT, "--language="))]
    request = {"arguments": own, "variables": os.environ | variables}
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(os.environ[SOCKET])
            server.sendall(json.dumps(request).encode() + b"\n")
            if not server.recv(1):
                return False
        except OSError:
            return False
        server.recv(1)
    return True


def main() -> None:
    if not _run_forked(sys.argv[1:]):
        worker = next(argument for argument in sys.argv[1:] if not argument.startswith("-"))
        rays_own = Path(worker).with_name(Path(__file__).name)
        os.execv(sys.executable, [sys.executable, str(rays_own), *sys.argv[1:]])


if __name__ == "__main__":
    main()
