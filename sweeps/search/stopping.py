"""Early stopping on the replicates' mean: successive halving, the median rule, or our own."""

import math
import random
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from statistics import correlation, fmean, median

from depthsweep.sweeps.domain.records import Epoch, Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.curves import Curves
from depthsweep.sweeps.search.other_goals import OtherGoal
from depthsweep.sweeps.search.protocols import Stopper
from depthsweep.sweeps.spec.methods import is_short, least_kept
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Metrics

_PEERS_FOR_MEDIAN = 3
_FULL_TRUST = 0.4
"""From this correlation on, `auto` stops as many as it ever does."""
_GUESS, _GUESS_WEIGHT = 0.5, 2
_LEAST_TO_CORRELATE = 3
_PACE_KEPT = 1 / 3
"""The share of its pace that a trial is taken to keep, where the time saved buys more trials."""
_CONTROL_EPOCHS = 0.5
"""What `auto` spends on controls, for each trial."""
_EPOCHS_OF_A_RUN_IN_STEPS = 20
_CHECKS_PER_DOUBLING = 8
"""Of a goal that is reported for each batch."""
_SHARES = {2.0: "half", 3.0: "third", 4.0: "quarter", 5.0: "fifth"}


def make_stopper(spec: Spec, epochs: Iterable[Epoch]) -> Stopper | None:
    """None unless the spec asks for one. `epochs` are those that have been judged."""
    if (rule := spec.stopping) is None:
        return None
    kinds: dict[str, Callable[..., Stopper]]
    kinds = {"hyperband": SuccessiveHalving, "median": MedianRule, "auto": AdaptiveHalving}
    return kinds[rule.type](spec, epochs)


class NeverStops:
    """For a trial that must reach its end. Its epochs still count when others are judged."""

    def __init__(self, stopper: Stopper) -> None:
        self._stopper = stopper

    def judge(self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None) -> None:
        self._stopper.judge(trial, epoch, metrics, total_epochs)

    def judge_replicates(self, replicates: Sequence[Replicate]) -> None:
        return None

    def observe(self, trial: Trial) -> None:
        self._stopper.observe(trial)


class _AgainstOthers(ABC):
    """Judges each report against the other trials that have come as far.

    A position is an epoch, or a value of `metric.step`. Under several goals, a trial is behind
    only those that are also no worse on the other goals.
    """

    def __init__(self, spec: Spec, epochs: Iterable[Epoch]) -> None:
        assert spec.stopping
        self._spec, self._rule, self._objective = spec, spec.stopping, spec.objective
        self._rungs, self._curves = self._rule.rungs(), Curves(spec)
        # To beat a trial on every goal is harder, so fewer need to.
        self._share = self._rule.share / len(self._objective.goals)
        self._feasible: set[int] = set()
        self._longest = 0
        """Of the complete trials, which stands in for a script's unknown length."""
        self._other_goals = [OtherGoal(*goal) for goal in self._objective.others]
        for epoch in epochs:
            self._record(epoch.trial, epoch.epoch, epoch.metrics)

    def _record(self, trial: int, epoch: int, metrics: Metrics) -> bool:
        if not self._curves.record(trial, epoch, metrics):
            return False
        for goal in self._other_goals:
            goal.record(trial, self._curves.of[trial].positions[-1], metrics)
        return True

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        curves, rule = self._curves, self._rule
        if not self._record(trial, epoch, metrics):
            return None
        if epoch >= (total_epochs or math.inf) and not curves.are_batches:
            return None
        says_when = rule.min_iter or rule.s
        if not says_when and epoch < curves.reports_before_first_check():
            return None
        position = curves.of[trial].positions[-1]
        why = self._why_behind(trial, position, total_epochs if curves.are_epochs else None)
        return why and f"Stopped {self._at(position)}: {why}"

    def judge_replicates(self, replicates: Sequence[Replicate]) -> str | None:
        return None

    def observe(self, trial: Trial) -> None:
        self._curves.observe(trial)
        for goal in self._other_goals:
            goal.observe(trial)
        if trial.state is TrialState.COMPLETE:
            self._longest = max(self._longest, trial.epochs_done)
        has_result = trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
        if has_result and not self._objective.broken_by(trial):
            self._feasible.add(trial.number)
        else:
            self._feasible.discard(trial.number)

    def _field(self, trial: int, position: float) -> dict[int, float]:
        """Its score and its rivals'. A model that is too large must not push out one that fits."""
        scores = self._curves.at(position)
        if not self._objective.constraints:
            return scores
        return {n: score for n, score in scores.items() if n == trial or n in self._feasible}

    def _rivals(self, trial: int, position: float) -> set[int]:
        """Those that could keep it from the result. A goal that is unknown so far leaves none."""
        rivals = self._field(trial, position).keys() - {trial}
        for goal in self._other_goals:
            if (own := goal.at(trial, position)) is None:
                return set()
            rivals = {n for n in rivals if (at := goal.at(n, position)) is not None and at <= own}
        return rivals

    def _why_beaten(self, trial: int, position: float, enough: int) -> str | None:
        """Under several goals: whether `enough` trials are ahead of it, and on no goal behind."""
        field = self._field(trial, position)
        bar = field[trial] - self._curves.doubt(trial)
        if (ahead := sum(field[n] < bar for n in self._rivals(trial, position))) < enough:
            return None
        others = " and ".join(name for name, _ in self._objective.others)
        return (
            f"{ahead} of {len(field) - 1} other trials had a better {self._objective.metric} than "
            f"{self._show(field[trial])}, and no worse {others}"
        )

    def _rung_before(self, position: float) -> int | None:
        reached = bisect_right(self._rungs, position)
        return self._rungs[reached - 1] if reached else None

    def _has_just_passed(self, trial: int, rung: int) -> bool:
        *earlier, position = self._curves.of[trial].positions[-2:]
        return position == rung if self._curves.are_epochs else max(earlier, default=rung) < rung

    def _is_due(self, trial: int) -> bool:
        """Each look at a noisy curve is another chance to stop it by mistake."""
        count = len(self._curves.of[trial].epochs)
        stride = 2 ** count.bit_length() // (2 * _CHECKS_PER_DOUBLING)
        return not self._curves.are_batches or count % max(1, stride) == 0

    def _at(self, position: float) -> str:
        return f"at {self._curves.unit} {position:.12g}"

    def _show(self, score: float) -> str:
        return f"{self._objective.oriented(score):.5g}"

    def _why_outside(self, trial: int, rung: int, share: float, least: int = 1) -> str | None:
        field = self._field(trial, rung)
        if (score := field.get(trial)) is None:
            return None
        kept = math.ceil(len(field) * share - 1e-9)
        where = f"{self._at(rung)}, " if rung < self._curves.of[trial].positions[-1] else ""
        if self._other_goals:
            why = self._why_beaten(trial, rung, max(kept, least))
            return why and where + why
        last_kept = sorted(field.values())[: max(kept, least)][-1]
        if score <= last_kept + self._curves.doubt(trial):
            return None
        words = _SHARES.get(round(1 / share, 6), f"{share:.0%}")
        words = words if kept >= least else str(least)
        better = "higher" if self._objective.goal == "maximize" else "lower"
        what = "its recent mean of {}, {}," if self._curves.window else "{} {}"
        return (
            f"{where}{what.format(self._objective.metric, self._show(score))}"
            f" was not in the best {words}"
            f" ({self._show(last_kept)} or {better})"
        )

    @abstractmethod
    def _why_behind(self, trial: int, position: float, total: int | None) -> str | None: ...


class SuccessiveHalving(_AgainstOthers):
    def _why_behind(self, trial: int, position: float, total: int | None) -> str | None:
        rung = self._rung_before(position)
        if rung is None or not self._has_just_passed(trial, rung):
            return None
        if position >= (self._rule.max_iter or math.inf):
            return None
        return self._why_outside(trial, rung, self._share)


class MedianRule(_AgainstOthers):
    def _why_behind(self, trial: int, position: float, total: int | None) -> str | None:
        applies = (self._rule.min_iter or 1) <= position < (self._rule.max_iter or math.inf)
        if not applies or not self._is_due(trial):
            return None
        others = [score for other, score in self._field(trial, position).items() if other != trial]
        if len(others) < _PEERS_FOR_MEDIAN:
            return None
        if self._other_goals:
            return self._why_beaten(trial, position, len(others) // 2 + 1)
        curves = self._curves
        # A mean already forgives one bad report.
        score = curves.latest(trial) if curves.window else curves.of[trial].best[-1]
        if score <= (middle := median(others)) + curves.doubt(trial):
            return None
        what = "recent mean of {}" if curves.window else "best {} so far"
        return (
            f"its {what.format(self._objective.metric)}, {self._show(score)}, was worse than the "
            f"median of {len(others)} other trials ({self._show(middle)})"
        )


class AdaptiveHalving(_AgainstOthers):
    """Successive halving that keeps the more trials, the less this epoch has predicted the last."""

    def _why_behind(self, trial: int, position: float, total: int | None) -> str | None:
        curves, rung = self._curves, self._rung_before(position)
        last = total or (self._longest if curves.are_epochs else curves.end_of_complete())
        # With several workers, the first to reach a rung has no rivals yet. So it is asked again.
        if rung is None or position >= min(2 * rung, last, self._rule.max_iter or last):
            return None
        if not (self._is_due(trial) or self._has_just_passed(trial, rung)):
            return None
        if trial not in curves.at(rung) or self._is_control(trial, last):
            return None
        trust = min(max(self._correlation(rung, last) / _FULL_TRUST, 0.0), 1.0)
        share = 1 - trust * (1 - self._share)
        why = self._why_outside(trial, rung, share, least_kept(self._spec))
        return None if why and self._may_lead(trial, rung, last - position) else why

    def _may_lead(self, trial: int, rung: int, left: float) -> bool:
        """Whether at its pace it will end better than its rivals at that rung have ever been.

        This spares a slow starter. Curves flatten, so the whole pace is the most to hope for.
        """
        curves, kept = self._curves, 1.0 if is_short(self._spec) else _PACE_KEPT
        hope = curves.latest(trial) - kept * curves.pace(trial) * left
        return all(hope < curves.of[n].best[-1] for n in self._rivals(trial, rung))

    def _is_control(self, trial: int, last: float) -> bool:
        """A few run to the end by lot. The survivors alone cannot show what stopping loses."""
        lot = random.Random(f"{self._spec.seed} {trial}").random()
        epochs = last if self._curves.are_epochs else _EPOCHS_OF_A_RUN_IN_STEPS
        has_results = len(self._curves.final(last)) >= _LEAST_TO_CORRELATE
        return has_results and lot < _CONTROL_EPOCHS / epochs

    def _correlation(self, rung: int, last: float) -> float:
        """Of the ranks at the two positions, drawn towards a guess while few trials have ended."""
        now, final = self._curves.at(rung), self._curves.final(last)
        ranks = dict(zip(now, _ranks(list(now.values())), strict=True))
        ended = [number for number in now if number in final]
        x, y = [ranks[number] for number in ended], _ranks([final[number] for number in ended])
        if len(ended) < _LEAST_TO_CORRELATE or len(set(x)) == 1 or len(set(y)) == 1:
            return _GUESS
        # The survivors are alike, which hides part of it (Thorndike's correction).
        r, widening = correlation(x, y), _spread(list(ranks.values())) / _spread(x)
        r *= widening / math.sqrt(max(1e-9, 1 - r * r + (r * widening) ** 2))
        weight = (len(y) - 2) / widening**2
        return (weight * r + _GUESS_WEIGHT * _GUESS) / (weight + _GUESS_WEIGHT)


def _ranks(values: Sequence[float]) -> list[float]:
    order = sorted(values)
    return [(bisect_left(order, value) + bisect_right(order, value)) / 2 for value in values]


def _spread(values: Sequence[float]) -> float:
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values))
