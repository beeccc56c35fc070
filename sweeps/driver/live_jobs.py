"""The jobs that are on workers: which must make room, and which have stalled or must be killed."""

from collections.abc import Collection, Container, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.waiting_for_jobs import waiting_for_jobs
from depthsweep.sweeps.driver.messages import Job, Signal
from depthsweep.sweeps.driver.watchdog import Watch
from depthsweep.sweeps.search.protocols import Stopper

_NEXT_REPORT_SECONDS = 1.0
"""Most jobs that are no longer wanted report within this, and then need no signal."""


@dataclass
class LiveJob:
    job: Job
    worker: Hashable
    watch: Watch
    stopper: Stopper | None
    epoch: int
    """The last that it has reported."""
    most_lanes_beside: int = 0
    """Of other jobs in its process, at any one time."""
    resumable: bool | None = None
    """Unknown until it first reports."""
    unwanted: bool = False
    """Its trial was pruned, or diverged, in another job."""
    behind: bool = False
    """Its trial is pruned as soon as it is known to have more epochs."""
    giving_way: bool = False
    """Its sweep is pausing, its worker is due to another sweep, or its node is being drained."""
    stalled: str | None = None
    preparing: str | None = None
    killed: Report | None = None
    """What to record when its worker is gone, if we are the ones who end that."""


class Orders(NamedTuple):
    signals: dict[JobId, Signal]
    kill: list[JobId]


def by_worker(jobs: Iterable[LiveJob]) -> dict[Hashable, list[LiveJob]]:
    workers: dict[Hashable, list[LiveJob]] = {}
    for live in jobs:
        workers.setdefault(live.worker, []).append(live)
    return workers


def what_holds_up(jobs: Collection[LiveJob]) -> list[str]:
    """A job that builds an environment comes before those that wait for it."""
    preparing = sorted(
        (live for live in jobs if live.preparing), key=lambda live: bool(live.resumable)
    )
    stalled = [f"trial {live.job.id.trial} has {live.stalled}" for live in jobs if live.stalled]
    return stalled + [f"trial {live.job.id.trial} {live.preparing}" for live in preparing]


def what_stopping_waits_for(sweep_id: str, jobs: Collection[LiveJob]) -> str | None:
    """For a sweep that has no slots left. A script's checkpoint is unknown until it reports."""
    to_finish = {
        live.job.id.trial
        for live in jobs
        if not (live.unwanted or live.resumable) and (live.job.is_script or live.resumable is False)
    }
    to_save = {live.job.id.trial for live in jobs} - to_finish
    return waiting_for_jobs(sweep_id, to_finish, to_save) if jobs else None


def give_orders(
    jobs: list[LiveJob],
    slots: int,
    draining: Container[Hashable],
    *,
    pausing: bool,
    at_once: bool,
) -> Orders:
    """`jobs` come oldest first. A worker that is `draining` takes up no slot.

    Only `at_once` stops a job that would lose its training. A pause also gives up a build.
    """
    workers = by_worker(jobs)
    staying = [worker for worker in workers if worker not in draining]
    staying.sort(key=lambda worker: _least_to_lose_last(workers[worker]))
    orders = Orders({}, [])
    for worker, its_jobs in workers.items():
        giving_way = worker not in staying[:slots]
        for live in its_jobs:
            live.giving_way = giving_way
            if signal := _signal(live, at_once or (pausing and bool(live.preparing))):
                orders.signals[live.job.id] = signal
        if its_jobs[0].killed:
            continue
        if ending := next(filter(None, (_why_kill(live, at_once) for live in its_jobs)), None):
            for live in its_jobs:
                # One job that hangs can hold up its whole process, so only a lone one is blamed.
                live.killed = ending if len(its_jobs) == 1 else Report(state=TrialState.PENDING)
                orders.kill.append(live.job.id)
    return orders


def _least_to_lose_last(jobs: list[LiveJob]) -> tuple[bool, bool, bool]:
    """One that has begun to give way goes on doing so. Of equals, the latest started is last."""
    return (
        all(live.unwanted for live in jobs),
        all(live.resumable is not False for live in jobs),
        any(live.giving_way for live in jobs),
    )


def _signal(live: LiveJob, halted: bool) -> Signal | None:
    live.watch.ask_to_stop(halted or live.unwanted or (live.giving_way and bool(live.resumable)))
    if halted or (live.unwanted and live.watch.asked_seconds > _NEXT_REPORT_SECONDS):
        return Signal.STOP
    if live.giving_way:
        return Signal.YIELD
    return Signal.STOP_IF_IT_GOES_ON if live.behind else None


def _why_kill(live: LiveJob, at_once: bool) -> Report | None:
    watch = live.watch
    if watch.timed_out():
        reason = live.job.timed_out
        return Report(state=TrialState.FAILED, reason=reason, seconds=watch.silent_seconds)
    # Neither a pause nor making room is worth the loss of a job that may be at work.
    must_stop = at_once or live.unwanted or live.stalled
    if must_stop and watch.ignores_stop(only_between_epochs=not (at_once or live.job.is_script)):
        return Report(state=TrialState.PENDING)
    return None
