"""Tests whether a trial matches any of a spec's `exclude` rules."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from depthsweep.sweeps.spec.parameter import Match
from depthsweep.sweeps.spec.values import is_number


class Exclusions:
    """A grid tests every point, so the rules that each value matches are cached as a bit mask."""

    def __init__(self, rules: Sequence[Mapping[str, Match]]) -> None:
        self._rules = rules
        self.names = {name for rule in rules for name in rule}
        self._thresholds: dict[str, list[float]] = {name: [] for name in self.names}
        for rule in rules:
            for name, match in rule.items():
                named: Sequence[Any] = match.values or (match.min, match.max)
                self._thresholds[name] += filter(is_number, named)
        for thresholds in self._thresholds.values():
            thresholds.sort()
        self._cache: dict[Hashable, int] = {}

    def excludes(self, found: Mapping[str, Any]) -> bool:
        """`found` has a trial's value for each of `names`."""
        met = (1 << len(self._rules)) - 1
        for name, value in found.items():
            if not (met := met & self._rules_matching(name, value)):
                break
        return bool(met)

    def _rules_matching(self, name: str, value: Any) -> int:
        key: Hashable
        if is_number(value):
            # No rule tells apart two numbers that lie between the same thresholds.
            thresholds = self._thresholds[name]
            key = name, bisect_left(thresholds, value), bisect_right(thresholds, value)
        else:
            key = name, repr(value)
        if key not in self._cache:
            self._cache[key] = sum(
                1 << index
                for index, rule in enumerate(self._rules)
                if name not in rule or rule[name].accepts(value)
            )
        return self._cache[key]
