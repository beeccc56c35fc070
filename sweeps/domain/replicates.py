"""How a trial's state and results follow from its replicates."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.trainers.interface import Metrics

Values = Mapping[str, float]
ADDED_SEEDS_FAILED = "its added seeds were not trained: "
"""How the reason of a complete trial then begins."""
_FAILURES_TO_GIVE_UP = 2


def replicate_seeds(seed: int, count: int, *, fresh: bool = False) -> list[int]:
    """Replicate k's seed in every trial of a sweep. Confirmations take `fresh` ones."""
    return _seeds(f"{seed}/{'confirm' if fresh else 'search'}", count)


def winner_seeds(seed: int, count: int) -> list[int]:
    """For the second rerun of a winner that was picked by its first."""
    return _seeds(f"{seed}/winner", count)


def _seeds(series: str, count: int) -> list[int]:
    keys = (f"{series}/{k}" for k in range(count))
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
    curve_uses_first_replicate: bool,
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
    curve = counted[: 1 if curve_uses_first_replicate else None if complete else first_seeds]
    settled = (
        curve[0].epochs_done if complete else min(replicate.epochs_done for replicate in curve)
    )
    # Seeds that train side by side may have run past the epoch at which the trial was pruned.
    epoch = settled if state is State.PRUNED else curve[0].epochs_done
    if complete:
        rows: list[Values] = [replicate.metrics for replicate in counted]
    else:
        reached = takewhile(lambda replicate: replicate.epochs_done >= epoch, curve)
        rows = [r.metrics if r.epochs_done == epoch else recorded(r, epoch) for r in reached]
    if state in (State.FAILED, State.DIVERGED) and len(rows) < len(judged):
        rows = []  # The mean of the seeds that got this far would pass for the trial's.
    starts = [replicate.started_at for replicate in replicates if replicate.started_at]
    return {
        "state": state,
        "reason": reason,
        "seeds": [replicate.seed for replicate in counted],
        "metrics": join(rows),
        "epochs_done": epoch,
        "settled_epochs": settled,
        "curve_replicates": [replicate.index for replicate in curve],
        "open_jobs": len({replicate.job for replicate in replicates if not replicate.state.ended}),
        "seconds": sum(replicate.seconds for replicate in replicates),
        "started_at": min(starts, default=None),
        "ended_at": max(replicate.ended_at or 0.0 for replicate in replicates)
        if state.ended
        else None,
    }


def count_runs(replicates: Sequence[Replicate], state: State) -> dict[str, int] | None:
    """For a lost trial whose seeds ran apart. Those of one job share its fate."""
    are_apart = len({replicate.job for replicate in replicates}) == len(replicates) > 1
    if not are_apart or state not in (State.DIVERGED, State.FAILED):
        return None
    return {ending.value: len(_in(replicates, ending)) for ending in (State.COMPLETE, state)}


def _state(replicates: Sequence[Replicate], first_seeds: int) -> tuple[State, str | None]:
    # Also for an added seed: a mean over the seeds that did not diverge would flatter the trial.
    for state in (State.DIVERGED, State.PRUNED):
        if found := _in(replicates, state):
            return state, _reason(found[0], replicates)
    running = _in(replicates, State.RUNNING)
    stalled = next(
        (_reason(replicate, replicates) for replicate in running if replicate.reason), None
    )
    if all(replicate.state is State.COMPLETE for replicate in replicates[:first_seeds]):
        lost = _in(replicates, State.FAILED)
        reason = f"{ADDED_SEEDS_FAILED}{_reason(lost[0], replicates)}" if lost else stalled
        flawed = (
            _reason(replicate, replicates)
            for replicate in _in(replicates, State.COMPLETE)
            if replicate.reason
        )
        return State.COMPLETE, reason or next(flawed, None)
    for state in (State.RUNNING, State.PENDING):
        if _in(replicates, state):
            return state, stalled
    if failed := _in(replicates, State.FAILED):
        return State.FAILED, _reason(failed[0], replicates)
    return State.CANCELLED, _in(replicates, State.CANCELLED)[0].reason


def _reason(replicate: Replicate, replicates: Sequence[Replicate]) -> str | None:
    """It names the seed, unless all of the trial's seeds share this job and so its fate."""
    is_apart = any(other.job != replicate.job for other in replicates)
    if not is_apart or replicate.state is State.PRUNED:
        return replicate.reason
    seeds = [str(other.seed) for other in replicates if other.job == replicate.job]
    if f"seed {replicate.seed} " in (replicate.reason or ""):
        return replicate.reason
    return f"{replicate.reason}, with the {'seeds' if seeds[1:] else 'seed'} {', '.join(seeds)}"


def _in(replicates: Sequence[Replicate], *states: State) -> list[Replicate]:
    return [replicate for replicate in replicates if replicate.state in states]


def replicate_at(replicates: Sequence[Replicate], index: int) -> Replicate:
    """`replicates` are all of one trial's. Raises `NotFound`."""
    if index >= len(replicates):
        last = len(replicates) - 1
        own = f"it has 0 to {last}" if last else "it has only 0"
        raise NotFound(f"trial {replicates[0].trial} has no replicate {index}; {own}")
    return replicates[index]


def at_fault(replicates: Sequence[Replicate]) -> Replicate | None:
    """The first that diverged or else failed, which is the one that its trial's reason names."""
    return next(iter(_in(replicates, State.DIVERGED) or _in(replicates, State.FAILED)), None)


def not_worth_training(replicates: Sequence[Replicate]) -> tuple[list[Replicate], str]:
    """The replicates to cancel for how the others have ended, and why."""
    if _in(replicates, State.DIVERGED):
        return _in(replicates, State.PENDING, State.RUNNING), "another seed diverged"
    given_up = _in(replicates, State.PENDING) if _is_hopeless(replicates) else []
    return given_up, "the seeds before it failed"


def worth_retrying(replicates: Sequence[Replicate]) -> list[Replicate]:
    """The failed ones, unless the failure has shown itself to be the trial's own."""
    failed = _in(replicates, State.FAILED)
    has_failed_twice = any(replicate.attempt for replicate in failed)
    return [] if has_failed_twice or _is_hopeless(replicates) else failed


def _is_hopeless(replicates: Sequence[Replicate]) -> bool:
    failed = {replicate.job for replicate in _in(replicates, State.FAILED)}
    return len(failed) >= _FAILURES_TO_GIVE_UP and not _in(replicates, State.COMPLETE)
