"""The outcome of `versus`, in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis.finding import Claim
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.analysis.sentences import (
    amount,
    gap,
    is_real,
    listed,
    plus_minus,
    span,
    unit,
)
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.studies.equal_searches import interrupted_searches
from depthsweep.sweeps.studies.versus.comparison import (
    EQUAL,
    Difference,
    Versus,
    leader,
    without_result,
)

_MOST_PAIRS, _MOST_MEANS = 3, 3


def headline(sweep: Sweep, trials: Sequence[Trial], found: Versus) -> str:
    name, metric = found.parameter, found.metric
    if not found.differences:
        return f"The values of {name} cannot be compared: no repeat gave a result for two of them."
    has_failures = any(t.group and t.state is TrialState.FAILED for t in trials)
    is_uneven = has_failures or interrupted_searches(sweep, trials)
    opening = "With equal budgets" if is_uneven else "Tuned equally"
    if without_result(sweep, trials, found):
        opening += ", and where they gave results"
    if len(found.differences) == 1:
        return f"{opening}, {_of_pair(sweep, found, found.differences[0])}."
    best, pairs = leader(sweep, found)
    rivals = {EQUAL: list[str](), "open": list[str]()}
    for pair in pairs:
        if pair.verdict != f"{'a' if pair.a is best else 'b'} is better":
            other = pair.b if pair.a is best else pair.a
            rivals[EQUAL if pair.verdict == EQUAL else "open"].append(show(other))
    first = f"{name}={show(best)}"
    if not any(rivals.values()):
        return f"{opening}, {first} is better in {metric} than {len(pairs)} other values."
    doubts = [f"{listed(rivals['open'], 'or')} may be better"] if rivals["open"] else []
    if rivals[EQUAL]:
        doubts.append(f"it equals {listed(rivals[EQUAL])} within {_margin(sweep, found)}")
    return f"{opening}, {first} leads in {metric}, but {', and '.join(doubts)}."


def claims(sweep: Sweep, found: Versus, repeats: int) -> Iterator[Claim]:
    if found.differences[1:]:
        _, of_leader = leader(sweep, found)
        telling = [pair for pair in found.differences if pair in of_leader or is_real(pair)]
        # The leader's closest rivals decide what to use.
        telling.sort(key=lambda pair: (pair not in of_leader, abs(pair.difference)))
        for pair in telling[:_MOST_PAIRS]:
            size = abs(pair.difference) if is_real(pair) else 0.0
            yield Claim(f"{_of_pair(sweep, found, pair)}.", found.parameter, size)
    if not found.differences:
        return
    counts = " or ".join(map(str, sorted({pair.n for pair in found.differences})))
    basis = f"over {counts} searches of each, with their winners rerun on fresh seeds"
    means = [
        f"{plus_minus(group.mean, group.ci95)} with {found.parameter}={show(group.value)}"
        for group in found.groups
        if group.n == repeats and group.mean is not None and group.ci95
    ]
    # With a search lost, the means are of other repeats than the differences, and may disagree.
    if len(means) == len(found.groups) <= _MOST_MEANS:
        yield Claim(f"The mean {found.metric} is {listed(means)}, {basis}.", found.parameter)
    else:
        yield Claim(f"That is {basis}.")


def caveats(sweep: Sweep, trials: Sequence[Trial], found: Versus) -> Iterator[str]:
    failed = Counter(t.group.arm for t in trials if t.group and t.state is TrialState.FAILED)
    interrupted = Counter(search.arm for search in interrupted_searches(sweep, trials))
    lost = without_result(sweep, trials, found)
    for arm, group in enumerate(found.groups):
        label = f"{found.parameter}={show(group.value)}"
        if count := interrupted[arm]:
            yield (
                f"{count} of the searches with {label} lost trials to a request to stop, and "
                f"{'is' if count == 1 else 'are'} left out as not tuned equally."
            )
        if arm in lost:
            yield f"{lost[arm]} of the searches with {label} gave no rerun winner."
        if failed[arm]:
            yield f"{failed[arm]} of the trials with {label} failed, so it was tuned on fewer."


def names_of(found: Versus, pair: Difference) -> str:
    return f"{found.parameter}={show(pair.a)} and {found.parameter}={show(pair.b)}"


def _margin(sweep: Sweep, found: Versus) -> str:
    assert found.margin
    if found.is_margin_given:
        return f"{found.margin:g}{unit(sweep, found.metric)}"
    return f"one run's noise ({amount(sweep, found.metric, found.margin)})"


def _of_pair(sweep: Sweep, found: Versus, pair: Difference) -> str:
    metric, names = found.metric, names_of(found, pair)
    if pair.ci95 is None:
        size = amount(sweep, metric, abs(pair.difference))
        return f"{names} differ in {metric} by {size}, with no spread to judge by"
    if is_real(pair) and pair.verdict != EQUAL:
        text = gap(sweep, metric, found.parameter, pair)
        if found.is_margin_given and min(map(abs, pair.ci95)) < (found.margin or 0):
            return f"{text}, which may be less than the margin of {_margin(sweep, found)}"
        return text
    ends = f"the first minus the second is {span(pair.ci95)}{unit(sweep, metric)}"
    if pair.verdict == EQUAL:
        return f"{names} are equal in {metric} within {_margin(sweep, found)}: {ends}"
    return f"{names} cannot be told apart: in {metric}, {ends}"
