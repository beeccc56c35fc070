"""Calls a function in a process of its own, so that the memory it takes is never the API's.

The memory is given back when the call ends, and if the machine runs out, only the call fails.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

from depthsweep.sweeps.domain.errors import Unavailable

Result = TypeVar("Result")


def call_in_subprocess(function: Callable[[], Result], purpose: str) -> Result:
    """Return or raise what `function` does. It and its result must be able to be pickled.

    Raises `Unavailable`, which names the `purpose`, if the process ends with no answer.
    """
    variables = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP_")}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=variables,
        start_new_session=True,  # Ctrl-C is for the service, whose end closes the pipe.
    ) as process:
        assert process.stdin and process.stdout
        pickle.dump(function, process.stdin)
        process.stdin.flush()
        answer = process.stdout.read()
        status = process.wait()
    if status:
        cause = "was killed, probably for lack of memory" if status < 0 else "failed; see the log"
        raise Unavailable(f"the process that was to {purpose} {cause}")
    result: Result
    error, result = pickle.loads(answer)
    if error:
        raise error
    return result


def _end_with_the_caller() -> None:
    os.read(0, 1)
    os._exit(1)


def _answer_call() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # What a library prints must not get into the answer.
        function = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_the_caller, daemon=True).start()
        try:
            pickle.dump((None, function()), answer)
        except Exception as error:
            error.add_note(traceback.format_exc())
            pickle.dump((error, None), answer)


if __name__ == "__main__":
    _answer_call()
