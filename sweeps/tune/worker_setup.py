"""Gives a worker its runtime environment and starts it, in place of Ray's script for that job.

Ray's script imports all of Ray to run one shell command, which takes ten times as long as forking
the worker. This one imports only the standard library. It leaves to Ray's script every runtime
environment that needs more than variables, a folder and a Python. Both read a format that is
private to Ray, so a test compares what they do.
"""

import json
import os
import re
import shlex
import sys
from importlib.util import find_spec
from typing import NoReturn

_CONTEXT, _PYTHON_WORKER = "--serialized-runtime-env-context=", "--language=PYTHON"
_UNDERSTOOD = {"command_prefix", "env_vars", "py_executable"}


def rays_own_script() -> str:
    ray = find_spec("ray")
    assert ray and ray.origin
    return f"{ray.origin.removesuffix('__init__.py')}_private/workers/setup_worker.py"


def main(arguments: list[str]) -> NoReturn:
    given = next((word for word in arguments if word.startswith(_CONTEXT)), _CONTEXT)
    context = json.loads(given.removeprefix(_CONTEXT) or "{}")
    needs = {key for key, value in context.items() if value}
    if sys.platform != "linux" or _PYTHON_WORKER not in arguments or needs - _UNDERSTOOD:
        os.execv(sys.executable, [sys.executable, rays_own_script(), *arguments])

    for name, value in (context.get("env_vars") or {}).items():
        # A value may name other variables. Those that are not set stand for nothing.
        os.environ[name] = re.sub(r"\$\{[A-Z0-9_]+\}", "", os.path.expandvars(value))
    python = context.get("py_executable") or shlex.quote(sys.executable)
    worker = shlex.join(word for word in arguments if word not in (given, _PYTHON_WORKER))
    command = [*(context.get("command_prefix") or ()), "exec", python, worker]
    os.execvp("bash", ["bash", "-c", " ".join(command)])


if __name__ == "__main__":
    main(sys.argv[1:])
