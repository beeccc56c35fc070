"""When a job stops its trials ahead of its time limit, and whether it then runs again."""

from enum import Enum, auto

from depthsweep.service.slurm.commands import JobStatus

RUNS_WITHOUT_PROGRESS = 2
"""One may have met a slow start or a bad node. Two in a row would go on for ever."""


class Next(Enum):
    REQUEUE = auto()
    GIVE_UP = auto()
    LEAVE_TO_SLURM = auto()
    """It was cancelled, or Slurm has requeued it already."""


def notice_seconds(limit: float) -> tuple[float, float]:
    """How long before the time limit trials are asked to save, and how long before they stop."""
    return min(120.0, limit / 3), min(40.0, limit / 5)


def after_run(job: JobStatus, restarts: int, idle_runs: int) -> Next:
    """For a sweep with work left. `idle_runs` counts the latest runs that saved no progress."""
    if job.restarts != restarts:
        return Next.LEAVE_TO_SLURM
    if job.is_preempted:
        return Next.REQUEUE
    if job.state != "RUNNING" and job.seconds_left > 0:
        return Next.LEAVE_TO_SLURM
    return Next.REQUEUE if idle_runs < RUNS_WITHOUT_PROGRESS else Next.GIVE_UP
