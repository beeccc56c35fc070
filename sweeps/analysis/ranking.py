"""The trials in order, and which of them cannot be told from the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.compare import constant, differences, rounding, sign_test
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.moderation import TypicalNoise, is_testable, typical_noise
from depthsweep.sweeps.analysis.parameters import Setting, flatten, pick
from depthsweep.sweeps.analysis.validity import flaws, pinned_seed
from depthsweep.sweeps.domain import race
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.records import Sweep, Trial, has_auto_seeds
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.summary import Summary, standard_error, summarize


@dataclass(frozen=True, kw_only=True)
class Ranked:
    rank: int
    """From 1."""
    trial: int
    confirms: int | None
    params: Setting
    """Only those that vary in the sweep."""
    score: Summary
    """The sweep's goal metric."""
    test_error: Summary | None
    """Shown, never ranked on."""
    tied: bool | None
    """Whether it cannot be told from the best. True for the best.

    Null when that cannot be judged: with one seed, or when neither of the two varies by seed.
    """
    p_value: float | None
    """Against the best, corrected for every pair of ranked trials. Null after a race for seeds."""
    metrics: dict[str, Summary] = field(default_factory=dict)
    """Further goals and constraints, then a script's other metrics, the most telling first."""
    flaw: str | None = None
    """Set if it learnt nothing, or its loss exploded."""


def ranking(sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
    """The search's complete trials, best first.

    The best was picked after the fact, so any pair could have been the one tested: p-values are
    corrected (Bonferroni) for all pairs, not just for those that include the best. If all trials
    are in truth equal, the chance that any is marked as worse is then about 5%.
    """
    entrants = scope.searched(trials)
    if not _raced(sweep) or pinned_seed(trials):
        return _rank(sweep, trials, entrants)
    entrants = [_in_the_race(trial, race.exploring_seeds(sweep.spec)) for trial in entrants]
    return _as_raced(race.of_sweep(sweep.spec, trials), _rank(sweep, trials, entrants))


def _raced(sweep: Sweep) -> bool:
    return has_auto_seeds(sweep.spec) and sweep.state is SweepState.FINISHED


def _in_the_race(trial: Trial, skipped: int) -> Trial:
    """Without the seed that picked it, which flatters it and had no say in its place."""
    if not (seeds := trial.seeds[skipped:]):
        return trial
    metrics = {name: values[-len(seeds) :] for name, values in trial.metrics.items()}
    return replace(trial, seeds=seeds, metrics=metrics)


def _as_raced(found: race.Race, ranked: list[Ranked]) -> list[Ranked]:
    """Means over unequal numbers of seeds are no fair order, so the race's stands."""
    places = {number: place for place, number in enumerate(found.order)}
    ranked = sorted(ranked, key=lambda one: places.get(one.trial, len(places)))
    marks = dict.fromkeys(found.live, True) | dict.fromkeys(
        found.dropped.keys() - found.failed, False
    )
    return [
        replace(one, rank=rank, tied=marks.get(one.trial), p_value=None)
        for rank, one in enumerate(ranked, 1)
    ]


def without_confirmed(ranked: Sequence[Ranked], reruns: Sequence[Ranked]) -> list[Ranked]:
    """So that a configuration is shown once, under its rerun's number and with its result."""
    confirmed = {rerun.confirms for rerun in reruns}
    return [one for one in ranked if one.trial not in confirmed]


def other_columns(ranked: Sequence[Ranked], most: int | None = None) -> list[str]:
    """The names of the other metrics that a table of these rows has room for."""
    return list(dict.fromkeys(name for one in ranked for name in one.metrics))[:most]


def confirmation(sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
    """The same among the complete reruns of the leaders on fresh seeds."""
    broken_by = scope.objective(sweep).broken_by
    sound = {t.number for t in trials if t.state is not TrialState.DIVERGED and not broken_by(t)}
    return _rank(sweep, trials, [trial for trial in trials if trial.confirms in sound])


def _rank(sweep: Sweep, everyone: Sequence[Trial], entrants: list[Trial]) -> list[Ranked]:
    metric = scope.objective(sweep)[0]
    names = scope.differing(scope.searched(everyone))
    if any(trial.confirms is not None for trial in entrants):  # `confirm.set` may change more.
        names = scope.differing(everyone)
    order = scope.best_first(sweep, entrants)
    pairs = math.comb(len(order), 2)
    typical = typical_noise([differences(a, b, metric) for a, b in pairwise(order)])
    others = scope.other_metrics(sweep, order)
    ranked, flawed = [], flaws(sweep, everyone)
    for rank, trial in enumerate(order, 1):
        score = trial.summary(metric)
        test = trial.metrics.get(scope.TEST_ERROR)
        if rank == 1:
            p, tied = None, True if score.n > 1 else None
        else:
            best, floor = order[0].metrics[metric], rounding(score.values)
            if constant(best) and constant(score.values):
                p = 1.0 if abs(best[0] - score.values[0]) <= floor else None
            else:
                gaps = differences(trial, order[0], metric)
                added = inference.seeds_were_added([trial, order[0]])
                p = _p_value(gaps, floor, typical, looks_at=len(gaps) * added, folds=trial.folds)
                # The same gap on each of a few seeds is no sign that the two are alike.
                if p and p * pairs >= ALPHA and constant(gaps) and abs(gaps[0]) > floor:
                    p = None
            p = None if p is None else min(1.0, p * pairs)
            tied = None if p is None else p >= ALPHA
        ranked.append(
            Ranked(
                rank=rank,
                trial=trial.number,
                confirms=trial.confirms,
                params=pick(flatten(trial.params), names),
                score=score,
                test_error=summarize(test, trial.folds) if test else None,
                tied=tied,
                p_value=p,
                flaw=flawed.get(trial.number),
                metrics={
                    k: summarize(own, trial.folds) for k in others if (own := _values(trial, k))
                },
            )
        )
    if ranked[1:] and constant(ranked[0].score.values) and all(r.tied is None for r in ranked[1:]):
        ranked[0] = replace(ranked[0], tied=None)
    return ranked


def _values(trial: Trial, metric: str) -> list[float]:
    value = None if trial.metrics.get(metric) else measure(trial, metric)
    return trial.metrics.get(metric, []) if value is None else [value]


def _p_value(
    gaps: list[float], floor: float, typical: TypicalNoise, looks_at: int, folds: int | None
) -> float | None:
    """A paired t test whose variance is the pair's own, blended with the sweep's typical one."""
    if not is_testable(gaps):
        return None
    own = summarize(gaps)
    sd, df = typical.blended_with(gaps)
    if sd <= floor:
        return 1.0 if abs(own.mean) <= floor else sign_test(own.n)
    return inference.t_test(
        own.mean, standard_error(sd, own.n, folds), df, looks_at=looks_at
    ).p_value
