"""A next step's cost, and the seeds that would settle whether a parameter matters."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.effect_claims import undecided
from depthsweep.sweeps.analysis.effects import Effect, Effects, effects
from depthsweep.sweeps.analysis.fairness import why_not_by_design
from depthsweep.sweeps.analysis.finding import NextStep
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.spec.model import spec_of

CHANCE = 0.85
"""That a step does what it promises. The forecast is rough, so this is above 4 in 5."""
_CHANCE_WITH_UNKNOWN_MARGIN = 0.9
_DRAWS = 1000
_MOST_GROWTH, _RUNS_ANYONE_CAN_SPARE = 6, 120
"""More seeds are advised up to so many times those there are, or up to so many more runs."""
_SEEDS_FOR_NOISE, _FEW_TRIALS = (5, 3), 8
"""After one seed, for a few trials and for more, whose noise can be pooled."""
_MOST_FORECASTS = 3
_UNITS_OF_TIME = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))


def step(
    sweep: Sweep,
    trials: Sequence[Trial],
    *,
    promise: str,
    command: str,
    change: dict[str, Any] | None,
    runs: int,
) -> NextStep:
    """`promise` ends a sentence that begins "20 more runs (about 5 min) will"."""
    seconds = _seconds(sweep, trials, runs)
    time = f" (about {_duration(seconds)})" if seconds else ""
    text = f"{runs:,} more run{'s' * (runs != 1)}{time} will {promise}."
    return NextStep(text=text, command=command, change=change, runs=runs, seconds=seconds)


def _seconds(sweep: Sweep, trials: Sequence[Trial], runs: int) -> float | None:
    """At the sweep's own ratio of wall time to training time."""
    complete = [trial.seconds / len(trial.seeds) for trial in _complete(trials)]
    training = sum(trial.seconds for trial in trials)
    if not (complete and training):
        return None
    return max(mean(complete), runs * mean(complete) * (sweep.seconds or training) / training)


def _duration(seconds: float) -> str:
    name, length = next((u for u in _UNITS_OF_TIME if seconds >= 1.5 * u[1]), _UNITS_OF_TIME[-1])
    count = seconds / length
    return f"{max(1, round(count) if count < 15 else 5 * round(count / 5))} {name}"


def more_seeds(sweep: Sweep, trials: Sequence[Trial]) -> NextStep | None:
    """For a grid whose effects are open, if that takes no more runs than is reasonable."""
    complete, seeds = _complete(scope.searched(trials)), spec_of(sweep).seeds
    if not (scope.is_grid(sweep) and complete[1:] and isinstance(seeds, int)):
        return None
    if why_not_by_design(sweep, trials):
        return None
    if seeds == 1:
        total = _SEEDS_FOR_NOISE[len(complete) > _FEW_TRIALS]
        if (total - 1) * len(complete) > _RUNS_ANYONE_CAN_SPARE:
            return None
        return _extension(sweep, trials, total, "show how much of these differences is noise")
    found = effects(sweep, trials)
    most, follows_noise = _most_seeds(seeds, len(complete)), not found.is_margin_given
    for name in undecided(found)[:_MOST_FORECASTS]:
        if needed := seeds_to_settle(found, name, seeds, most, margin_follows_noise=follows_noise):
            return _extension(sweep, trials, needed, f"probably show whether {name} matters")
    return None


def why_no_more_seeds(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """Of a grid for which `more_seeds` has no advice, although an effect is open."""
    complete, seeds = _complete(scope.searched(trials)), spec_of(sweep).seeds
    if not (scope.is_grid(sweep) and complete and isinstance(seeds, int)):
        return
    if names := undecided(effects(sweep, trials))[:_MOST_FORECASTS]:
        most = _most_seeds(seeds, len(complete))
        yield f"Even {most} seeds may leave open whether {listed(names, 'or')} matters."


def _most_seeds(seeds: int, trials: int) -> int:
    return min(MAX_SEEDS, max(_MOST_GROWTH * seeds, seeds + _RUNS_ANYONE_CAN_SPARE // trials))


def _complete(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.state is TrialState.COMPLETE and trial.seeds]


def _extension(sweep: Sweep, trials: Sequence[Trial], seeds: int, promise: str) -> NextStep:
    runs = sum(seeds - len(trial.seeds) for trial in _complete(scope.searched(trials)))
    command = f"depthsweep extend {sweep.id} --seeds {seeds}"
    return step(sweep, trials, promise=promise, command=command, change={"seeds": seeds}, runs=runs)


def seeds_to_settle(
    found: Effects, parameter: str, seeds: int, most: int, *, margin_follows_noise: bool = False
) -> int | None:
    """The total of seeds that will probably show its effect, or that it lies within the margin.

    An effect that is still undecided may be as large as it looks, or nothing. Both must work.
    A margin of one run's noise grows if the runs turn out noisier than they look.
    """
    pairs = [effect for effect in found.of(parameter) if effect.standard_error]
    comparisons, margin, total = found.comparisons(parameter), found.margin or 0.0, seeds
    needed = _CHANCE_WITH_UNKNOWN_MARGIN if margin_follows_noise else CHANCE
    while (total := total + max(1, total // 5)) <= most:
        rng = np.random.default_rng(0)
        chances = (
            _chance(pairs, seeds, total, comparisons, margin, margin_follows_noise, rng, is_none)
            for is_none in (False, True)
        )
        if all(chance >= needed for chance in chances):
            return total
    return None


def _chance(
    pairs: Sequence[Effect],
    seeds: int,
    total: int,
    comparisons: float,
    margin: float,
    margin_follows_noise: bool,
    rng: np.random.Generator,
    is_none: bool,
) -> float:
    """Draws the truth from what the runs so far allow, and then the further runs from that."""
    shown, within = np.zeros(_DRAWS, dtype=bool), np.ones(_DRAWS, dtype=bool)
    clearest = max(pairs, key=lambda effect: abs(effect.difference) / (effect.standard_error or 1))
    for effect in pairs:
        assert effect.standard_error and effect.df
        error = effect.standard_error * np.sqrt(effect.df / rng.chisquare(effect.df, _DRAWS))
        limit = margin * error / effect.standard_error if margin_follows_noise else margin
        truth = 0.0 if is_none else rng.normal(effect.difference, error)
        further = rng.normal(truth, error * math.sqrt(seeds / (total - seeds)))
        difference = (seeds * effect.difference + (total - seeds) * further) / total
        df = max(total - 1, effect.df * (total - 1) / (seeds - 1) / 2)
        error *= np.sqrt(seeds / total * rng.chisquare(df, _DRAWS) / df)
        half = sequential.critical_t(ALPHA / comparisons, df, total) * error
        shown |= (np.abs(difference) > half) & (effect is clearest)
        within &= np.abs(difference) + half <= limit
    return float((shown | within).mean())
