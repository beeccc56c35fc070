"""Calls a pickled function, as the script of a sweep that `depthsweep.run` made of it."""

import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from depthsweep.trainers.script.adapters import channel
from depthsweep.trainers.script.reports import RETURNED

FORMAT = 2
PICKLE = "depthsweep_function.pickle"
PROGRAM = "from depthsweep.trainers.script.function import main\n\nmain(__file__, globals())\n"
PYTHON = "{}.{}".format(*sys.version_info)
# A function is pickled as bytecode, which another version of Python would misread.
PYTHON_CHECK = f"""import sys

if (here := "%d.%d" % sys.version_info[:2]) != "{PYTHON}":
    sys.exit(f"the function is of Python {PYTHON}, and this is {{here}}; set environment.python")
"""


def bind(signature: inspect.Signature, params: Any, **offered: int) -> inspect.BoundArguments:
    """It may take any of those `offered`; or no parameters, if it reads `wandb.config`."""
    seeded = {name: value for name, value in offered.items() if name in signature.parameters}
    with suppress(TypeError):
        return signature.bind(params, **seeded)
    return signature.bind(**seeded)


def _load(code: Path, namespace: dict[str, Any]) -> tuple[Callable[..., Any], str]:
    """Returns the function and the goal's name, once this process is as the caller's was."""
    with (code / PICKLE).open("rb") as file:
        version, goal, folders = pickle.load(file)
        if version > FORMAT:
            sys.exit("the function was stored by a newer depthsweep; upgrade this one")
        sys.path[:0] = [str(code / folder) for folder in folders]
        unpickler = pickle.Unpickler(file)
        function = unpickler.load()
        if version > 1:
            changes, definitions = unpickler.load(), unpickler.load()
        else:
            used = getattr(function, "__globals__", {}).items()
            changes = {}
            definitions = {k: v for k, v in used if getattr(v, "__module__", None) == "__main__"}
    for place, value in changes.items():
        _put(place, value)
    # Pickling by name, as a pool of processes does, looks for the caller's definitions here.
    namespace.update(definitions)
    return function, goal


def _put(place: tuple[Any, ...], value: Any) -> None:
    """A place is a module's name, then the names and keys that lead to a value."""
    module, *steps, last = place
    owner: Any = import_module(module)
    for step in steps:
        owner = (owner if isinstance(owner, dict) else vars(owner))[step]
    if isinstance(owner, type):
        setattr(owner, last, value)
    else:
        (owner if isinstance(owner, dict) else vars(owner))[last] = value


def main(program: str, namespace: dict[str, Any] | None = None) -> None:
    """`namespace` is the program's own. One of format 1 does not give it."""
    namespace = namespace or vars(sys.modules["__main__"])
    function, goal = _load(Path(program).parent, namespace)
    if namespace["__name__"] != "__main__":
        return  # A child that the function has spawned imports the program for its definitions.
    params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
    texts = {name: os.getenv(f"DEPTHSWEEP_{name.upper()}") for name in ("seed", "fold", "folds")}
    call = bind(inspect.signature(function), params, **{k: int(v) for k, v in texts.items() if v})
    if any(given is params for given in call.args):
        channel.send(read_arguments=True)
    returned = function(*call.args, **call.kwargs)
    values = returned if isinstance(returned, Mapping) else {goal: returned}
    if returned is not None and not channel.numbers(values):
        print(f"no {goal} in the {type(returned).__name__} that the function returned")
    channel.send_values(RETURNED, values, final=True)
