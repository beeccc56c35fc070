"""The next step of `versus`: the repeats that would settle what is still open."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from depthsweep.sweeps.analysis import next_step, scope
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.finding import NextStep
from depthsweep.sweeps.analysis.sentences import is_real
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.spec.limits import MAX_REPEATS, MAX_TRIALS
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.versus.comparison import EQUAL, Difference, Versus, leader
from depthsweep.sweeps.studies.versus.sentences import names_of


def step(
    sweep: Sweep, trials: Sequence[Trial], found: Versus
) -> NextStep | Literal["settled"] | None:
    if not _can_forecast(sweep, found):
        return None
    if (plan := _plan(sweep, trials, found)) is None:
        return "settled"
    pair, total = plan
    runs = sum(len(trial.seeds) for trial in trials) * (total - pair.n) / pair.n
    return next_step.step(
        sweep,
        trials,
        promise=f"probably show which of {names_of(found, pair)} is better, or that neither is",
        command=f"depthsweep extend {sweep.id} --repeats {total}",
        change={"repeats": total},
        runs=round(runs),
    )


def caveats(sweep: Sweep, trials: Sequence[Trial], found: Versus) -> Iterator[str]:
    is_open = _can_forecast(sweep, found) and _open_pairs(sweep, found)
    if is_open and _plan(sweep, trials, found) is None:
        most = _most_repeats(trials, found.groups[0].n)
        yield f"Even {most} searches of each might not settle it, as their results vary so much."


def _can_forecast(sweep: Sweep, found: Versus) -> bool:
    """Not if searches were lost, or a budget of time would keep further ones from starting."""
    spec = spec_of(sweep)
    is_whole = spec.versus and all(group.n == spec.versus.repeats for group in found.groups)
    has_spread = all(pair.standard_error for pair in found.differences)
    can_go_on = sweep.state is SweepState.FINISHED and not (sweep.closed or spec.time_budget)
    return bool(is_whole and has_spread and can_go_on)


def _open_pairs(sweep: Sweep, found: Versus) -> list[Difference]:
    """The leader's, the closest first."""
    pairs = (p for p in leader(sweep, found)[1] if p.verdict != EQUAL and not is_real(p))
    return sorted(pairs, key=lambda pair: abs(pair.difference))


def _most_repeats(trials: Sequence[Trial], repeats: int) -> int:
    room = MAX_TRIALS * repeats // len(scope.searched(trials))
    return min(MAX_REPEATS, room)


@dataclass(frozen=True, kw_only=True)
class _OnePair(Effects):
    """A difference to forecast by itself, though its test allows for all the pairs."""

    pairs: int

    def comparisons(self, parameter: str) -> float:
        return self.pairs


def _plan(sweep: Sweep, trials: Sequence[Trial], found: Versus) -> tuple[Difference, int] | None:
    """An open pair, and the total of repeats that will probably settle it."""
    pairs = math.comb(len(found.groups), 2)
    for pair in _open_pairs(sweep, found):
        effect = Effect(
            parameter=found.parameter,
            a=pair.a,
            b=pair.b,
            difference=pair.difference,
            ci95=pair.ci95,
            p_value=pair.p_value,
            verdict=pair.verdict,
            standard_error=pair.standard_error,
            df=pair.n - 1,
        )
        most = _most_repeats(trials, pair.n)
        alone = _OnePair(metric=found.metric, effects=[effect], margin=found.margin, pairs=pairs)
        if total := next_step.seeds_to_settle(alone, found.parameter, pair.n, most):
            return pair, total
    return None
