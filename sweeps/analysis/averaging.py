"""Averages of a grid's trials over the values of some parameters."""

from collections import defaultdict
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import flatten, signature
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import Summary, mean, summarize


def fair(
    trials: Sequence[Trial], varied: Sequence[str], candidates: Sequence[str], metric: str
) -> list[str]:
    """The candidates that can be averaged over with no point gaining or losing by it."""
    found: list[str] = []
    for name in (name for name in varied if name in candidates):
        if _is_balanced(trials, varied, [*found, name], metric):
            found.append(name)
    return found


def _is_balanced(
    trials: Sequence[Trial], varied: Sequence[str], averaged: Sequence[str], metric: str
) -> bool:
    """Whether every point has all their values on the same seeds, or else no result at all."""
    kept, points = [name for name in varied if name not in averaged], defaultdict(list)
    for trial in trials:
        points[signature(flatten(trial.params), kept)].append(trial)
    mixes = defaultdict(set)
    for members in points.values():
        results = {(tuple(t.seeds), len(scope.final_values(t, metric))) for t in members}
        if len(results) > 1 and any(count for _, count in results):
            return False
        settings = [flatten(trial.params) for trial in members]
        # A parameter that applies only under some values of another is averaged where it does.
        present = tuple(name for name in averaged if any(name in one for one in settings))
        mixes[present].add(tuple(sorted(signature(one, averaged) for one in settings)))
    return all(len(own) == 1 for own in mixes.values())


def summary(trials: Sequence[Trial], metric: str) -> Summary:
    """Over their seeds. Trials that share a seed share its luck, so they count once for it."""
    if len(trials) == 1:
        return trials[0].summary(metric)
    by_seed = defaultdict(list)
    for trial in trials:
        for place, value in enumerate(trial.metrics[metric]):
            by_seed[trial.seeds[0], place].append(value)
    return summarize([mean(values) for values in by_seed.values()], trials[0].folds)
