"""How much each varied parameter moves a metric, pooled over the others and paired by seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np

from depthsweep.sweeps.analysis import fairness, inference, interactions, moderation, scope
from depthsweep.sweeps.analysis.design import ABSENT, Design, Mask
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.noise import Contrasts, Noise
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.model import spec_of

_MOST_LEVELS = 12
_SHARE_OF_INTERACTIONS = 0.3
"""Of the 5% of false claims. They also inherit the share of each parameter that has an effect."""
_MOST_BORROWED_DF = 1.5
"""With more, intervals miss too often where one value is somewhat noisier than the rest."""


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
    basis: Literal["design", "model"] = "design"
    """Whether trials that differ only in this were compared, or a model of a search predicts it."""
    depends_on: list[str] = field(default_factory=list)
    """The parameters that change this one's effect, so that its average is not the whole story."""
    among: dict[str, Any] = field(default_factory=dict)
    """The value of another parameter at which it was measured. Empty for an average over all."""
    standard_error: float | None = None
    df: float | None = None

    @property
    def is_real(self) -> bool:
        return self.p_value is not None and self.p_value < ALPHA and self.ci95 is not None


@dataclass(frozen=True)
class InteractionMarks:
    """What the finding and the tables say of one parameter's interactions."""

    depends_on: Sequence[str] = ()
    """The parameters at whose levels its effect is given, since they are shown to change it."""
    may_depend_on: Sequence[str] = ()
    """Those at whose levels it is given, though the evidence is too weak for a claim."""
    averaged_over: Sequence[str] = ()
    """Those that it interacts with, where that is told as their effect at each of its levels."""


@dataclass(frozen=True, kw_only=True)
class Effects:
    metric: str
    effects: list[Effect]
    trends: list[Effect] = field(default_factory=list)
    """For ordered values, the highest minus the lowest on a straight line through all of them."""
    by_level: list[Effect] = field(default_factory=list)
    """Where an effect depends on another parameter, or may, its size at each of their levels."""
    margin: float | None = None
    """The least difference that matters: the spec's, or else one run's standard deviation."""
    is_margin_given: bool = False
    negligible: list[str] = field(default_factory=list)
    """The parameters with no effect or interaction to show, and none possible beyond the margin."""
    without_influence: list[str] = field(default_factory=list)
    """Those of them that changed no run's result at all, though the seeds did."""
    compared_in_full: list[str] = field(default_factory=list)
    """The parameters of which every two single values were compared."""
    beside_lost_trials: list[str] = field(default_factory=list)
    """The parameters whose values differ in how many of their trials gave no result."""
    lost_trials: int = 0
    """Those that ended with no result."""
    note: str | None = None
    """What cannot be concluded, and why."""

    def of(self, parameter: str) -> list[Effect]:
        return [effect for effect in self.effects if effect.parameter == parameter]

    def trend(self, parameter: str) -> Effect | None:
        return next((trend for trend in self.trends if trend.parameter == parameter), None)

    def interaction_marks(self, parameter: str) -> InteractionMarks:
        shown = dict.fromkeys(name for effect in self.of(parameter) for name in effect.depends_on)
        by_level = (effect for effect in self.by_level if effect.parameter == parameter)
        given_at = dict.fromkeys(name for effect in by_level for name in effect.among)
        return InteractionMarks(
            depends_on=[name for name in given_at if name in shown],
            may_depend_on=[name for name in given_at if name not in shown],
            averaged_over=[name for name in shown if name not in given_at],
        )

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(effect.parameter for effect in self.effects))

    def matters(self, parameter: str) -> bool:
        trend = self.trend(parameter)
        has_effect = any(effect.is_real or effect.depends_on for effect in self.of(parameter))
        return has_effect or bool(trend and trend.is_real)

    def comparisons(self, parameter: str) -> float:
        """What the p-values of its pairs are multiplied by."""
        has_trend = self.trend(parameter) is not None
        return _comparisons(len(self.parameters), len(self.of(parameter)), has_trend)[0]


def _comparisons(parameters: int, pairs: int, has_trend: bool) -> tuple[float, float]:
    """Each parameter has an equal share of the 5%, however many values the others have."""
    own = parameters / (1 - _SHARE_OF_INTERACTIONS) if parameters > 1 else 1.0
    return (2 * own * pairs, 2 * own) if has_trend else (own * pairs, math.inf)


def effects(sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Effects:
    """Raises `BadInput` for a metric that the sweep does not have."""
    metric = scope.choose_metric(sweep, scope.searched(trials), metric)
    sample, names = fairness.fair_sample(sweep, trials)
    if names and (why := fairness.why_not_by_design(sweep, trials)):
        return Effects(metric=metric, effects=[], note=why)
    design = Design(sample, names, metric, scope.is_grid(sweep))
    if not names or not design.has_result.any():
        return Effects(metric=metric, effects=[])
    if not np.nanmax(np.abs(design.values)) < 1e100:
        return Effects(metric=metric, effects=[], note=f"{metric} is too large to compare.")
    entangled = fairness.entangled(sweep, names)
    complete = [trial for trial, has in zip(sample, design.has_result, strict=True) if has]
    looks_at = design.seeds * (
        design.grid and inference.was_tested_before(complete, sweep.amendments)
    )
    tests = _Tests(design, scope.direction(sweep, metric), looks_at)
    found = tests.main_effects(metric, [name for name in names if name not in entangled])
    found = tests.with_interactions(found)
    lost = np.array([trial.state.ended for trial in sample]) & ~design.has_result
    uneven = [name for name in found.parameters if _differ_in_losses(design, name, lost)]
    given = given_margin(sweep, metric)
    margin = given or design.run_noise or None
    doubtful = {*uneven, *(name for one in found.by_level for name in (one.parameter, *one.among))}
    quiet = [name for name in found.parameters if name not in doubtful and not found.matters(name)]
    idle = [name for name in quiet if design.run_noise and tests.changes_nothing(name)]
    return replace(
        found,
        margin=margin,
        is_margin_given=given is not None,
        negligible=[name for name in quiet if name in idle or _is_within(found.of(name), margin)],
        without_influence=idle,
        beside_lost_trials=uneven,
        lost_trials=int(lost.sum()),
        note=_limits(design, found, entangled),
    )


def given_margin(sweep: Sweep, metric: str) -> float | None:
    """The spec's, which is in the units of the goal and of the held-out metric."""
    is_meant = metric in (scope.objective(sweep).metric, scope.held_out_metric(sweep))
    return spec_of(sweep).margin if is_meant else None


def _is_within(effects: Sequence[Effect], margin: float | None) -> bool:
    return all(one.ci95 and margin and max(map(abs, one.ci95)) <= margin for one in effects)


def _differ_in_losses(design: Design, name: str, lost: Mask) -> bool:
    levels = range(len(design.levels[name]))
    return len({round(float(lost[design.at(name, k)].mean()), 9) for k in levels}) > 1


def _limits(design: Design, found: Effects, entangled: Sequence[str]) -> str | None:
    notes, missing = [], []
    for name, levels in design.levels.items():
        if compared := [value for one in found.of(name) for value in (one.a, one.b)]:
            missing += [f"{name}={show(level)}" for level in levels if level not in compared]
        elif len(levels) > 1 and name not in entangled:
            missing.append(name)
    if missing:
        notes.append(f"Too few trials have a result to measure the effect of {', '.join(missing)}.")
    if entangled:
        notes.append(f"{', '.join(entangled)} are not drawn apart, so their effects are mixed up.")
    if found.effects and design.seeds == 1 and not design.grid:
        notes.append("The effects hold for the one seed that was used.")
    return " ".join(notes) or None


class _Tests:
    def __init__(self, design: Design, goal: str | None, looks_at: int) -> None:
        self._design, self._goal, self._looks_at = design, goal, looks_at
        self._rounding = 1e-12 * float(np.nanmean(np.abs(design.values)))
        self._known_pairs: dict[str, dict[tuple[int, int], Contrasts]] = {}

    def main_effects(self, metric: str, names: Sequence[str]) -> Effects:
        design = self._design
        pairs = {name: own for name in names if (own := self._pairs(name))}
        found = Effects(metric=metric, effects=[])
        for name, own in pairs.items():
            slope = self._slope(name, sorted({level for pair in own for level in pair}))
            of_pairs, of_trend = _comparisons(len(pairs), len(own), slope is not None)
            typical = self._typical([one for (a, b), one in own.items() if b == a + 1])
            for (a, b), contrast in own.items():
                found.effects.append(self._effect(name, a, b, contrast, of_pairs, typical))
            if slope:
                highest, lowest, contrast, scale = slope
                typical = Noise(typical.error * scale, typical.df)
                found.trends.append(
                    self._effect(name, highest, lowest, contrast, of_trend, typical)
                )
            if name not in design.in_ranges and len(own) == math.comb(len(design.levels[name]), 2):
                found.compared_in_full.append(name)
        return found

    def _pairs(self, name: str) -> dict[tuple[int, int], Contrasts]:
        if name not in self._known_pairs:
            count = len(self._design.levels[name])
            pairs = combinations(range(count), 2) if count <= _MOST_LEVELS else ()
            found = {pair: self._design.difference(name, *pair) for pair in pairs}
            self._known_pairs[name] = {pair: one for pair, one in found.items() if one}
        return self._known_pairs[name]

    def changes_nothing(self, name: str) -> bool:
        pairs = self._pairs(name).values()
        is_whole = len(pairs) == math.comb(len(self._design.levels[name]), 2)
        sizes = (max(abs(contrast.difference), contrast.noise.error) for contrast in pairs)
        return is_whole and name not in self._design.in_ranges and max(sizes) <= self._rounding

    def _slope(self, name: str, levels: list[int]) -> tuple[int, int, Contrasts, float] | None:
        """Its ends, its contrast, and how many times a pair's its standard error should be."""
        if name not in self._design.ordered or len(levels) < 3:
            return None
        places = np.array(levels) - np.mean(levels)
        weights = places * np.ptp(places) / np.square(places).sum()
        sides = [self._design.at(name, level) for level in levels]
        if not (found := self._design.contrasts([name], sides, weights[None])):
            return None
        return levels[-1], levels[0], found, math.sqrt(np.square(weights).sum() / 2)

    def _typical(self, alike: Sequence[Contrasts]) -> Noise:
        errors, df = np.array([contrast.noise for contrast in alike]).reshape(-1, 2).T
        # One unstable value must not blur the others.
        if not self._design.grid or not df.all() or not moderation.look_equally_noisy(errors, df):
            return moderation.NONE
        return moderation.typical_noise(errors, df, min(_MOST_BORROWED_DF, df.min()))

    def _effect(
        self,
        name: str,
        a: int,
        b: int,
        contrast: Contrasts,
        comparisons: float,
        typical: Noise,
        among: Mask | bool = True,
    ) -> Effect:
        difference = contrast.difference if abs(contrast.difference) > self._rounding else 0.0
        noise, tested = contrast.noise, None
        if noise.error > self._rounding:
            error, df = moderation.blended(np.array([noise.error]), np.array([noise.df]), typical)
            noise = Noise(float(error[0]), float(df[0]))
        elif unpaired := self._design.difference(name, a, b, among, paired=False):
            # Error counts often coincide, so the same difference on every seed is no certainty.
            noise = Noise(unpaired.noise.error, self._design.seeds - 1.0)
        if noise.error > self._rounding:
            tested = inference.t_test(
                difference, *noise, comparisons=comparisons, looks_at=self._looks_at
            )
        p, levels = tested and tested.p_value, self._design.levels[name]
        return Effect(
            parameter=name,
            a=levels[a],
            b=levels[b],
            difference=difference,
            ci95=tested and tested.ci95,
            p_value=p,
            verdict=inference.verdict(difference, p, self._goal),
            standard_error=tested and noise.error,
            df=tested and noise.df,
        )

    def with_interactions(self, found: Effects) -> Effects:
        design, names = self._design, found.parameters
        real = [name for name in names if found.matters(name)]
        inherited = (1 - _SHARE_OF_INTERACTIONS) * len(real) / max(1, len(names))
        level = ALPHA * (_SHARE_OF_INTERACTIONS + inherited)
        tested = interactions.tested_pairs(
            design, names, looks_at=self._looks_at, rounding=self._rounding
        )
        tested = {self._simpler_first(*pair): p for pair, p in tested.items()}
        crossed = [pair for pair, p in tested.items() if p < level]
        # These are too weak to claim, but would make "no effect is shown" misleading.
        hinted = [pair for pair, p in tested.items() if level <= p < ALPHA and pair[0] not in real]
        # Against a side that lacks a parameter, that one's own effect changes the difference.
        nested = [(name, other) for name in names for other in real if self._decides(name, other)]
        depends = [*nested, *crossed, *(pair[::-1] for pair in crossed)]
        return replace(
            found,
            effects=[
                replace(one, depends_on=[b for a, b in depends if a == one.parameter])
                for one in found.effects
            ],
            by_level=[one for pair in nested + crossed + hinted for one in self._by_level(*pair)],
        )

    def _simpler_first(self, first: str, second: str) -> tuple[str, str]:
        """An interaction is told as the first one's effect at each level of the second."""
        design = self._design
        a, b = sorted((first, second), key=lambda n: (len(design.levels[n]), n in design.ordered))
        return a, b

    def _decides(self, name: str, other: str) -> bool:
        """Whether some values of the first always have the other parameter, and the rest never."""
        design = self._design
        lacks = [
            design.at(other, ABSENT)[design.at(name, level)]
            for level in range(len(design.levels[name]))
        ]
        return {float(own.mean()) for own in lacks} == {0.0, 1.0}

    def _by_level(self, name: str, other: str) -> list[Effect]:
        """Of the two values whose difference changes most with the other parameter."""
        design = self._design
        masks = [
            design.at(other, level) | (design.at(other, ABSENT) & self._decides(name, other))
            for level in range(len(design.levels[other]))
        ]
        at_levels = {
            pair: {
                k: c for k, mask in enumerate(masks) if (c := design.difference(name, *pair, mask))
            }
            for pair in self._pairs(name)
        }
        pair = max(
            at_levels, key=lambda p: np.ptp([c.difference for c in at_levels[p].values()] or 0)
        )
        own = at_levels[pair]
        typical, comparisons = self._typical(list(own.values())), len(own) * len(at_levels)
        return [
            replace(
                self._effect(name, *pair, contrast, comparisons, typical, masks[k]),
                among={other: design.levels[other][k]},
            )
            for k, contrast in own.items()
        ]
