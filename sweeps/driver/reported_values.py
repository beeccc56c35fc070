"""Checks what a trainer reports, and puts it in the forms that the ledger and the log take."""

import json
import math
from collections.abc import Mapping
from itertools import takewhile
from statistics import fmean
from typing import Any

from depthsweep.sweeps.driver.messages import Job
from depthsweep.trainers.interface import Diverged, Failed, Metrics


def checked_metrics(metrics: Metrics, job: Job) -> Metrics:
    try:
        plain = {str(name): [float(value) for value in values] for name, values in metrics.items()}
    except (AttributeError, TypeError, ValueError):
        plain = None
    if plain is None or any(len(values) > len(job.seeds) for values in plain.values()):
        form = "a mapping from names to lists of numbers, one for each of the context's seeds"
        raise Failed(f"the trainer's metrics must be {form}, not {metrics!r:.200}")
    finite = {name: list(takewhile(math.isfinite, values)) for name, values in plain.items()}
    for name in plain.keys() & {job.objective.metric} if job.objective else plain:
        if (place := len(finite[name])) < len(plain[name]):
            replicate = job.id.first_replicate + place
            raise Diverged(f"{name} is {plain[name][place]} in replicate {replicate}")
    return {name: values for name, values in finite.items() if values}


def as_json(value: Any) -> Any:
    """The ledger refuses what JSON cannot hold, such as infinity or a path, so that is text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = ((as_json(key), as_json(item)) for key, item in value.items())
        return {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def means_text(metrics: Metrics) -> str:
    return "  ".join(f"{name} {fmean(values):.4g}" for name, values in metrics.items())
