"""How a trial's state and results follow from its replicates."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.trainers.interface import Metrics

Values = Mapping[str, float]
_FAILURES_TO_GIVE_UP = 2


def replicate_seeds(seed: int, count: int, *, fresh: bool = False) -> list[int]:
    """Replicate k's seed in every trial of a sweep. Confirmations take `fresh` ones."""
    keys = (f"{seed}/{'confirm' if fresh else 'search'}/{k}" for k in range(count))
    return [int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) >> 1 for key in keys]


def join(rows: Sequence[Values]) -> Metrics:
    """Each name's values in the order of the seeds, so none can follow a seed that lacks one."""
    return {
        name: [row[name] for row in takewhile(lambda row: name in row, rows)]  # noqa: B023
        for name in (rows[0] if rows else ())
    }


def split(metrics: Metrics, place: int) -> dict[str, float]:
    """One replicate's share of a job's metrics."""
    return {name: values[place] for name, values in metrics.items() if place < len(values)}


def derive(
    replicates: Sequence[Replicate],
    first_seeds: int,
    first_stands_for_all: bool,
    recorded: Callable[[Replicate, int], Values],
    are_copies: bool = False,
) -> dict[str, Any]:
    """The fields of a `Trial` that its replicates decide. `recorded` looks up an earlier epoch.

    Of replicates that `are_copies`, only one counts, since their spread is not that of seeds.
    """
    judged = (are_copies and _in(replicates, State.COMPLETE)[:1]) or replicates
    state, reason = _state(judged, first_seeds)
    complete = state is State.COMPLETE
    counted = _in(judged, State.COMPLETE) if complete else judged
    curve = counted[: 1 if first_stands_for_all else None if complete else first_seeds]
    settled = curve[0].epochs_done if complete else min(one.epochs_done for one in curve)
    # Seeds that train side by side may have run past the epoch at which the trial was pruned.
    epoch = settled if state is State.PRUNED else curve[0].epochs_done
    if complete:
        rows: list[Values] = [one.metrics for one in counted]
    else:
        reached = takewhile(lambda one: one.epochs_done >= epoch, curve)
        rows = [r.metrics if r.epochs_done == epoch else recorded(r, epoch) for r in reached]
    starts = [one.started_at for one in replicates if one.started_at]
    return {
        "state": state,
        "reason": reason,
        "seeds": [one.seed for one in counted],
        "metrics": join(rows),
        "epochs_done": epoch,
        "settled_epochs": settled,
        "curve_replicates": [one.index for one in curve],
        "open_jobs": len({one.job for one in replicates if not one.state.ended}),
        "seconds": sum(one.seconds for one in replicates),
        "started_at": min(starts, default=None),
        "ended_at": max(one.ended_at or 0.0 for one in replicates) if state.ended else None,
    }


def _state(replicates: Sequence[Replicate], first_seeds: int) -> tuple[State, str | None]:
    # Also for an added seed: a mean over the seeds that did not diverge would flatter the trial.
    for state in (State.DIVERGED, State.PRUNED):
        if found := _in(replicates, state):
            return state, _reason(found[0])
    stalled = next((_reason(one) for one in _in(replicates, State.RUNNING) if one.reason), None)
    if all(one.state is State.COMPLETE for one in replicates[:first_seeds]):
        lost = _in(replicates, State.FAILED)
        reason = f"its added seeds were not trained: {lost[0].reason}" if lost else stalled
        flawed = (_reason(one) for one in _in(replicates, State.COMPLETE) if one.reason)
        return State.COMPLETE, reason or next(flawed, None)
    for state in (State.RUNNING, State.PENDING):
        if _in(replicates, state):
            return state, stalled
    if failed := _in(replicates, State.FAILED):
        return State.FAILED, _reason(failed[0])
    return State.CANCELLED, _in(replicates, State.CANCELLED)[0].reason


def _reason(replicate: Replicate) -> str | None:
    own = replicate.job and replicate.state is not State.PRUNED
    return f"{replicate.reason}, with the seed {replicate.seed}" if own else replicate.reason


def _in(replicates: Sequence[Replicate], *states: State) -> list[Replicate]:
    return [one for one in replicates if one.state in states]


def not_worth_training(replicates: Sequence[Replicate]) -> tuple[list[Replicate], str]:
    """The replicates to cancel for how the others have ended, and why."""
    if _in(replicates, State.DIVERGED):
        return _in(replicates, State.PENDING, State.RUNNING), "another seed diverged"
    failed = {one.job for one in _in(replicates, State.FAILED)}
    hopeless = len(failed) >= _FAILURES_TO_GIVE_UP and not _in(replicates, State.COMPLETE)
    return _in(replicates, State.PENDING) if hopeless else [], "the seeds before it failed"
