"""Has a finished job's files stored by the machine that holds them, wherever the job resumes."""

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.driver.job_files import Stored, store_from_this_machine
from depthsweep.sweeps.driver.messages import Job


def store_from_any_node(job: Job) -> Stored | None:
    """None if no node of the cluster has them. A node is known by its machine's name."""
    assert job.unstored
    if stored := store_from_this_machine(job):
        return stored
    for node in ray.nodes():
        may_have_them = node["Alive"] and node["NodeManagerHostname"] == job.unstored["node"]
        if may_have_them and (stored := _store_from(node["NodeID"], job)):
            return stored
    return None


def _store_from(node_id: str, job: Job) -> Stored | None:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(num_cpus=0, scheduling_strategy=there)(store_from_this_machine)
    try:
        stored: Stored | None = ray.get(task.remote(job))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else "its node did not answer"
        raise StorageError(f"cannot store the files of trial {job.id.trial}: {cause}") from None
    return stored
