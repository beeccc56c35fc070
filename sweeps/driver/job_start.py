"""Before a job trains: whether this node may run it, and what its trainer is told of it."""

from dataclasses import replace

from depthsweep.sweeps.driver.messages import MARKER, Job, versions
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Context


class WrongNode(Exception):
    """This node cannot train the sweep as the others do."""


def check_node(job: Job, storage: Storage) -> None:
    for name in ("depthsweep", "torch"):
        here, there = versions()[name], job.versions[name]
        if here.partition("+")[0] != there.partition("+")[0]:  # CPU and CUDA builds may mix
            raise WrongNode(f"it runs {name} {here}, but the service runs {there}")
    if storage.read(MARKER) is None:
        raise WrongNode(
            "it cannot see the sweep's files; DEPTHSWEEP_STORAGE must be a folder that all "
            "nodes mount at the same path, or an s3:// address"
        )


def context_of(job: Job) -> Context:
    """The part that is the same on every worker."""
    return Context(
        seeds=job.seeds,
        trial=job.id.trial,
        first_replicate=job.id.first_replicate,
        several_seeds=job.several_seeds,
        validation=job.validation,
        fold=job.fold,
        running_statistics=job.running_statistics,
        goes_on=job.pause_at is not None,
        generation_end=job.generation_end,
        metric=job.objective.metric if job.objective else None,
        reading=replace(
            job.reading,
            needed=(*(job.objective.needs[1:] if job.objective else ()), *job.reading.needed),
        ),
        best=job.best,
        threads=max(1, int(job.resources.cpus)),
        gpus=job.resources.gpus,
        may_claim_whole_gpu=job.may_have_gpu,
    )
