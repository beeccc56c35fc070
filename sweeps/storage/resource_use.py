"""What a job has used of its CPUs, memory and GPUs. It decides nothing, so the ledger lacks it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.storage.files import Storage

FORMAT = 1
MAX_SAMPLES = 300
_NEVER_MERGED = 40
"""So many of the newest samples stay as they were taken."""
_PAUSE_SECONDS = 1.0


class Sample(NamedTuple):
    """The use of all of a job's ranks together, over one stretch of time. Stored as a row."""

    at: float
    """When the stretch ended, in Unix time."""
    seconds: float
    attempt: int
    jobs: int
    """The most jobs that were in its process at once. The figures are those of all of them."""
    cpus_granted: float
    gpus_granted: float
    cpus: float
    memory_bytes: int
    gpu_percent: float | None = None
    gpu_memory_bytes: int | None = None


def read(storage: Storage, job: JobId) -> list[Sample]:
    """Oldest first."""
    try:
        stored = json.loads(storage.read(_name(job)) or b"")
    except ValueError:  # There is none, or a power cut has damaged it.
        return []
    if stored["format"] > FORMAT:
        raise StorageError(f"{_name(job)} was written by a newer depthsweep; upgrade this one")
    return [Sample(*row) for row in stored["samples"]]


def append(storage: Storage, job: JobId, samples: Sequence[Sample]) -> None:
    content = {"format": FORMAT, "samples": thinned([*read(storage, job), *samples])}
    storage.write(_name(job), json.dumps(content, separators=(",", ":")).encode(), durable=False)


def thinned(samples: Sequence[Sample]) -> list[Sample]:
    """At most `MAX_SAMPLES`. The shortest neighbours are merged, which keeps means and peaks."""
    kept = list(samples)
    while len(kept) > MAX_SAMPLES:
        pairs = [k for k in range(len(kept) - _NEVER_MERGED - 1) if _are_alike(*kept[k : k + 2])]
        if pairs:
            first = min(pairs, key=lambda k: kept[k].seconds + kept[k + 1].seconds)
            kept[first : first + 2] = [combined(kept[first : first + 2])]
        else:
            del kept[0]
    return kept


def combined(samples: Sequence[Sample]) -> Sample:
    """Means over time for CPUs and GPUs, and peaks for memory and for the jobs that shared them."""
    gpu_memory = [s.gpu_memory_bytes for s in samples if s.gpu_memory_bytes is not None]
    return samples[-1]._replace(
        seconds=round(sum(sample.seconds for sample in samples), 3),
        jobs=max(sample.jobs for sample in samples),
        cpus=_mean([(sample.cpus, sample.seconds) for sample in samples]) or 0.0,
        memory_bytes=max(sample.memory_bytes for sample in samples),
        gpu_percent=_mean([(sample.gpu_percent, sample.seconds) for sample in samples]),
        gpu_memory_bytes=max(gpu_memory, default=None),
    )


def has_same_grant(first: Sample, second: Sample) -> bool:
    """Whether they are of one attempt, with the same CPUs and GPUs to use."""
    grants = {(s.attempt, s.cpus_granted, s.gpus_granted) for s in (first, second)}
    return len(grants) == 1


def _are_alike(first: Sample, second: Sample) -> bool:
    follows = abs(second.at - second.seconds - first.at) < _PAUSE_SECONDS
    return follows and has_same_grant(first, second)


def _mean(weighted: Sequence[tuple[float | None, float]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None]
    total = sum(weight for _, weight in known)
    return round(sum(value * weight for value, weight in known) / total, 3) if total else None


def _name(job: JobId) -> str:
    return f"resource-use/{job.stem}.json"
