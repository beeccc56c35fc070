"""A sweep's budget and its ending, as functions of its records."""

import hashlib
from statistics import fmean

from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.spec.model import Spec

FAILURES_TO_GIVE_UP = 5


def replicate_seeds(seed: int, count: int, *, fresh: bool = False) -> list[int]:
    """Replicate k's seed in every trial of a sweep. Confirmations take `fresh` ones."""
    keys = (f"{seed}/{'confirm' if fresh else 'search'}/{k}" for k in range(count))
    return [int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) >> 1 for key in keys]


def demand(sweep: Sweep) -> float:
    """How many trials the sweep could run at once."""
    unfinished = sweep.counts[TrialState.PENDING] + sweep.counts[TrialState.RUNNING]
    to_come = float("inf") if sweep.planned is None else max(0, sweep.planned - sweep.searched)
    # At least one, since it takes a driver to find that a sweep is over.
    wanted = max(1, unfinished + (0 if sweep.closed else to_come))
    limit: float = sweep.spec.get("max_concurrent") or wanted
    return min(wanted, limit)


def why_closed(spec: Spec, leader: Trial | None, seconds: float) -> str | None:
    """Why the search may start no new trial, though it has points left. Running ones finish."""
    if spec.time_budget is not None and seconds >= spec.time_budget:
        return f"the time budget of {spec.time_budget:g} s is spent"
    metric = spec.metric
    if leader is not None and metric.target is not None:
        value = fmean(leader.metrics[metric.name])
        if value >= metric.target if metric.goal == "maximize" else value <= metric.target:
            return f"trial {leader.number} reached the target: {metric.name} {value:.4g}"
    return None


def only_failures(sweep: Sweep) -> int:
    """How many trials have failed, if no trial has ended in any other way; else 0."""
    others = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.DIVERGED)
    return 0 if any(sweep.counts[state] for state in others) else sweep.counts[TrialState.FAILED]


def ending(
    sweep: Sweep, failure: Trial | None, closed: str | None
) -> tuple[SweepState, str | None]:
    """The end state and reason of a sweep with nothing more to run. `failure` is its first."""
    if failure is not None and (count := only_failures(sweep)):
        which = "its only trial" if count == 1 else f"its first {count} trials"
        return SweepState.FAILED, f"{which} failed; trial {failure.number}: {failure.reason}"
    if sweep.counts[TrialState.DIVERGED] == sum(sweep.counts.values()) > 0:
        return SweepState.FINISHED, "every trial diverged"
    return SweepState.FINISHED, closed
