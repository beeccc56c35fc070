"""Divergence and failure as outcomes: the values that cause them, and how near the best is."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from depthsweep.sweeps.analysis import regions, scope
from depthsweep.sweeps.analysis.finding import Claim
from depthsweep.sweeps.analysis.parameters import (
    Setting,
    describe,
    fits_axis,
    flatten,
    is_logarithmic,
    pick,
    show,
    signature,
    values_of,
)
from depthsweep.sweeps.analysis.regions import Region
from depthsweep.sweeps.domain.records import LOST_RUNS, Sweep, Trial
from depthsweep.sweeps.domain.states import TRAINED, TrialState
from depthsweep.sweeps.spec.values import identity

ABOVE_ANY_EFFECT = sys.float_info.max
"""The size of such a claim. JSON has no infinity."""
_MOST_REGIONS, _MOST_NAMED, _LONGEST_REASON = 3, 3, 200
_NEAR_FACTOR, _NEAR_SHARE, _MOST_LISTED_VALUES = 2.0, 0.1, 12


@dataclass(frozen=True)
class _Outcome:
    """One way of losing a trial, with the trials that were or were not lost in that way."""

    state: TrialState
    trials: list[Trial]
    names: list[str]

    @cached_property
    def lost(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state is self.state]

    @cached_property
    def regions(self) -> list[Region]:
        """Each is sought among the trials that lie outside those before it."""
        found: list[Region] = []
        left = [(flatten(trial.params), trial.state is self.state) for trial in self.trials]
        while self.lost and len(found) < _MOST_REGIONS:
            settings, events = [pair[0] for pair in left], [pair[1] for pair in left]
            if not (region := regions.find(settings, self.names, events)):
                break
            found.append(region)
            left = [pair for pair in left if not region.holds(pair[0])]
        return found


class Losses:
    """Of a sweep that has ended. Of any other, it says nothing."""

    def __init__(self, sweep: Sweep, trials: Sequence[Trial]) -> None:
        searched = scope.left_to_the_search(sweep, trials) if sweep.state.ended else []
        trained = [trial for trial in searched if trial.state in TRAINED]
        failed = [trial for trial in searched if trial.state is TrialState.FAILED]
        self._best = sweep.best
        self._names = scope.chosen(sweep, scope.differing(trained + failed))
        self._diverged = _Outcome(TrialState.DIVERGED, trained, self._names)
        self._failed = _Outcome(TrialState.FAILED, trained + failed, self._names)

    def claims(self) -> Iterator[Claim]:
        for outcome in (self._diverged, self._failed):
            for region in outcome.regions:
                parameter = region.conditions[-1].parameter
                yield Claim(_of_region(outcome, region), parameter, ABOVE_ANY_EFFECT)

    def unexplained(self) -> Iterator[str]:
        """The lost trials for which no value can be blamed."""
        if self._best is None:  # The headline then counts them.
            return
        for outcome in (self._diverged, self._failed):
            lost = _outside(outcome.regions, outcome.lost)
            if lost and outcome.regions:  # The claim has counted them.
                continue
            if len(lost) > _MOST_NAMED:
                yield (
                    f"{len(lost)} trials {outcome.state}{_example(lost[0])}, "
                    "with no value clearly to blame."
                )
            elif lost:
                *others, last = (self._named(trial) for trial in lost)
                which = f"Trials {', '.join(others)} and {last}" if others else f"Trial {last}"
                yield f"{which} {outcome.state}{_example(lost[0], by_number=bool(others))}."

    def _named(self, trial: Trial) -> str:
        setting = pick(flatten(trial.params), self._names)
        notes = [describe(setting)] if 0 < len(setting) <= _MOST_NAMED else []
        if (runs := trial.details.get(LOST_RUNS)) and runs["complete"]:
            notes.append(f"{runs[trial.state]} of {sum(runs.values())} runs")
        return f"{trial.number} ({'; '.join(notes)})" if notes else str(trial.number)

    def beside_the_best(self) -> Iterator[str]:
        """Whether a small step in one of the best trial's parameters leads to divergence."""
        if self._best is None or not self._diverged.lost:
            return
        best = flatten(self._best.params)
        if any(region.holds(best) for region in self._diverged.regions):
            yield "The best trial lies among those that diverge, so another seed of it may too."
            return
        settings = [flatten(trial.params) for trial in self._diverged.trials]
        for name in (name for name in self._names if fits_axis(best.get(name))):
            values = [value for value in values_of(settings, name) if fits_axis(value)]
            for value in self._values_that_diverge(best, name):
                if _is_near(best[name], value, values):
                    yield (
                        f"The best trial lies beside divergence: it has {name}={show(best[name])}, "
                        f"and {show(value)} diverged."
                    )
                    return

    def _values_that_diverge(self, best: Setting, name: str) -> Iterator[float]:
        """With the best trial's other parameters: where a region starts, or the end of a row."""
        for region in self._diverged.regions:
            for condition in region.conditions:
                is_this = condition.parameter == name and fits_axis(condition.value)
                if is_this and region.holds(best | {name: condition.value}):
                    yield condition.value
        others = [other for other in self._names if other != name]
        row = [
            (setting[name], trial.state is TrialState.DIVERGED)
            for trial in self._diverged.trials
            if fits_axis((setting := flatten(trial.params)).get(name))
            and signature(setting, others) == signature(best, others)
        ]
        above = sorted(point for point in row if point[0] > best[name])
        below = sorted((point for point in row if point[0] < best[name]), reverse=True)
        lost = {identity(flatten(trial.params).get(name)) for trial in self._diverged.lost}
        for side in (above, below):
            is_only_there = lost <= {identity(value) for value, _ in side}
            if is_only_there and all(is_lost for _, is_lost in side):
                yield side[0][0]


def _outside(found: Sequence[Region], trials: Sequence[Trial]) -> list[Trial]:
    return [t for t in trials if not any(region.holds(flatten(t.params)) for region in found)]


def _of_region(outcome: _Outcome, region: Region) -> str:
    inside = [trial for trial in outcome.trials if region.holds(flatten(trial.params))]
    lost = [trial for trial in inside if trial.state is outcome.state]
    count = f"All {len(lost)}" if len(lost) == len(inside) else f"{len(lost)} of the {len(inside)}"
    text = f"{count} trials with {region} {outcome.state}{_example(lost[0])}"
    if region is outcome.regions[-1]:
        if elsewhere := len(_outside(outcome.regions, outcome.lost)):
            others = len(_outside(outcome.regions, outcome.trials))
            text += f", against {elsewhere} of the other {others}"
        else:
            text += ", and no other did"
    return f"{text}.{_share_of_runs(inside, outcome.state)}"


def _share_of_runs(trials: Sequence[Trial], state: TrialState) -> str:
    """Where it depends on the seed. A trial is lost with its first lost run."""
    counts = [trial.details.get(LOST_RUNS, {}) for trial in trials if trial.state is state]
    if not all(counts) or not any(count["complete"] for count in counts):
        return ""
    lost = sum(count[state] for count in counts)
    complete = sum(count["complete"] for count in counts)
    complete += sum(len(trial.seeds) for trial in trials if trial.state is TrialState.COMPLETE)
    return f" It depends on the seed: {lost} of their {lost + complete} runs {state}."


def _example(trial: Trial, *, by_number: bool = True) -> str:
    """Failures have many reasons, and divergence only one."""
    if trial.state is not TrialState.FAILED or not trial.reason:
        return ""
    which = f"trial {trial.number}: " if by_number else ""
    return f" ({which}{trial.reason[:_LONGEST_REASON].rstrip('.')})"


def _is_near(own: float, other: float, values: Sequence[float]) -> bool:
    """The next value of a short list, or a small step along a range."""
    low, high = sorted([own, other])
    if len(values) <= _MOST_LISTED_VALUES:
        return not any(low < value < high for value in values)
    if is_logarithmic(values):
        return high <= _NEAR_FACTOR * low
    return high - low <= _NEAR_SHARE * (values[-1] - values[0])
