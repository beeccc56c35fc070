"""How much each varied parameter moves a metric, pooled over the others and paired by seed."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.design import ABSENT, Contrast, Design
from depthsweep.sweeps.analysis.inference import ALPHA, Tested
from depthsweep.sweeps.analysis.moderation import TypicalNoise, look_equally_noisy, typical_noise
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.domain.amendments import changed_parameters, stopped_trials
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec import relations
from depthsweep.sweeps.spec.model import ADAPTIVE

_MOST_LEVELS = 12
_MOST_STEADY = 3
_MOST_INTERACTION_WORK = 3_000_000
"""In tests times trials, which keeps a page quick."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    parameter: str
    a: Any
    b: Any
    """Two of its values; or, where it takes many, two thirds of them, as text."""
    difference: float
    """a minus b."""
    ci95: Interval | None
    p_value: float | None
    """This and the interval are corrected for all of the sweep's effects."""
    verdict: str
    depends_on: list[str] = field(default_factory=list)
    """The parameters that change this effect by more than its average, which then misleads."""


@dataclass(frozen=True, kw_only=True)
class Effects:
    metric: str
    effects: list[Effect]
    compared_in_full: list[str] = field(default_factory=list)
    """The parameters of which every two single values were compared."""
    note: str | None = None
    """What cannot be concluded, and why."""


def effects(sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Effects:
    """Raises `BadInput` for a metric that the sweep does not have."""
    trials, grid = scope.searched(trials), scope.is_grid(sweep)
    metric = scope.choose_metric(sweep, trials, metric)
    if grid:
        trials = [trial for trial in trials if not _sets_more_than_the_grid(sweep, trial)]
    # A default that follows from another parameter is part of that one's effect.
    names = [n for n in scope.chosen(sweep, scope.differing(trials)) if scope.in_spec(sweep, n)]
    if names and (why := _why_none(sweep, trials)):
        return Effects(metric=metric, effects=[], note=why)
    if not grid:  # Points that were chosen by hand are no random sample.
        drawn = [trial for trial in trials if "first" not in trial.draw]
        unmarked = len(sweep.spec.get("try_first") or ()) - (len(trials) - len(drawn))
        trials = drawn[unmarked:]  # An earlier release left them unmarked, and ran them first.
    design = Design(trials, names, metric, grid)
    rules = [rule & {*names} for rule in relations.ruled_together(sweep.spec)]
    entangled = [] if grid else [name for name in names if _is_entangled(sweep, name, rules)]
    if not names or not design.has_result.any():
        return Effects(metric=metric, effects=[])
    if not np.abs(design.values[design.has_result]).max() < 1e100:
        return Effects(metric=metric, effects=[], note=f"{metric} is too large to compare.")
    contrasts = {
        (name, a, b): contrast
        for name, levels in design.levels.items()
        if name not in entangled
        for a, b in combinations(range(len(levels) * (len(levels) <= _MOST_LEVELS)), 2)
        if (contrast := design.contrast(name, a, b))
    }
    complete = [trial for trial, has in zip(trials, design.has_result, strict=True) if has]
    added = design.seeds > min(trial.first_seeds for trial in complete)
    judge = _Judge(design, looks_at=design.seeds * (added and grid))
    modifiers, goal = judge.interactions(contrasts), scope.direction(sweep, metric)
    typical, found = _typical_noise(contrasts) if grid else {}, []
    for (name, a, b), contrast in contrasts.items():
        p, ci95 = judge.test(contrast, len(contrasts), typical.get(name)) or (None, None)
        found.append(
            Effect(
                parameter=name,
                a=design.levels[name][a],
                b=design.levels[name][b],
                difference=contrast.difference,
                ci95=ci95,
                p_value=p,
                verdict=inference.verdict(contrast.difference, p, goal),
                depends_on=modifiers.get((name, a, b), []),
            )
        )
    pairs = Counter(effect.parameter for effect in found)
    whole = [name for name in pairs if pairs[name] == math.comb(design.values_taken[name], 2)]
    steady = [
        one
        for one, contrast in zip(found, contrasts.values(), strict=True)
        if judge.is_same_on_all_seeds(contrast)
    ]
    notes = [_of_steady(design, steady), _limits(design, trials, found, entangled)]
    note = " ".join(filter(None, notes)) or None
    return Effects(metric=metric, effects=found, compared_in_full=whole, note=note)


def _typical_noise(contrasts: dict[tuple[str, int, int], Contrast]) -> dict[str, TypicalNoise]:
    """Of each parameter apart, since one that changes a seed's weights is noisier than others."""
    neighbours = defaultdict(list)
    for (name, a, b), contrast in contrasts.items():
        if b == a + 1:
            neighbours[name].append(contrast.by_seed.tolist())
    return {
        # With more, intervals miss too often where one value is somewhat noisier than the rest.
        name: typical_noise(gaps, most_df=len(gaps[0]) - 2)
        for name, gaps in neighbours.items()
        if look_equally_noisy(gaps)  # One unstable value must not blur the others.
    }


def _sets_more_than_the_grid(sweep: Sweep, trial: Trial) -> bool:
    point = sweep.spec["try_first"][trial.draw["first"]] if "first" in trial.draw else ()
    return not all(scope.in_spec(sweep, name) for name in point)


def _is_entangled(sweep: Sweep, name: str, rules: Sequence[set[str]]) -> bool:
    """Whether a random search draws it together with another parameter."""
    group, dot, _ = name.partition(".")
    of_one_choice = dot and "values" in (sweep.spec["parameters"].get(group) or {})
    return bool(of_one_choice) or any(name in rule and len(rule) > 1 for rule in rules)


def _why_none(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    advice = "a grid or a random search without early stopping would measure them"
    if sweep.spec.get("versus"):
        return "Each value was searched apart, so the other parameters' effects are not measured."
    if sweep.spec.get("pbt"):
        return "Under pbt a result is a schedule's, so the parameters' effects are not measured."
    if (
        not scope.is_grid(sweep)
        and sweep.spec.get("method") not in ADAPTIVE
        and (changed := changed_parameters(sweep.amendments))
    ):
        return (
            f"The values of {', '.join(changed)} were changed on the way, so the trials are no "
            "one sample, and the parameters' effects are not measured."
        )
    if (method := sweep.spec.get("method")) in ADAPTIVE:
        return (
            f"The search ({method}) chose its points by their results, so it shows which trial is "
            f"best, but not the parameters' effects; {advice}."
        )
    if pruned := sum(trial.state is TrialState.PRUNED for trial in trials):
        by_request = len(stopped_trials(sweep.amendments))
        cause = "Requests to stop" if by_request >= pruned else "Early stopping"
        advice += " (early_terminate: none)" * bool(sweep.spec.get("folds"))
        return (
            f"{cause} ended {pruned} of the trials. The rest are no fair sample, so they "
            f"do not show the parameters' effects; {advice}."
        )
    return None


def _of_steady(design: Design, steady: Sequence[Effect]) -> str | None:
    """Of the effects that are the same on all seeds, each parameter's largest."""
    by_size = sorted(steady, key=lambda one: abs(one.difference))
    largest = list({one.parameter: one for one in by_size}.values())[::-1][:_MOST_STEADY]
    listed = " and ".join(
        f"{abs(one.difference):.3g} for {one.parameter} ({show(one.a)} against {show(one.b)})"
        for one in largest
    )
    if not listed:
        return None
    return f"All {design.seeds} {design.unit} give the same effect: {listed}."


def _limits(
    design: Design, trials: Sequence[Trial], found: Sequence[Effect], entangled: Sequence[str]
) -> str | None:
    notes, missing = [], []
    for name, levels in design.levels.items():
        compared = [value for one in found if one.parameter == name for value in (one.a, one.b)]
        if compared:
            missing += [f"{name}={show(level)}" for level in levels if level not in compared]
        elif len(levels) > 1 and name not in entangled:
            missing.append(name)
    if missing:
        notes.append(f"Too few trials have a result to measure the effect of {', '.join(missing)}.")
    if entangled:
        notes.append(f"{', '.join(entangled)} are not drawn apart, so their effects are mixed up.")
    ended = (trial.state.ended for trial in trials)
    if found and (
        lost := sum(e and not has for e, has in zip(ended, design.has_result, strict=True))
    ):
        notes.append(f"The effects leave out {lost} trial{'s' * (lost > 1)} with no result.")
    if found and design.seeds == 1 and not design.grid:
        notes.append("The effects hold for the one seed that was used.")
    return " ".join(notes) or None


class _Judge:
    def __init__(self, design: Design, looks_at: int) -> None:
        self._design, self._looks_at = design, looks_at
        self._rounding = 1e-12 * float(np.abs(design.values[design.has_result]).mean())

    def is_same_on_all_seeds(self, contrast: Contrast) -> bool:
        """Whether seeds that differ from each other all give one difference, other than 0."""
        spread = inference.welch(contrast.unpaired)[0]
        return contrast.noise()[0] <= self._rounding < min(spread, abs(contrast.difference))

    def test(
        self, contrast: Contrast, comparisons: int, typical: TypicalNoise | None = None
    ) -> Tested | None:
        """None with no spread to test against: one seed, or seeds that change nothing."""
        if self.is_same_on_all_seeds(contrast):
            # Error counts often coincide, so this is no certainty. Both sides have one spread.
            error, df = inference.welch(contrast.unpaired)[0], self._design.seeds - 1.0
        elif contrast.noise()[0] <= self._rounding:
            return None
        else:
            error, df = contrast.noise(typical)
        return inference.t_test(
            contrast.difference, error, df, comparisons=comparisons, looks_at=self._looks_at
        )

    def interactions(
        self, contrasts: dict[tuple[str, int, int], Contrast]
    ) -> dict[tuple[str, int, int], list[str]]:
        design = self._design
        levels = {name: len(own) for name, own in design.levels.items() if len(own) <= _MOST_LEVELS}
        work = len(contrasts) * sum(levels.values()) * max(len(design.values), 1000)
        changes = []
        for key in contrasts if work <= _MOST_INTERACTION_WORK else ():
            for other in sorted(levels.keys() - {key[0]}):
                own = design.level_of[other]
                # Where a whole side lacks the parameter, that side stands against each level.
                one_sided = any(
                    (own[design.level_of[key[0]] == s] == ABSENT).all() for s in key[1:]
                )
                masks = ((own == k) | ((own == ABSENT) & one_sided) for k in range(levels[other]))
                parts = filter(None, (design.contrast(*key, among=mask) for mask in masks))
                changes += [(key, other, one - two) for one, two in combinations(parts, 2)]
        found: dict[tuple[str, int, int], list[str]] = {}
        for key, other, change in changes:
            large = abs(change.difference) > abs(contrasts[key].difference)
            tested = large and self.test(change, len(changes))
            if tested and tested.p_value < ALPHA and other not in found.setdefault(key, []):
                found[key].append(other)
        return found
