"""Reads a `command` that starts with torchrun as `resources.processes`, which we start ourselves.

torchrun's own ranks would have no resources of their own, and its trials would share one port.
"""

import math
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePath

from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.limits import MAX_PROCESSES
from depthsweep.sweeps.spec.model import ResourceRequest, Spec

_FLAGS = {"--standalone", "--no-python", "-m", "--module"}
_WITH_VALUES = {
    *("--nproc-per-node", "--nnodes", "--node-rank", "--master-addr", "--master-port"),
    *("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--rdzv-conf", "--local-addr"),
    *("--max-restarts", "--monitor-interval", "--tee", "--redirects", "--local-ranks-filter"),
}


class _Unclear(Exception):
    pass


def adopt(spec: Spec, diagnostics: Diagnostics) -> None:
    command = spec.command or []
    variables = list(takewhile(lambda word: word == "${env}" or "=" in word, command))
    launcher, *rest = command[len(variables) :] or [""]
    if rest[:2] == ["-m", "torch.distributed.run"]:
        rest = rest[2:]
    elif PurePath(launcher).name != "torchrun":
        return
    try:
        options, script = _split(rest)
        if spec.environment and spec.environment.has_interpreter and launcher == "torchrun":
            python = "${interpreter}"
        else:
            python = _python_of(launcher) if PurePath(launcher).name == "torchrun" else launcher
        spec.resources = _resources(spec.resources, options)
    except _Unclear as why:
        if spec.resources.processes:
            diagnostics.refuse(("command",), f"{why}; with resources.processes, leave torchrun out")
        else:
            message = f"{why}, so torchrun runs as one process's command; see resources.processes"
            diagnostics.warn(("command",), message)
        return
    module = ["-m"] if options.keys() & {"-m", "--module"} else []
    spec.command = [*variables, *([] if "--no-python" in options else [python, *module]), *script]


def _python_of(torchrun: str) -> str:
    """Find the Python of this torchrun, which may belong to an environment with another torch."""
    found = shutil.which(torchrun)
    if torchrun == "torchrun" and (not found or Path(found).parent == Path(sys.executable).parent):
        return "${interpreter}"
    with suppress(OSError), Path(found or "").open("rb") as file:
        if python := re.fullmatch(rb"#!(/\S*/python[\d.]*)\s*", file.readline(4096)):
            return os.fsdecode(python[1])
    raise _Unclear("it is not clear which Python this torchrun uses")


def _split(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        name, given, value = rest.pop(0).partition("=")
        name = name.replace("_", "-")
        if name not in _FLAGS | _WITH_VALUES:
            raise _Unclear(f"torchrun's option {name} is not known here")
        options[name] = rest.pop(0) if rest and name in _WITH_VALUES and not given else value
    if not rest:
        raise _Unclear("torchrun is given no script")
    return options, rest


def _resources(asked: ResourceRequest, options: dict[str, str]) -> ResourceRequest:
    """Return each rank's resources. Without `processes`, the spec gives the whole trial's."""
    each, nodes = options.get("--nproc-per-node", ""), options.get("--nnodes", "1")
    if not each.isdecimal() and asked.processes:
        return asked
    if each in ("gpu", "auto") and asked.gpus != "auto" and asked.gpus >= 1:
        each = str(int(asked.gpus))
    counts = [each or "1", nodes]
    processes = math.prod(int(n) if n.isdecimal() and len(n) < 9 else 0 for n in counts)
    if not 1 <= processes <= MAX_PROCESSES:
        raise _Unclear(f"torchrun's number of ranks is not a number from 1 to {MAX_PROCESSES}")
    if asked.processes:
        if asked.processes != processes:
            raise _Unclear(f"torchrun would start {processes} ranks, not {asked.processes}")
        return asked
    if asked.gpus != "auto" and processes > 1 and asked.gpus % processes:
        raise _Unclear(f"{processes} ranks cannot have whole GPUs out of {asked.gpus:g}")
    cpus = asked.cpus // processes or max(0.01, math.floor(100 * asked.cpus / processes) / 100)
    gpus = asked.gpus if asked.gpus == "auto" else asked.gpus / processes
    return ResourceRequest(cpus=cpus, gpus=gpus, processes=processes, one_node=nodes == "1")
