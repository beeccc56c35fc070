"""Which of a sweep's jobs share a worker, and so a GPU process."""

import math
from collections.abc import Sequence

from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.live_jobs import LiveJob
from depthsweep.sweeps.driver.policy import demand
from depthsweep.sweeps.spec.model import ADAPTIVE, Spec, spec_of
from depthsweep.trainers.packing import LANES_PER_GPU

_ROUNDS_OF_A_SEARCH = 4
"""A search that learns from results keeps at most one part in so many of its trials in flight."""


def may_pack(spec: Spec) -> bool:
    """A stated share of a GPU is each job's own."""
    try:
        return spec.resources.gpus == "auto" and spec.make_trainer().packs_trials
    except LookupError:
        return False


def most_jobs(sweep: Sweep) -> float:
    """How many jobs a packed sweep may run at once."""
    wanted = demand(sweep, on_gpu=True)
    if spec_of(sweep).search_method in ADAPTIVE and sweep.planned and not sweep.closed:
        return min(wanted, max(_ROUNDS_OF_A_SEARCH, sweep.planned // _ROUNDS_OF_A_SEARCH))
    return wanted


def gpus_to_fill(sweep: Sweep) -> float:
    lanes = most_jobs(sweep) * min(spec_of(sweep).first_seeds, LANES_PER_GPU)
    return lanes if math.isinf(lanes) else math.ceil(lanes / LANES_PER_GPU)


class Packing:
    """When a shared process dies, any of its jobs may be the cause. Each is then a suspect, and
    trains alone until it is past the epoch that it had reached.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._lanes = LANES_PER_GPU if enabled else 1
        self._short_of_memory: set[JobId] = set()
        self.suspects: dict[JobId, int] = {}
        """The last epoch that each has reported."""

    def shares(self, job: JobId) -> bool:
        return self._lanes > 1 and job not in self.suspects

    def has_room(self, jobs: Sequence[LiveJob], sweep: Sweep, running: int) -> bool:
        """Whether a worker with these `jobs` takes another. None takes more than an even share."""
        most = most_jobs(sweep)
        return (
            all(live.job.packed and not live.giving_way for live in jobs)
            and _lanes(jobs) < self._lanes
            and running < most
            and len(jobs) < most / sweep.slots
        )

    def note_company(self, jobs: Sequence[LiveJob]) -> None:
        """Call this with a worker's jobs when it has taken another."""
        for live in jobs:
            live.most_lanes_beside = max(live.most_lanes_beside, _lanes(jobs) - _lanes([live]))

    def hear(self, live: LiveJob, report: Report) -> None:
        job = live.job.id
        if report.state.ended or (report.epoch or 0) > self.suspects.get(job, math.inf):
            self.suspects.pop(job, None)
        if report.needs_more_memory and live.job.packed:
            self._make_room(live)
        elif report.state is TrialState.FAILED and job in self._short_of_memory:
            self._lanes = LANES_PER_GPU  # It was too large by itself.

    def suspect(self, live: LiveJob, *, out_of_memory: bool) -> None:
        self.suspects[live.job.id] = live.epoch
        if out_of_memory:
            self._make_room(live)

    def _make_room(self, live: LiveJob) -> None:
        self._short_of_memory.add(live.job.id)
        beside = live.most_lanes_beside
        self._lanes = min(self._lanes, (beside + _lanes([live])) // 2 if beside else 1)


def _lanes(jobs: Sequence[LiveJob]) -> int:
    return sum(len(live.job.seeds) for live in jobs)
