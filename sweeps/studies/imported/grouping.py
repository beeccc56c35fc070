"""From runs to trials: which of them are replicates of one configuration, and which only copies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.replicates import derive
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.imported.runs import SOURCE_RUNS, SOURCE_SEEDS, ExistingRuns, Run

_DECIDING_FIRST = ("diverged", "complete", "pruned", "failed", "cancelled")
"""A trial is in the first of these states that any of its runs is in."""
_REASONS = {
    "diverged": "its result is not finite",
    "pruned": "its search stopped it early",
    "failed": "it crashed, or recorded no result",
    "cancelled": "it had not ended when it was imported",
}
_SEEDS_STORED = range(2**31)


@dataclass
class Grouped:
    trials: list[Trial] = field(default_factory=list)
    replicates: list[Replicate] = field(default_factory=list)
    states: Counter[str] = field(default_factory=Counter)
    copies: int = 0
    repeats: int = 0


def group(given: ExistingRuns, now: float) -> Grouped:
    """A seed that is unknown, or that the ledger cannot hold, gets a negative number.

    Runs with unknown seeds each get another, so that no analysis pairs them.
    """
    configurations = defaultdict(list)
    for run in given.runs:
        if run.state == "complete" and given.metric not in run.metrics:
            run.state = "failed"
        configurations[identity(run.params)].append(run)
    grouped, stand_ins = Grouped(copies=given.copies), count(-1, -1)
    is_coarse = _tie_by_chance(list(configurations.values()))
    numbers = {
        seed: seed if isinstance(seed, int) and seed in _SEEDS_STORED else next(stand_ins)
        for seed in dict.fromkeys(run.seed for run in given.runs if run.seed is not None)
    }
    for number, repeated in enumerate(configurations.values()):
        runs = list(_independent(repeated, is_coarse, grouped))
        runs.sort(key=lambda run: _DECIDING_FIRST.index(run.state))
        replicates = [
            Replicate(
                trial=number,
                index=index,
                job=index,
                seed=next(stand_ins) if run.seed is None else numbers[run.seed],
                state=TrialState(run.state),
                reason=_REASONS.get(run.state),
                metrics=run.metrics if run.state in ("complete", "pruned") else {},
                seconds=run.seconds,
                started_at=now,
                ended_at=now,
            )
            for index, run in enumerate(runs)
        ]
        grouped.trials.append(_trial(runs, replicates, given.folds))
        grouped.replicates += replicates
    return grouped


def _result(run: Run) -> int:
    return hash(frozenset(run.metrics.items()))


def _tie_by_chance(configurations: Sequence[Sequence[Run]]) -> bool:
    """Whether the metrics are so coarse that even different configurations have equal results."""
    results = [
        result
        for runs in configurations
        for result in {_result(run) for run in runs if run.state == "complete"}
    ]
    return len(set(results)) < len(results)


def _independent(runs: Sequence[Run], is_coarse: bool, tally: Grouped) -> Iterator[Run]:
    """Of one configuration's runs, one for each seed, and each that has none and is no copy."""
    by_seed = defaultdict(list)
    for run in runs:
        by_seed[run.seed].append(run)
    for seed, alike in by_seed.items():
        complete = [run for run in alike if run.state == "complete"]
        others = [run for run in alike if run.state != "complete"]
        different = list({_result(run): run for run in complete}.values())
        if seed is None and is_coarse and len(different) > 1:
            different = complete
        tally.copies += len(complete) - len(different)
        tally.states.update(run.state for run in others)
        if seed is not None and different:  # The others were tried again.
            tally.repeats += len(different) - 1
            different, others = [_averaged(different)], []
        elif seed is not None:
            others = [min(others, key=lambda run: _DECIDING_FIRST.index(run.state))]
        tally.states["complete"] += len(different)
        yield from (*different, *others)


def _averaged(runs: list[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    names = [name for name in runs[0].metrics if all(name in run.metrics for run in runs)]
    return replace(runs[0], metrics={n: mean([run.metrics[n] for run in runs]) for n in names})


def _trial(runs: Sequence[Run], replicates: Sequence[Replicate], folds: int | None) -> Trial:
    """A run that crashed costs its trial one replicate, and not its place in the ranking."""
    judged = [one for one in replicates if one.state is replicates[0].state]
    derived = derive(judged, len(judged), False, lambda replicate, epoch: {})
    if judged[0].state is TrialState.COMPLETE and (lost := len(replicates) - len(judged)):
        derived["reason"] = f"{lost} of its {len(replicates)} runs gave no result"
    else:
        derived["reason"] = judged[0].reason
    details: dict[str, Any] = {}
    if any(run.name for run in runs):
        details[SOURCE_RUNS] = [run.name for run in runs]
    if any(run.seed not in (None, one.seed) for run, one in zip(runs, replicates, strict=True)):
        details[SOURCE_SEEDS] = [run.seed for run in runs]
    return Trial(
        number=replicates[0].trial,
        params=runs[0].params,
        draw={"folds": folds} if folds else {},
        first_seeds=len(judged),
        details=details,
        **derived,
    )
