"""The study of `variants`: seeds go to each variant until its verdict is in.

If parameters vary, each variant is first tuned, and it is its searches' winners that get them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from depthsweep.sweeps.analysis import caveats, next_step, scope, validity
from depthsweep.sweeps.analysis.finding import Caveat, Claim, Finding, NextStep, largest_first
from depthsweep.sweeps.analysis.groups import GroupComparison, GroupResult
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.domain.actions import Action, AddReplicates, Retry
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import RETRIED, Epoch, SearchId, Sweep, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.workload import FurtherRuns, Workload
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.spec.model import AutoSeeds, Spec, spec_of
from depthsweep.sweeps.spec.space import ABSENT, Space, make_axes
from depthsweep.sweeps.studies import combinations
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.equal_searches import (
    EqualSearchesStudy,
    interrupted_searches,
    tuned_values,
)
from depthsweep.sweeps.studies.variants import sentences, verdicts
from depthsweep.sweeps.studies.variants.arms import arms_of, failure, has_failed
from depthsweep.sweeps.studies.variants.comparison import Comparison, Standing, Variants
from depthsweep.sweeps.studies.views import StudyView
from depthsweep.trainers.interface import Params

SEARCHES = 5
"""Of each tuned variant, unless `seeds.min` asks for more."""
_FIRST_RERUN_SEEDS = 2
_UNSUPPORTED = {
    Capability.STEERING: "would tune the variants unequally",
    Capability.ADDED_CONFIRMATION: "each variant is measured on seeds that did not pick it already",
    Capability.RANKING: "each variant is compared with the first",
    Capability.EFFECTS: "Each variant is compared with the first; see the table of variants.",
    Capability.IMPORTANCE: "Each variant is compared with the first, so no parameter is ranked.",
    Capability.CURVES: "The trials are of different variants; see the figure of those.",
    Capability.WARM_START: "its trials are of different variants",
}
_UNSUPPORTED_IF_TUNED = _UNSUPPORTED | {
    Capability.ADDED_SEEDS: "cannot be changed for tuned variants, which were tuned on these seeds"
}


def variants(sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Variants:
    """Each of the spec's `variants` against the first.

    Raises `Conflict` for a sweep without `variants`, and `BadInput` for an unknown metric.
    """
    if not (spec := spec_of(sweep)).variants:
        raise Conflict("the sweep's spec has no `variants`; see its effects")
    return VariantsStudy(spec).compare(sweep, trials, metric)


def _table(sweep: Sweep, trials: Sequence[Trial], metric: str | None) -> GroupComparison:
    found, spec = variants(sweep, trials, metric), spec_of(sweep)
    groups = [
        GroupResult(
            name=one.name,
            mean=one.mean,
            ci95=one.ci95,
            n=one.n,
            difference=one.difference,
            difference_ci95=one.difference_ci95,
            verdict=one.verdict,
            tuned=tuned_values(sweep, trials, one.trials),
        )
        for one in found.variants
    ]
    margins = {one.margin for one in found.variants if one.margin}
    return GroupComparison(
        heading="variant",
        metric=found.metric,
        counted="searches" if VariantsStudy(spec).is_tuned else spec.replication.noun,
        groups=groups,
        margin=margins.pop() if len(margins) == 1 else None,
    )


_VIEW = StudyView(
    title="Variants",
    caption=(
        "Each difference is from the first variant, on the seeds that both have. Its interval "
        "allows for the number of variants, and for the adding of seeds."
    ),
    make=_table,
    answer=variants,
)


class VariantsStudy(EqualSearchesStudy):
    key = "variants"
    conclusion_view = "variants"
    views = {"variants": _VIEW}  # noqa: RUF012

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.variants
        self._variants = spec.variants
        varied = {name for name, axis in make_axes(spec).items() if axis.dimension.size != 1}
        self.is_tuned = any(varied - values.keys() for values in self.arms)
        self.unsupported = _UNSUPPORTED_IF_TUNED if self.is_tuned else _UNSUPPORTED

    @property
    def kind_in_words(self) -> str:
        return f"{len(self._variants)} variants compared,"

    @property
    def arms(self) -> list[dict[str, Any]]:
        return [variant.set for variant in self._variants.values()]

    @property
    def repeats(self) -> int:
        rule = self.spec.seeds
        searches = max(SEARCHES, rule.min) if isinstance(rule, AutoSeeds) else SEARCHES
        return searches if self.is_tuned else 1

    @property
    def _an_arm(self) -> str:
        return "one of the variants"

    @property
    def _counts(self) -> list[int]:
        """The seeds of each measured trial, at each look."""
        rule, confirm = self.spec.seeds, self.spec.confirm
        if not isinstance(rule, AutoSeeds):
            return [self._fresh_seed_count if self.is_tuned else self.spec.first_seeds]
        if not self.is_tuned:
            return verdicts.seed_counts(rule.min, rule.max)
        most = max(1, rule.max // self.repeats)
        counts = [confirm.seeds if confirm else min(_FIRST_RERUN_SEEDS, most)]
        while counts[-1] < most:
            counts.append(min(2 * counts[-1], most))
        return counts

    # Checking a spec, and a change to it.

    def check(self, diagnostics: Diagnostics) -> None:
        super().check(diagnostics)
        spec = self.spec
        if "seeds" not in spec.model_fields_set and combinations.may_add(spec, "seeds: auto"):
            spec.seeds = AutoSeeds()
        if isinstance(spec.seeds, AutoSeeds) and spec.seeds.top:
            diagnostics.warn(("seeds", "top"), "is ignored; every variant is judged")
        self._warn_that_top_is_ignored(diagnostics, "each search's winner")
        if spec.confirm and not self.is_tuned:
            message = "reruns the winners of searches, and no parameter varies within a variant"
            diagnostics.refuse(("confirm",), message)
        for place, (name, variant) in enumerate(self._variants.items()):
            if variant.commit and not spec.is_script:
                message = "is for a script, and there is no program or command"
                diagnostics.refuse(("variants", name, "commit"), message)
            if variant.false_win_rate and not place:
                message = "has no meaning for the first variant, which is the baseline"
                diagnostics.refuse(("variants", name, "false_win_rate"), message)
            for shared in sorted(variant.set.keys() & spec.rerun_values.keys()):
                message = f"is set by the variant {name}, so the reruns must keep its value"
                diagnostics.refuse(("confirm", "set", shared), message)

    def derived_trials(
        self, space: Space, searched: Sequence[Params], diagnostics: Diagnostics
    ) -> list[Params]:
        derived, seen = list[Params](), dict[tuple[object, ...], str]()
        for arm, (name, variant) in enumerate(self._variants.items()):
            own = self._space_of(arm, space)
            points = (own.point(space.values_behind(params) | variant.set) for params in searched)
            trials = [point.params for point in points if point]
            derived += [*trials, *super().derived_trials(own, trials, diagnostics)]
            for changed in variant.set:
                if trials and all(own.read(params, changed) is ABSENT for params in trials):
                    path = "variants", name, "set", changed
                    diagnostics.refuse(path, "has no effect in this variant")
            twin = seen.setdefault((variant.commit, *map(space.key, trials)), name)
            if twin != name:
                diagnostics.warn(("variants", name), f"runs just what {twin} runs")
        return derived

    @property
    def most_seeds(self) -> int:
        rule = self.spec.seeds
        return rule.max if isinstance(rule, AutoSeeds) else rule

    def with_seeds(self, count: int) -> Any:
        """A `min` above the seeds that the trials began with shows that they were extended."""
        if not isinstance(rule := self.spec.seeds, AutoSeeds):
            return count
        least = rule.min if count == rule.max else min(count, rule.max + 1)
        return rule.model_dump() | {"min": least, "max": count}

    def outline(self, trials: str) -> str:
        first, *_, last = [self._counts[0], *self._counts]
        seeds = f"{first}, and up to {last} while its verdict is open" if first < last else first
        each = f"{self.spec.replication.noun.capitalize()} in each"
        if not self.is_tuned:
            return f"Variants: {len(self.arms)}. {each}: {seeds}."
        searches = f"each tuned by {self.repeats} searches"
        return f"Variants: {len(self.arms)}, {searches}. Trials: {trials}. {each} rerun: {seeds}."

    # Running it.

    def first_seeds(self, group: SearchId | None) -> list[int]:
        if not self.is_tuned:
            return replicate_seeds(self.spec.seed, self._counts[0])
        seeds = super().first_seeds(group)
        return seeds[:1] if isinstance(self.spec.seeds, AutoSeeds) else seeds

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        measured = (trial for trial in trials if trial.is_rerun or not self.is_tuned)
        yield [Retry(trial.number) for trial in measured if has_failed(trial)]
        if self.is_tuned:
            yield self._reruns_of_winners(space, trials, self._counts[0])
        if validity.pinned_seed(trials):
            return
        comparison = self._comparison(trials)
        baseline, *rivals = comparison.arms
        standings = zip(rivals, self._standings(comparison, trials), strict=True)
        racing = [arm for arm, standing in standings if standing.wants_seeds]
        if not isinstance(self.spec.seeds, AutoSeeds):
            racing = rivals
        reached = min((arm.seeds for arm in [baseline, *racing] if arm.trials), default=0)
        if racing and (count := min((n for n in self._counts if n > reached), default=0)):
            yield [
                AddReplicates(trial.number, self._seeds(repeat, count))
                for arm in [baseline, *racing]
                for repeat, trial in arm.trials.items()
                if len(trial.seeds) < count
            ]

    def further_runs(self, space: Space, workload: Workload, new_trials: int) -> FurtherRuns:
        first, last = self._counts[0], self._counts[-1]
        measured = [trial for trial in workload.trials if trial.is_rerun or not self.is_tuned]
        seeds, is_raced = workload.missing_seeds(measured, last), not self.spec.fixed_seeds
        if not self.is_tuned:
            later = new_trials * (last - first)
            return FurtherRuns(seeds=seeds, seeds_of_new_trials=later, at_most=is_raced)
        further = self._reruns_to_come(space, workload.trials, last)
        return FurtherRuns(seeds=seeds, reruns=further.reruns, at_most=is_raced or further.at_most)

    def _seeds(self, repeat: int, count: int) -> list[int]:
        if self.is_tuned:
            return self._fresh_seeds(SearchId(0, repeat), count)
        return replicate_seeds(self.spec.seed, count)

    def _comparison(self, trials: Sequence[Trial], sweep: Sweep | None = None) -> Comparison:
        arms = arms_of(
            list(self._variants),
            trials,
            self.spec.objective,
            is_tuned=self.is_tuned,
            left_out=interrupted_searches(sweep, trials) if sweep else (),
        )
        was_extended = not self.is_tuned and any(t.first_seeds < self._counts[0] for t in trials)
        return Comparison(self.spec, arms, self._counts, self.repeats, was_extended)

    def _standings(
        self, comparison: Comparison, trials: Sequence[Trial], metric: str | None = None
    ) -> list[Standing]:
        """Seeds cannot help if the script pins them, or never reads what the variant sets."""
        metric, found = metric or comparison.deciding_metric, []
        is_pinned, unread = validity.pinned_seed(trials), {*validity.unread_parameters(trials)}
        first, *others = self._variants.values()
        for index, variant in enumerate(others, 1):
            standing, changes = comparison.standing(index, metric), {*first.set, *variant.set}
            is_unchanged = changes and changes <= unread and variant.commit == first.commit
            if (is_pinned or is_unchanged) and not standing.result.is_lost:
                standing = Standing(standing.result.without_verdict())
            found.append(standing)
        return found

    # Drawing its conclusion.

    def compare(self, sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Variants:
        """Raises `BadInput` for a metric that the sweep does not have."""
        comparison = self._comparison(trials, sweep)
        metric = (
            scope.choose_metric(sweep, trials, metric) if metric else comparison.deciding_metric
        )
        results = [standing.result for standing in self._standings(comparison, trials, metric)]
        if sweep.state is SweepState.FAILED:
            results = [result.without_verdict() for result in results]
        baseline = comparison.summary(comparison.arms[0], metric)
        return Variants(metric=metric, baseline=baseline.name, variants=[baseline, *results])

    def has_failed(self, trials: Sequence[Trial]) -> bool:
        """Whether a failure has cost a variant, or the baseline, some of its results."""
        return any(arm.has_failed for arm in self._comparison(trials).arms)

    def conclude(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch] = ()
    ) -> Finding:
        if sweep.state is SweepState.FAILED:
            why = (sweep.reason or "the sweep failed").rstrip(".")
            return Finding(headline=f"There is no verdict: {why}.")
        if not sweep.state.ended:
            waiting = "The variants are compared once the sweep has ended."
            return Finding(headline=validity.pinned_seed(trials) or waiting)
        found = self.compare(sweep, trials)
        if pinned := validity.pinned_seed(trials):
            lost = [sentences.of_variant(sweep, found, v) for v in found.variants if v.is_lost]
            if found.variants[1].is_lost and not found.variants[2:]:
                return Finding(headline=lost[0])
            return Finding(headline=pinned, claims=[Claim(text) for text in lost])
        claims = [
            Claim(sentences.of_variant(sweep, found, one), size=abs(one.difference or 0.0))
            for one in found.variants[1:]
        ]
        step = self._next_step(sweep, trials, epochs)
        return Finding(
            headline=sentences.overview(found) if claims[1:] else claims[0].text,
            claims=largest_first(claims) if claims[1:] else [],
            caveats=list(map(Caveat, self._caveats(sweep, trials, epochs))),
            next=step if isinstance(step, NextStep) else None,
            settled=step == "settled",
        )

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        baseline, *_ = arms = self._comparison(trials, sweep).arms
        for loss in list(baseline.losses.values())[: 1 if baseline.trials else 0]:
            yield f"{baseline.name} {loss}, so the differences are from its other runs."
        mended = [
            f"{arm.name} {failure(trial, trial.details[RETRIED])}, but not when it was run again."
            for arm in arms
            for trial in arm.trials.values()
            if RETRIED in trial.details and not has_failed(trial)
        ]
        yield from mended[:1]
        commits = [variant.commit for variant in self._variants.values()]
        results = zip(self.compare(sweep, trials).variants, commits, strict=True)
        if any(one.difference_ci95 == (0, 0) and at != commits[0] for one, at in results):
            yield (
                "If the change should matter, the runs may not reach it: both sides share an "
                "installed copy of the project, and any cache that git ignores."
            )
        if self.is_tuned:
            if stopped := len(interrupted_searches(sweep, trials)):
                yield f"{stopped} of the searches had trials stopped by request, and do not count."
            yield from caveats.of_test_data(sweep)
        rank_key = self.spec.objective.rank_key
        # An untuned variant's own sentence says how it was lost.
        unsaid = [trial for trial in trials if self.is_tuned or rank_key(trial)]
        yield from caveats.of_trials(sweep, unsaid, epochs)

    def _next_step(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> NextStep | Literal["settled"] | None:
        comparison = self._comparison(trials, sweep)
        if self.has_failed(trials):
            text = "If the failure was the machine's fault, its runs can be tried again."
            return NextStep(text=text, command=f"depthsweep retry {sweep.id}")
        if all(one.verdict != "undecided" for one in self.compare(sweep, trials).variants):
            return "settled"
        still_open = [one for one in self._standings(comparison, trials) if one.wants_seeds]
        rivals, least = len(self.arms) - 1, 2 * self.most_seeds
        needed = {
            one.result.name: n for one in still_open if (n := one.seeds_to_settle(rivals, least))
        }
        seeds = max(needed.values(), default=min(least, MAX_SEEDS))
        if not still_open or seeds <= self.most_seeds or not self.may_change("seeds"):
            return None
        runs = (seeds - self.most_seeds) * (len(still_open) + 1)
        return next_step.step(
            sweep,
            trials,
            promise=f"probably settle {listed(list(needed))}" if needed else "narrow the intervals",
            command=f"depthsweep extend {sweep.id} --seeds {seeds}",
            change={"seeds": seeds},
            runs=runs,
        )
