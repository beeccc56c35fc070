"""Makes a `torch.export` program in a process of its own.

Exporting is not thread-safe, and the caller is spared the memory that torch never gives back.
"""

import os
import subprocess
import sys
from pathlib import Path

from depthsweep.trainers import clock
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.error_text import first_line

_TIMEOUT_SECONDS = 500
_REFUSED = 3


def export_in_subprocess(folder: Path, path: Path) -> None:
    """`DataError` if this model cannot be exported; `OSError` if the process died or timed out."""
    command = [sys.executable, "-P", "-m", __name__, str(folder), str(path)]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

    def run(seconds: float) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(command, env=variables, capture_output=True, timeout=seconds)

    try:
        done = clock.call_with_timeout(run, _TIMEOUT_SECONDS, subprocess.TimeoutExpired)
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"the export took more than {_TIMEOUT_SECONDS} s") from None
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode == _REFUSED:
        raise DataError(cause)
    if done.returncode:
        raise ChildProcessError(f"the export ended with status {done.returncode}: {cause}")


def _main(folder: str, path: str) -> None:
    from depthsweep.trainers.model import kept

    try:
        kept.write_program(folder, path)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A plug-in's network can fail to be traced in any way.
        print(first_line(error) or repr(error), file=sys.stderr)
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
