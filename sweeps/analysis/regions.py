"""Finds the part of a sweep's space in which something happened far more often than elsewhere.

A region is one condition on a parameter, or two together. Each is judged by Fisher's exact test,
corrected for all the regions that could have done as well by chance (Tarone's union bound).
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis.parameters import Setting, is_number, show, values_of
from depthsweep.sweeps.spec.values import identity

_ALPHA = 0.025
"""For single conditions, and again for pairs."""
_ALPHA_IF_EXACT = 0.075
"""For a region that holds every event and nothing else, which few regions can do."""
_PRICE_OF_A_CONDITION = 3.0
"""In the logarithm of p. Some second condition always trims a few trials by chance."""
_MOST_CUTS, _MOST_CONDITIONS, _MOST_VALUES = 64, 400, 12
_MOST_EVENTS, _MOST_OTHERS = 500, 3000

Mask = NDArray[np.bool_]


class Condition(NamedTuple):
    parameter: str
    relation: Literal["=", ">=", "<="]
    value: Any

    def holds(self, setting: Setting) -> bool:
        if self.parameter not in setting:
            return False
        own = setting[self.parameter]
        if self.relation == "=":
            return identity(own) == identity(self.value)
        return is_number(own) and (
            own >= self.value if self.relation == ">=" else own <= self.value
        )

    def __str__(self) -> str:
        wording = {"=": "{}={}", ">=": "{} from {} up", "<=": "{} up to {}"}[self.relation]
        return wording.format(self.parameter, show(self.value))


class Region(NamedTuple):
    conditions: tuple[Condition, ...]

    def holds(self, setting: Setting) -> bool:
        return all(condition.holds(setting) for condition in self.conditions)

    def __str__(self) -> str:
        first, last = self.conditions[0], self.conditions[-1]
        if first != last and first.parameter == last.parameter:
            low, high = sorted([first.value, last.value])
            return f"{first.parameter} from {show(low)} to {show(high)}"
        return " and ".join(map(str, sorted(self.conditions, key=lambda c: c.relation != "=")))


def find(
    settings: Sequence[Setting], names: Sequence[str], events: Sequence[bool]
) -> Region | None:
    """The region that best accounts for the events, unless chance could have put them there."""
    happened = np.array(events, dtype=bool)
    if not 2 <= happened.sum() < len(happened) or not names:
        return None
    # The tables below grow with the trials and the events. Fisher's test is as true of a sample.
    rng, sample = np.random.default_rng(0), list[int]()
    for among, most in ((happened, _MOST_EVENTS), (~happened, _MOST_OTHERS)):
        sample += rng.permutation(np.flatnonzero(among))[:most].tolist()
    happened, sampled = happened[sorted(sample)], [settings[k] for k in sorted(sample)]
    cuts = min(_MOST_CUTS, max(4, _MOST_CONDITIONS // (2 * len(names))))
    candidates = [found for name in names for found in _conditions(sampled, name, cuts)]
    if not candidates:
        return None
    inside = np.array([mask for _, mask in candidates], dtype=float)
    # For each pair of conditions: its trials, its events, and a sum that tells its set of trials.
    labels = np.random.default_rng(0).integers(2**36, size=len(happened))
    sizes, hits, sets = ((inside * each) @ inside.T for each in (1, happened, labels))
    singles, pairs = np.diag_indices(len(inside)), np.triu_indices(len(inside), 1)
    is_new = ~np.isin(sets[pairs], sets[singles])
    passed = []
    for rows, columns in (singles, (pairs[0][is_new], pairs[1][is_new])):
        _, unique = np.unique(sets[rows, columns], return_index=True)
        if not len(unique):
            continue
        unique.sort()
        at = rows[unique], columns[unique]
        best, log_p = _most_unlikely(sizes[at].astype(int), hits[at].astype(int), happened)
        is_exact = sizes[at][best] == hits[at][best] == happened.sum()
        if log_p <= np.log(_ALPHA_IF_EXACT if is_exact else _ALPHA):
            chosen = sorted({at[0][best], at[1][best]})
            passed.append(
                (log_p + (0 if is_exact else _PRICE_OF_A_CONDITION * len(chosen)), chosen)
            )
    if not passed:
        return None
    chosen = min(passed, key=lambda found: found[0])[1]
    return _tightened(Region(tuple(candidates[k][0] for k in chosen)), settings, events)


def _conditions(
    settings: Sequence[Setting], name: str, most_cuts: int
) -> Iterator[tuple[Condition, Mask]]:
    """Equalities come first, so that an end of a list is named as a value and not as a range."""
    values = values_of(settings, name)
    if len(values) <= _MOST_VALUES or not all(map(is_number, values)):
        own = np.array([identity(s[name]) if name in s else "" for s in settings])
        for value in values[:_MOST_CUTS]:
            if (mask := own == identity(value)).sum() > 1:
                yield Condition(name, "=", value), mask
    numbers = [value for value in values if is_number(value) and abs(value) < 1e300]
    places = {identity(value): place for place, value in enumerate(numbers)}
    own = np.array([places.get(identity(s.get(name)), np.nan) for s in settings])
    cuts = np.linspace(0, len(numbers), min(len(numbers), most_cuts) + 1)[1:-1]
    for cut in np.round(cuts).astype(int):
        yield Condition(name, ">=", numbers[cut]), own >= cut
        yield Condition(name, "<=", numbers[cut - 1]), own < cut


def _most_unlikely(
    sizes: NDArray[np.int_], hits: NDArray[np.int_], happened: Mask
) -> tuple[int, float]:
    """Which region, and the logarithm of the chance that any would hold so many events."""
    total, events = len(happened), int(happened.sum())
    log_factorial = np.concatenate([[0.0], np.cumsum(np.log(np.arange(1, total + 1)))])

    def log_choose(n: Any, k: Any) -> Any:
        ways = log_factorial[n] - log_factorial[k.clip(0, n)] - log_factorial[(n - k).clip(0, n)]
        return np.where((k >= 0) & (k <= n), ways, -np.inf)

    distinct, row, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    size, inside = distinct[:, None], np.arange(events + 1)
    chances = log_choose(events, inside) + log_choose(total - events, size - inside)
    chances -= log_choose(total, size)
    tails = np.logaddexp.accumulate(chances[:, ::-1], axis=1)[:, ::-1]
    best = int(tails[row, hits].argmin())
    as_unlikely = np.where(tails <= tails[row[best], hits[best]] + 1e-9, tails, -np.inf).max(axis=1)
    return best, float(np.logaddexp.reduce(as_unlikely + np.log(counts)))


def _tightened(region: Region, settings: Sequence[Setting], events: Sequence[bool]) -> Region:
    """Each range starts at a value at which the event did happen."""
    struck = [s for s, event in zip(settings, events, strict=True) if event and region.holds(s)]

    def tight(condition: Condition) -> Condition:
        if condition.relation == "=":
            return condition
        nearest = min if condition.relation == ">=" else max
        return condition._replace(value=nearest(s[condition.parameter] for s in struck))

    return Region(tuple(map(tight, region.conditions)))
