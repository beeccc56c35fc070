"""The jobs that are on workers: which must make room, and which have stalled or must be killed."""

from dataclasses import dataclass
from typing import NamedTuple

from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.messages import Job, Signal
from depthsweep.sweeps.driver.watchdog import Watch

_NEXT_REPORT_SECONDS = 1.0
"""Most jobs that are no longer wanted report within this, and then need no signal."""


@dataclass
class LiveJob:
    job: Job
    watch: Watch
    judged: bool
    """Whether early stopping applies to it."""
    resumable: bool | None = None
    """Unknown until it first reports."""
    unwanted: bool = False
    """Its trial was pruned, or diverged, in another job."""
    stalled: str | None = None
    killed: Report | None = None
    """What to record when its worker is gone, if we are the ones who end that."""


class Orders(NamedTuple):
    signals: dict[JobId, Signal]
    kill: list[JobId]


def give_orders(jobs: list[LiveJob], slots: int, *, halted: bool, is_script: bool) -> Orders:
    """`jobs` come oldest first."""
    # Least to lose first: those that can resume, and of those the latest started.
    order = sorted(jobs, key=lambda live: (live.unwanted, live.resumable is not False))[::-1]
    orders = Orders({}, [])
    for place, live in enumerate(order):
        watch, in_excess = live.watch, place < len(order) - slots
        watch.ask_to_stop(halted or live.unwanted or (in_excess and bool(live.resumable)))
        if halted or (live.unwanted and watch.asked_seconds > _NEXT_REPORT_SECONDS):
            orders.signals[live.job.id] = Signal.STOP
        elif in_excess:
            orders.signals[live.job.id] = Signal.YIELD
        if live.killed:
            continue
        silent = watch.silent_seconds
        # Making room is never worth the loss of a job that may be at work.
        must_stop = halted or live.unwanted or live.stalled
        if watch.timed_out():
            live.killed = Report(state=TrialState.FAILED, reason=live.job.timed_out, seconds=silent)
        elif must_stop and watch.ignores_stop(only_between_epochs=not is_script):
            live.killed = Report(state=TrialState.PENDING)
        if live.killed:
            orders.kill.append(live.job.id)
    return orders
