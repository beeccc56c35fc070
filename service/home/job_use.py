"""Reads what a replicate's job has used of its CPUs, memory and GPUs, and says so in a line."""

from collections.abc import Sequence

from depthsweep.service.presentation.resource_use import ResourceSample, ResourceUse
from depthsweep.sweeps.domain.hardware import count_of
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.storage import resource_use
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.resource_use import Sample

_RECENT_SECONDS = 60


def use_of(storage: Storage, replicate: Replicate, replicates: Sequence[Replicate]) -> ResourceUse:
    """`replicates` are all of its trial's."""
    samples = resource_use.read(storage, JobId(replicate.trial, replicate.job))
    return ResourceUse(
        replicates=[other.index for other in replicates if other.job == replicate.job],
        summary=_summary(samples, replicate),
        samples=[ResourceSample(**sample._asdict()) for sample in samples],
    )


def _summary(samples: Sequence[Sample], replicate: Replicate) -> str | None:
    """While it runs, of the last minute, since a long past would hide that it has stalled."""
    if not samples or (newest := samples[-1]).attempt != replicate.attempt:
        return None
    samples = [sample for sample in samples if resource_use.has_same_grant(sample, newest)]
    if is_running := replicate.state is TrialState.RUNNING:
        samples = [sample for sample in samples if newest.at - sample.at < _RECENT_SECONDS]
    use = resource_use.combined(samples)
    granted = count_of(use.cpus_granted, "CPU")
    digits = 2 if use.cpus < 0.095 else 1
    cpus = f"{use.cpus:.{digits}f} of {'their' if use.jobs > 1 else 'its'} {granted}"
    if is_running:
        figures = f"{cpus} and {_size(newest.memory_bytes)} of memory"
    else:
        figures = f"{cpus} on average, and at most {_size(use.memory_bytes)} of memory"
    if use.jobs == 1:
        opening = "It uses" if is_running else "It used"
    elif is_running:
        opening = f"Up to {use.jobs} jobs share its process, and together use"
    else:
        opening = f"Up to {use.jobs} jobs shared its process, and together used"
    return f"{opening} {figures}.{_of_the_gpus(use, is_running)}"


def _of_the_gpus(use: Sample, is_running: bool) -> str:
    if not use.gpus_granted:
        return ""
    if use.gpu_percent is None or use.gpu_memory_bytes is None:
        return " The use of its GPU could not be read."
    verb = "is" if is_running else "was"
    if use.gpus_granted > 1:
        subject = f"Its {use.gpus_granted:g} GPUs {'are' if is_running else 'were'}"
    elif use.gpus_granted < 1 or use.jobs > 1:
        subject = f"The shared GPU, with all the jobs on it, {verb}"
    else:
        subject = f"Its GPU {verb}"
    return (
        f" {subject} {use.gpu_percent:.0f}% busy, with up to {_size(use.gpu_memory_bytes)} in use."
    )


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
