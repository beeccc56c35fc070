"""Whether the best trials lie at the edge of a range, so that better values may lie beyond it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from statistics import fmean, stdev

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import flatten, show, signature
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.spec.dimensions import Continuum, Dimension
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.spec.space import ABSENT, Axis, make_axes
from depthsweep.trainers.interface import Parameter

_LEADERS, _TRIALS_FOR_EACH = 3, 5
_EDGE, _NEAR = 0.1, 0.25
"""The shares of a range in which the best trial must lie, and the other leaders."""


def warnings(sweep: Sweep, trials: Sequence[Trial], idle: Collection[str] = ()) -> Iterator[str]:
    """A search may drift to an edge of an `idle` parameter, which is known not to matter."""
    ranked = scope.best_first(sweep, scope.searched(trials))
    too_early = not sweep.state.ended and len(ranked) < _LEADERS * _TRIALS_FOR_EACH
    if len(ranked) < 3 or too_early or scope.objective(sweep).others:
        return
    spec, objective, declared = spec_of(sweep), scope.objective(sweep), {}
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
            is_at_edge = gaps[0] <= _EDGE and max(gaps) <= _NEAR and name not in idle
            if is_at_edge and _has_room(end, side, declared.get(name)):
                if scope.is_grid(sweep) and not _improves_outward(sweep, trials, name, axis, side):
                    continue
                who = f"The {len(leaders)} best trials lie" if gaps[1:] else "The best trial lies"
                tried = _values_judged(sweep, trials, axis)
                nearer = sum(_gap(dimension, value, end, side) < min(gaps) for value in tried)
                against = f"{nearer} trial{'s' * (nearer > 1)} nearer to it did worse"
                yield (
                    f"{who} at the {('lower', 'upper')[side]} edge of {name} ({show(end)}), "
                    f"so better values may lie beyond it{f', though {against}' * bool(nearer)}."
                )


def _improves_outward(
    sweep: Sweep, trials: Sequence[Trial], name: str, axis: Axis, side: int
) -> bool:
    """In a grid, the best value of a parameter that does nothing is mostly at an edge too."""
    objective, ranked = scope.objective(sweep), scope.best_first(sweep, scope.searched(trials))
    others = [other for other in scope.chosen(sweep, scope.differing(ranked)) if other != name]
    rows: dict[object, dict[float, float]] = defaultdict(dict)
    for trial in (trial for trial in ranked if axis.read(trial.params) is not ABSENT):
        row = rows[signature(flatten(trial.params), others)]
        row[axis.read(trial.params)] = objective.score(trial.metrics) or 0.0
    inward = sorted({value for row in rows.values() for value in row}, reverse=bool(side))[:3]
    whole = [row for row in rows.values() if len(inward) > 1 and {*inward[:2]} <= row.keys()]
    if not (gains := [row[inward[1]] - row[inward[0]] for row in whole]):
        return False
    summaries = [trial.summary(objective.metric) for trial in ranked]
    if errors := [one.sd / math.sqrt(one.n) for one in summaries if one.sd is not None]:
        error = math.sqrt(2) * math.hypot(*errors) / math.sqrt(len(errors))
        # The best trial's own row is the first, and it was picked for its luck too.
        return gains[0] > 3 * error or fmean(gains) > 2 * error / math.sqrt(len(gains))
    if len(gains) > 3:
        return fmean(gains) > 2 * stdev(gains) / math.sqrt(len(gains))
    scores = ([row[value] for value in inward if value in row] for row in whole)
    return all(own == sorted(set(own)) for own in scores)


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
