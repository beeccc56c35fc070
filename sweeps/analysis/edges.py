"""Whether the best trials lie at the edge of a range, so that better values may lie beyond it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.spec.dimensions import Continuum, Dimension
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import ABSENT, Axis, make_axes
from depthsweep.trainers.interface import Parameter

_LEADERS, _TRIALS_FOR_EACH = 3, 5
_EDGE, _NEAR = 0.1, 0.25
"""The shares of a range in which the best trial must lie, and the other leaders."""


def warnings(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    ranked = scope.best_first(sweep, scope.searched(trials))
    too_early = not sweep.state.ended and len(ranked) < _LEADERS * _TRIALS_FOR_EACH
    if len(ranked) < 3 or too_early or any(map(sweep.spec.get, ("metrics", "versus", "pbt"))):
        return
    spec, objective, declared = Spec.from_json(sweep.spec), scope.objective(sweep), {}
    with suppress(LookupError):  # Results outlast the plug-in that made them.
        declared = {one.name: one for one in spec.make_trainer().parameters or ()}
    count = min(_LEADERS, max(1, len(scope.searched(trials)) // _TRIALS_FOR_EACH))
    tied = sum(objective.rank_key(trial) == objective.rank_key(ranked[0]) for trial in ranked)
    leaders = ranked[: max(count, tied)]
    for name, axis in make_axes(spec).items():
        dimension, values = axis.dimension, [axis.read(trial.params) for trial in leaders]
        if not dimension.ordered or (dimension.size or 3) < 3 or any(v is ABSENT for v in values):
            continue
        ends = [dimension.low, dimension.high] if isinstance(dimension, Continuum) else None
        for side, end in enumerate(ends or dimension.ends()):
            gaps = [_gap(dimension, value, end, side) for value in values]
            if gaps[0] <= _EDGE and max(gaps) <= _NEAR and _has_room(end, side, declared.get(name)):
                who = f"The {len(leaders)} best trials lie" if gaps[1:] else "The best trial lies"
                tried = _values_judged(sweep, trials, axis)
                nearer = sum(_gap(dimension, value, end, side) < min(gaps) for value in tried)
                against = f"{nearer} trial{'s' * (nearer > 1)} nearer to it did worse"
                yield (
                    f"{who} at the {('lower', 'upper')[side]} edge of {name} ({show(end)}), "
                    f"so better values may lie beyond it{f', though {against}' * bool(nearer)}."
                )


def _values_judged(sweep: Sweep, trials: Sequence[Trial], axis: Axis) -> list[float]:
    """Of the feasible trials that ended with a result."""
    objective = scope.objective(sweep)
    values = (
        axis.read(trial.params)
        for trial in scope.left_to_the_search(sweep, trials)
        if trial.state.ended and objective.standing(trial) and not objective.broken_by(trial)
    )
    return [value for value in values if value is not ABSENT]


def _gap(dimension: Dimension, value: float, end: float, side: int) -> float:
    place = dimension.position(value)
    return 0.0 if value == end else 1.0 if place is None else abs(side - place)


def _has_room(end: float, side: int, declared: Parameter | None) -> bool:
    """Few parameters can go below 0, and none past its trainer's bound."""
    return end != 0 and (declared is None or end != (declared.low, declared.high)[side])
