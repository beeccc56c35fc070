"""Each variant against the baseline: the looks at its results so far, and the table they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.summary import Interval, summarize
from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.spec.metric_names import implied_goal
from depthsweep.sweeps.spec.model import AutoSeeds, Spec
from depthsweep.sweeps.studies.variants import verdicts
from depthsweep.sweeps.studies.variants.arms import Arm
from depthsweep.sweeps.studies.variants.verdicts import Verdict


@dataclass(frozen=True, kw_only=True)
class VariantResult:
    name: str
    mean: float | None
    ci95: Interval | None
    n: int
    """Its runs; for a tuned variant, its searches."""
    difference: float | None = None
    """It minus the baseline, on the seeds that both have. Null for the baseline."""
    difference_ci95: Interval | None = None
    """Corrected for the number of variants, and for the adding of seeds."""
    verdict: Verdict | None = None
    """Null for the baseline."""
    margin: float | None = None
    """The spec's, or else the standard deviation of the baseline's runs."""
    outcome: str | None = None
    """How it diverged, failed or broke a constraint, if it did."""
    trials: list[int]
    """Those that its mean is of."""

    @property
    def is_lost(self) -> bool:
        """Whether it is worse for its `outcome`, whatever its numbers."""
        return bool(self.outcome and self.verdict == "worse" and not self.difference_ci95)

    def without_verdict(self) -> "VariantResult":
        return replace(self, verdict="undecided", difference_ci95=None)


@dataclass(frozen=True, kw_only=True)
class Variants:
    metric: str
    baseline: str
    variants: list[VariantResult]
    """The baseline comes first."""


@dataclass(frozen=True)
class Standing:
    """Where a variant's test has come to."""

    result: VariantResult
    wants_seeds: bool = False
    """Whether more seeds could change the verdict."""
    error: float | None = None
    """The standard error of its difference."""

    def seeds_to_settle(self, rivals: int, least: int) -> int | None:
        """If the difference stays as it is, so that its interval leaves out zero or the margin."""
        result, chance = self.result, verdicts.unplanned_look(rivals, None).equal
        size, spread = abs(result.difference or 0.0), (self.error or 0.0) * math.sqrt(result.n)
        room = max(size, (result.margin or 0.0) - size)
        least = min(MAX_SEEDS, max(least, verdicts.MAIN_LOOK))
        for n in verdicts.seed_counts(least, MAX_SEEDS):
            if (verdicts.critical_t(chance, n, any_time=True) + 1) * spread <= room * math.sqrt(n):
                return n
        return None


@dataclass(frozen=True)
class Comparison:
    spec: Spec
    arms: Sequence[Arm]
    counts: Sequence[int]
    """The seeds of each measured trial, at each look."""
    repeats: int
    was_extended: bool

    @property
    def deciding_metric(self) -> str:
        """The held-out metric if all runs have it. It never decides whether a change is kept."""
        if any(variant.false_win_rate for variant in (self.spec.variants or {}).values()):
            return self.spec.metric.name
        held_out = self.spec.metric.test or scope.TEST_ERROR
        trials = [trial for arm in self.arms for trial in arm.trials.values()]
        is_reported = all(len(t.metrics.get(held_out, ())) == len(t.seeds) for t in trials)
        return held_out if trials and is_reported else self.spec.metric.name

    def summary(self, arm: Arm, metric: str) -> VariantResult:
        values = list(arm.observations(metric).values())
        summary = summarize(values, self._folds) if values else None
        return VariantResult(
            name=arm.name,
            mean=summary.mean if summary else None,
            ci95=summary.ci95 if summary else None,
            n=len(values),
            outcome=next(iter(arm.losses.values()), None),
            trials=[trial.number for trial in arm.trials.values()],
        )

    def standing(self, index: int, metric: str) -> Standing:
        """Of the variant at this place in the spec."""
        baseline, arm = self.arms[0], self.arms[index]
        found = Standing(replace(self.summary(arm, metric), verdict="undecided"), wants_seeds=True)
        for seeds, look in self._looks(index, metric):
            found = self._look(found.result, arm, metric, seeds, look)
            if not found.wants_seeds:
                break
        sound = baseline.trials.keys() - baseline.losses.keys()
        if lost := sorted(arm.losses.keys() & sound):
            result = replace(found.result, verdict="worse", outcome=arm.losses[lost[0]])
            return Standing(replace(result, difference_ci95=None))
        if arm.has_failed:  # So has the baseline. The runs that are left would flatter it.
            return Standing(replace(self.summary(arm, metric), verdict="undecided"))
        can_be_paired = baseline.trials.keys() & arm.trials.keys()
        return found if can_be_paired else Standing(found.result)

    @property
    def _folds(self) -> int | None:
        """Set if the observations are folds, which share their training data."""
        return None if self.arms[0].is_tuned else self.spec.folds

    def _looks(self, index: int, metric: str) -> list[tuple[int, verdicts.Look]]:
        """Those that both sides have the seeds for."""
        rate = list((self.spec.variants or {}).values())[index].false_win_rate
        seeds, rivals = min(self.arms[0].seeds, self.arms[index].seeds), len(self.arms) - 1
        if self.was_extended or (self.counts[1:] and metric != self.deciding_metric):
            return [(seeds, verdicts.unplanned_look(rivals, rate))]
        looks = verdicts.plan_looks([n * self.repeats for n in self.counts], rivals, rate)
        if self.arms[0].is_tuned:  # More seeds give it no more observations.
            looks = [look._replace(allows_for_hidden_skew=False) for look in looks]
        reached = [(n, look) for n, look in zip(self.counts, looks, strict=True) if n <= seeds]
        return reached or [(seeds, verdicts.Look(0, 0, 0))]

    def _look(
        self, result: VariantResult, arm: Arm, metric: str, seeds: int, look: verdicts.Look
    ) -> Standing:
        base, own = (side.observations(metric, seeds) for side in (self.arms[0], arm))
        if not (pairs := [key for key in base if key in own]):
            return Standing(result)
        goal, given_margin = self._goal(metric), self._margin(metric)
        sign = -1 if goal == "maximize" else 1
        margin = given_margin or summarize(self.arms[0].runs(metric, seeds)).sd or 0.0
        judged = verdicts.judge(
            [sign * base[key] for key in pairs],
            [sign * own[key] for key in pairs],
            look,
            margin,
            margin_was_set=bool(given_margin),
            folds=self._folds,
        )
        difference, half = sign * judged.gap or 0.0, judged.half_width
        result = replace(
            result,
            difference=difference,
            difference_ci95=None if half is None else (difference - half, difference + half),
            verdict=judged.verdict if goal or judged.verdict == "equal" else "undecided",
            margin=margin or None,
        )
        ignores_seeds = judged.error is None and len(pairs) >= verdicts.FEWEST_PAIRS
        return Standing(result, judged.verdict == "undecided" and not ignores_seeds, judged.error)

    def _goal(self, metric: str) -> str | None:
        """None if neither the spec nor the metric's name says which way is better."""
        main = self.spec.metric
        if metric == main.name:
            return main.goal
        return implied_goal(metric) or (main.goal if metric == main.test else None)

    def _margin(self, metric: str) -> float | None:
        spec = self.spec
        if metric == spec.metric.name and isinstance(spec.seeds, AutoSeeds) and spec.seeds.margin:
            return spec.seeds.margin
        has_its_units = metric in (spec.metric.name, spec.metric.test or scope.TEST_ERROR)
        return spec.margin if has_its_units else None
