"""The paper's claims, each judged by the effects or the `versus` of a recorded sweep."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple

from benchmarks.paper import image_sampling
from benchmarks.paper.recorded import image_count, load, sweep_of
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import values_of
from depthsweep.sweeps.analysis.sentences import plus_minus
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.studies.results import effects
from depthsweep.sweeps.studies.versus.comparison import EQUAL, versus


class _Pair(NamedTuple):
    """Two values of a parameter, of which the paper says that the first has the lower error."""

    first: Any
    second: Any
    difference: float
    ci95: Interval
    p_value: float
    equal: bool
    sides: tuple[list[Trial], list[Trial]]
    """The trials whose means it compares."""


@dataclass(frozen=True)
class Claim:
    sweep: str
    parameter: str
    says_lower: Callable[[Any, Any], bool]
    enough: Callable[[Iterable[bool]], bool] = all
    """Whether all of its pairs must bear it out, or any."""
    networks: Mapping[str, Any] = field(default_factory=dict)
    """The values that the claim is about. A trial with another takes no part."""
    at: Mapping[str, Any] = field(default_factory=dict)
    """Where the claim is made. Unless the effect may depend on that, its average stands for it."""

    def verdict(self) -> str:
        """With the pair that speaks most clearly."""
        trials = [trial for trial in load(self.sweep) if _agrees(trial, self.networks)]
        if not (pairs := sorted(self._pairs(trials), key=lambda pair: pair.p_value)):
            return "Not measured"
        held = [pair.ci95[1] < 0 for pair in pairs]
        held += [False] * (self._pairs_claimed(trials) - len(pairs))  # not judged
        shown = pairs[0]
        if all(pair.equal for pair in pairs):
            word = "Equal within the margin"
        elif against := [pair for pair in pairs if pair.ci95[0] > 0]:
            word, shown = "Contradicted", against[0]
        elif any(held):
            word = "Reproduced" if self.enough(held) else "In part"
        else:
            word, shown = "Cannot tell", max(pairs, key=lambda pair: abs(pair.difference))
        gap = plus_minus(shown.difference, shown.ci95)
        text = f"**{word}**: {shown.first} minus {shown.second} is {gap}"
        if scope.training_goal(sweep_of(self.sweep)):
            return text
        half = image_sampling.of_difference(*shown.sides, image_count(self.sweep))
        return f"{text} (test set: {half})"

    def _pairs_claimed(self, trials: list[Trial]) -> int:
        values = values_of([trial.params for trial in trials], self.parameter)
        return sum(self.says_lower(a, b) for a, b in permutations(values, 2))

    def _pairs(self, trials: list[Trial]) -> Iterable[_Pair]:
        if not trials:
            return
        sweep = sweep_of(self.sweep)
        if sweep.spec.get("versus"):
            compared = versus(sweep, trials)
            found = compared.differences
            reruns = {number for group in compared.groups for number in group.trials}
            trials = [trial for trial in trials if trial.number in reruns]
        else:
            every = effects(sweep, trials, scope.training_goal(sweep))
            local = [
                e for e in every.by_level if (e.parameter, e.among) == (self.parameter, self.at)
            ]
            found = local or every.of(self.parameter)
            trials = [trial for trial in trials if not local or _agrees(trial, self.at)]
        for one in filter(lambda one: one.ci95, found):
            (low, high), tested = one.ci95, (one.p_value, one.verdict == EQUAL)
            a, b = (self._having(value, trials) for value in (one.a, one.b))
            if self.says_lower(one.a, one.b):
                yield _Pair(one.a, one.b, one.difference, (low, high), *tested, (a, b))
            elif self.says_lower(one.b, one.a):
                yield _Pair(one.b, one.a, -one.difference, (-high, -low), *tested, (b, a))

    def _having(self, value: Any, trials: list[Trial]) -> list[Trial]:
        complete = (trial for trial in trials if trial.state is TrialState.COMPLETE)
        return [trial for trial in complete if trial.params.get(self.parameter) == value]


def _agrees(trial: Trial, values: Mapping[str, Any]) -> bool:
    """Also if it lacks a parameter, as a ResNet lacks `p_s`."""
    return all(trial.params.get(name, value) == value for name, value in values.items())


def of(data: str, comparison: str, small_depth: int) -> dict[str, Claim]:
    return {
        "Plain networks get harder to train past 10 layers": Claim(
            f"paper-plain-{data}", "depth", lambda a, b: a == 10 < b, enough=any
        ),
        "S-ResNet beats ResNet at depth 54": Claim(
            comparison,
            "arch",
            lambda a, _: a == "sresnet",
            networks={} if comparison.endswith("-versus") else {"p_s": 0.8},  # A search tunes it.
            at={"depth": 54},
        ),
        "A deeper S-ResNet is better": Claim(
            f"paper-{data}-depth",
            "depth",
            lambda a, b: (a, b) == (54, small_depth),
            networks={"arch": "sresnet", "p_s": 0.8},
        ),
        "`p_s` = 0.8 is best": Claim(f"paper-{data}-ps", "p_s", lambda a, _: a == 0.8),
    }
