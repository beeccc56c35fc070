"""The paper's claims, each judged by the effects or the `versus` of a recorded sweep."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

from benchmarks.paper.recorded import load, sweep_of
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import values_of
from depthsweep.sweeps.analysis.sentences import plus_minus
from depthsweep.sweeps.domain.records import Trial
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


@dataclass(frozen=True)
class Claim:
    sweep: str
    parameter: str
    says_lower: Callable[[Any, Any], bool]
    enough: Callable[[Iterable[bool]], bool] = all
    """Whether all of its pairs must bear it out, or any."""

    def verdict(self) -> str:
        """With the pair that speaks most clearly."""
        trials = load(self.sweep)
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
        return f"**{word}**: {shown.first} minus {shown.second} is {gap}"

    def _pairs_claimed(self, trials: list[Trial]) -> int:
        values = values_of([trial.params for trial in trials], self.parameter)
        return sum(self.says_lower(a, b) for a, b in permutations(values, 2))

    def _pairs(self, trials: list[Trial]) -> Iterable[_Pair]:
        if not trials:
            return
        sweep = sweep_of(self.sweep)
        if sweep.spec.get("versus"):
            found = versus(sweep, trials).differences
        else:
            every = effects(sweep, trials, scope.training_goal(sweep)).effects
            found = [one for one in every if one.parameter == self.parameter]
        for one in filter(lambda one: one.ci95, found):
            (low, high), tested = one.ci95, (one.p_value, one.verdict == EQUAL)
            if self.says_lower(one.a, one.b):
                yield _Pair(one.a, one.b, one.difference, (low, high), *tested)
            elif self.says_lower(one.b, one.a):
                yield _Pair(one.b, one.a, -one.difference, (-high, -low), *tested)


def of(data: str, comparison: str, small_depth: int) -> dict[str, Claim]:
    return {
        "Plain networks get harder to train past 10 layers": Claim(
            f"paper-plain-{data}", "depth", lambda a, b: a == 10 < b, enough=any
        ),
        "S-ResNet beats ResNet": Claim(comparison, "arch", lambda a, _: a == "sresnet"),
        "Deeper is better": Claim(
            f"paper-{data}-depth", "depth", lambda a, b: (a, b) == (54, small_depth)
        ),
        "`p_s` = 0.8 is best": Claim(f"paper-{data}-ps", "p_s", lambda a, _: a == 0.8),
    }
