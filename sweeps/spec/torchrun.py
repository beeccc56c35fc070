"""Reads a `command` that starts with torchrun as `resources.processes`, which we start ourselves.

torchrun's own ranks would have no resources of their own, and its trials would share one port.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from depthsweep.sweeps.spec.findings import Findings
from depthsweep.sweeps.spec.limits import MAX_PROCESSES
from depthsweep.sweeps.spec.model import Resources, Spec

_FLAGS = {"--standalone", "--no-python", "-m", "--module"}
_WITH_VALUES = {
    *("--nproc-per-node", "--nnodes", "--node-rank", "--master-addr", "--master-port"),
    *("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--rdzv-conf", "--local-addr"),
    *("--max-restarts", "--monitor-interval", "--tee", "--redirects", "--local-ranks-filter"),
}


class _Unclear(Exception):
    pass


def adopt(spec: Spec, findings: Findings) -> None:
    command = spec.command or []
    variables = list(takewhile(lambda word: word == "${env}" or "=" in word, command))
    launcher, *rest = command[len(variables) :] or [""]
    if rest[:2] == ["-m", "torch.distributed.run"]:
        rest = rest[2:]
    elif PurePath(launcher).name != "torchrun":
        return
    try:
        options, script = _split(rest)
        spec.resources = _resources(spec.resources, options)
    except _Unclear as why:
        if spec.resources.processes:
            findings.refuse(("command",), f"{why}; with resources.processes, leave torchrun out")
        else:
            message = f"{why}, so torchrun runs as one process's command; see resources.processes"
            findings.warn(("command",), message)
        return
    # Beside a torchrun that is named by its path lies the Python that it would use.
    python = str(PurePath(launcher).with_name("python")) if "/" in launcher else "${interpreter}"
    python = python if PurePath(launcher).name == "torchrun" else launcher
    module = ["-m"] if options.keys() & {"-m", "--module"} else []
    spec.command = [*variables, *([] if "--no-python" in options else [python, *module]), *script]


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


def _resources(asked: Resources, options: dict[str, str]) -> Resources:
    """Without `processes`, the spec's resources are the whole trial's, and are divided."""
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
    return Resources(cpus=cpus, gpus=gpus, processes=processes)
