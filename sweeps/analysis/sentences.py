"""Effects, and the outcome of `versus`, in plain words."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from depthsweep.sweeps.analysis.compare import rounding
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.analysis.versus import EQUAL, Difference, Group, Versus
from depthsweep.sweeps.domain.records import Sweep, is_script
from depthsweep.sweeps.domain.summary import Interval

_MOST_PARAMETERS = 6


def in_percent(sweep: Sweep, metric: str) -> bool:
    """Only of an image classifier's errors do we know the unit."""
    return bool(sweep.data) and not is_script(sweep.spec) and metric.endswith("_error")


def amount(sweep: Sweep, metric: str, size: float) -> str:
    return rounded(size) + _unit(sweep, metric)


def _unit(sweep: Sweep, metric: str) -> str:
    return " points" * in_percent(sweep, metric)


def rounded(size: float, like: float | None = None) -> str:
    """To two digits, or to the decimals of another number that has two."""
    like = abs(size if like is None else like)
    if not 1e-4 <= like < 1e6:
        return f"{size:.2g}"
    return f"{size:.{max(0, 1 - math.floor(math.log10(like)))}f}"


def plus_minus(mean: float, ci95: Interval) -> str:
    half = ci95[1] - mean
    if half <= rounding([mean]):
        return f"{mean:.4g}"
    if not 1e-4 <= half < 1e6:
        return f"{mean:.4g} ± {half:.2g}"
    return f"{rounded(mean, like=half)} ± {rounded(half)}"


def _is_real(one: Effect | Difference) -> bool:
    return one.p_value is not None and one.p_value < ALPHA and one.ci95 is not None


def _gap(sweep: Sweep, metric: str, name: str, one: Effect | Difference) -> str:
    assert one.ci95
    lower, higher = (one.a, one.b) if one.difference < 0 else (one.b, one.a)
    least, most = sorted(map(abs, one.ci95))
    return (
        f"{metric} is {amount(sweep, metric, abs(one.difference))} lower with {name}={show(lower)} "
        f"than with {name}={show(higher)} ({rounded(least)} to {rounded(most)})"
    )


def _bound(pairs: Sequence[Effect]) -> float | None:
    """The largest difference that the intervals allow. None if one of them is missing."""
    ends = [max(map(abs, one.ci95)) for one in pairs if one.ci95]
    return max(ends) if len(ends) == len(pairs) else None


def of_effects(sweep: Sweep, found: Effects) -> Iterator[str]:
    """A sentence for each parameter that can be judged, the largest real effect first."""
    metric = found.metric
    groups = [list(own) for _, own in groupby(found.effects, lambda effect: effect.parameter)]
    groups.sort(key=lambda own: -max((abs(e.difference) for e in own if _is_real(e)), default=0))
    for own in groups[:_MOST_PARAMETERS]:
        name = own[0].parameter
        others = " and ".join(dict.fromkeys(other for one in own for other in one.depends_on))
        but = f", but that average misleads: the effect depends on {others}" if others else ""
        if real := list(filter(_is_real, own)):
            yield f"{_gap(sweep, metric, name, max(real, key=lambda e: abs(e.difference)))}{but}."
        elif (bound := _bound(own)) is not None:
            values = list(dict.fromkeys(show(value) for one in own for value in (one.a, one.b)))
            size = amount(sweep, metric, bound)
            if name in found.compared_in_full:
                yield f"{name} makes no difference to {metric} larger than {size}{but}."
            elif len(own) == math.comb(len(values), 2):
                listed = f"{name}={', '.join(values[:-1])} and {values[-1]}"
                yield f"On average, {listed} differ in {metric} by no more than {size}{but}."
    if more := groups[_MOST_PARAMETERS:]:
        yield f"The table of effects has {len(more)} more parameter{'s' * (len(more) > 1)}."


def _of_pair(sweep: Sweep, found: Versus, one: Difference) -> str:
    metric, name = found.metric, found.parameter
    pair = f"{name}={show(one.a)} and {name}={show(one.b)}"
    if one.ci95 is None:
        gap = amount(sweep, metric, abs(one.difference))
        return f"{pair} differ in {metric} by {gap}, with no spread to judge by."
    margin = found.margin and f"{found.margin:g}{_unit(sweep, metric)}"
    if _is_real(one) and one.verdict != EQUAL:
        may_be_small = found.margin and min(map(abs, one.ci95)) < found.margin
        doubt = f", which may be less than the margin of {margin}" * bool(may_be_small)
        return f"Tuned equally, {_gap(sweep, metric, name, one)}{doubt}."
    half = one.ci95[1] - one.difference
    gap, low, high = (rounded(value, like=half) for value in (one.difference, *one.ci95))
    estimate = f"the first minus the second is {gap}{_unit(sweep, metric)} ({low} to {high})"
    if one.verdict == EQUAL:
        return f"Tuned equally, {pair} are equal within {margin} in {metric}: {estimate}."
    nor = f", nor called equal within {margin}" * bool(margin)
    return f"Tuned equally, {pair} cannot be told apart{nor}: in {metric}, {estimate}."


def _of_group(name: str, group: Group) -> str:
    assert group.mean is not None and group.ci95
    return f"{plus_minus(group.mean, group.ci95)} with {name}={show(group.value)}"


def of_versus(sweep: Sweep, found: Versus) -> Iterator[str]:
    name, repeats = found.parameter, sweep.spec["versus"]["repeats"]
    yield from (_of_pair(sweep, found, one) for one in found.differences)
    if found.differences:
        counts = " or ".join(map(str, sorted({one.n for one in found.differences})))
        yield f"That is over {counts} searches of each, with their winners rerun on fresh seeds."
    # With a search lost, the means are of other repeats than the differences, and may disagree.
    if all(group.n == repeats and group.ci95 for group in found.groups):
        means = (_of_group(name, group) for group in found.groups)
        yield f"The mean {found.metric} is {', and '.join(means)}."
    for group in found.groups:
        if lost := repeats - group.n:
            yield f"{lost} of the searches with {name}={show(group.value)} gave no rerun winner."
