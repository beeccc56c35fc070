"""Which parameters the runs let us tell apart, given that nobody designed them for that."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis.parameters import Setting
from depthsweep.sweeps.spec.values import identity, is_number

Codes = NDArray[np.int64]
_ABSENT = -1
_MOVE_TOGETHER = 0.85
"""A correlation of ranks. A choice that splits a number's values into halves gives 0.87."""
_LEAST_TO_CORRELATE, _MOST_TO_CORRELATE, _MOST_CHOICES = 8, 2000, 12


class Configurations:
    """Different settings, with each parameter's values as whole numbers."""

    def __init__(self, settings: Sequence[Setting], without: Sequence[str] = ()) -> None:
        self._settings = settings
        self._codes: dict[str, Codes] = {}
        for name in dict.fromkeys(name for setting in settings for name in setting):
            known: dict[str, int] = {}
            codes = np.array(
                [
                    known.setdefault(identity(setting[name]), len(known))
                    if name in setting
                    else _ABSENT
                    for setting in settings
                ]
            )
            if codes.min() < codes.max() and name not in without:
                self._codes[name] = codes
        self._levels = {name: len(np.unique(codes)) for name, codes in self._codes.items()}

    def __len__(self) -> int:
        return len(self._settings)

    def _decides(self, first: Codes, second: Codes) -> bool:
        """Whether the second never changes unless the first does."""
        return len(np.unique(first * (len(self) + 2) + second)) == len(np.unique(first))

    def conditional(self) -> dict[str, str]:
        """The parameters whose presence another decides, as `optimizer` does for `momentum`.

        With one value that comes with some values of a number, it has rather changed with that.
        """
        found: dict[str, str] = {}
        for name, codes in self._codes.items():
            is_present = (codes != _ABSENT).astype(np.int64)
            for other, theirs in self._codes.items() if not is_present.all() else ():
                is_a_cause = self._levels[name] > 2 or not self._is_numeric(other)
                is_a_choice = self._levels[other] <= _MOST_CHOICES and _ABSENT not in theirs
                if is_a_cause and is_a_choice and self._decides(theirs, is_present):
                    found.setdefault(name, other)
        return found

    def partly_set(self) -> list[str]:
        return [name for name, codes in self._codes.items() if _ABSENT in codes]

    def _is_numeric(self, name: str) -> bool:
        values = (setting.get(name) for setting in self._settings[:_MOST_TO_CORRELATE])
        return all(value is None or is_number(value) for value in values)

    def together(self) -> list[list[str]]:
        """The sets in which none ever changed without all the others."""
        groups: dict[bytes, list[str]] = {}
        for name, codes in self._codes.items():
            if _ABSENT not in codes:  # Codes count up from the first setting, so theirs are equal.
                groups.setdefault(codes.tobytes(), []).append(name)
        return [sorted(names) for names in groups.values() if len(names) > 1]

    def _factors(self) -> dict[str, Codes]:
        """What varies, with one parameter standing for each set that changed together."""
        followers = {name for names in self.together() for name in names[1:]}
        return {
            name: codes
            for name, codes in self._codes.items()
            if name not in followers and codes.max() > 0
        }

    def _has_neighbour(self, name: str, factors: dict[str, Codes]) -> NDArray[np.bool_]:
        """For each setting, whether another differs from it in this parameter alone."""
        own, key = factors[name], np.zeros(len(self), np.int64)
        for other, codes in factors.items():
            comes_with_it = self._decides(own, codes == _ABSENT) and _ABSENT in codes
            if other != name and not comes_with_it:
                key = np.unique(key * (len(self) + 2) + codes, return_inverse=True)[1]
        lowest, highest = np.full(len(self), len(self)), np.full(len(self), _ABSENT)
        np.minimum.at(lowest, key[own != _ABSENT], own[own != _ABSENT])
        np.maximum.at(highest, key, own)
        return (lowest < highest)[key]

    @property
    def share_of_the_grid(self) -> float:
        """Of all the combinations of the values that occur."""
        sizes = (int(codes.max()) + 1 for codes in self._factors().values())
        return len(self) / math.prod(sizes)

    @property
    def look_drawn(self) -> bool:
        """Whether most settings are unlike all others in several ways, as those of a search are."""
        if any(2 * self._levels[name] > len(self) for names in self.together() for name in names):
            return True  # Numbers that never repeat only seem to change together.
        factors = self._factors()
        near = [self._has_neighbour(name, factors) for name in factors]
        return bool(near) and 2 * int(np.any(near, axis=0).sum()) < len(self)

    def never_changed_alone(self) -> dict[str, list[str]]:
        """Each with those that changed whenever it did, if there are any."""
        factors = self._factors()
        return {
            name: [n for n in factors if n != name and self._decides(factors[n], codes)]
            for name, codes in factors.items()
            if not self._has_neighbour(name, factors).any()
        }

    def derived(self) -> list[str]:
        """Of a designed grid: the defaults and expressions, which only follow from its axes."""
        axes = {name: codes for name, codes in self._codes.items() if codes.max() > 0}
        found: list[str] = []
        while spare := [
            name
            for name in axes
            if self._tell_all_apart(axes, but=name) and not self._may_be_a_condition(name, axes)
        ]:
            # Without the right one, the rest come nearest to a whole grid.
            found.append(max(reversed(spare), key=self._levels.__getitem__))
            del axes[found[-1]]
        is_a_search = len(axes) == 1 and len(self) > _MOST_CHOICES
        return [] if is_a_search else found

    def _may_be_a_condition(self, name: str, axes: dict[str, Codes]) -> bool:
        """Whether a later parameter may vary with one of its values, and else have a default.

        That one then seems to decide this, and would be credited with its effect.
        """
        later = [*axes][[*axes].index(name) + 1 :]
        return self._levels[name] == 2 and any(
            self._levels[other] > 2 and self._decides(axes[other], axes[name]) for other in later
        )

    def _tell_all_apart(self, axes: dict[str, Codes], but: str) -> bool:
        # That a conditional parameter is absent does not stand in for the choice behind that.
        others = [codes.clip(0) for name, codes in axes.items() if name != but]
        return bool(others) and np.unique(others, axis=1).shape[1] == len(self)

    def correlated(self) -> dict[str, list[str]]:
        """Of a search's settings: the parameters that rose and fell with others."""
        import pandas as pd

        step = len(self) // _MOST_TO_CORRELATE + 1
        columns = {}
        for name, codes in self._codes.items():
            if self._is_numeric(name) and codes.max() > 1:
                values = [setting.get(name) for setting in self._settings[::step]]
                columns[name, 0] = pd.to_numeric(pd.Series(values), errors="coerce").rank()
                continue
            for level in range(min(codes.max() + 1, _MOST_CHOICES)):
                is_level = pd.Series(codes[::step] == level, dtype=float)
                columns[name, level] = is_level.where(codes[::step] != _ABSENT)
        keys = list(columns)
        table = pd.DataFrame(dict(enumerate(columns.values())))
        strengths = table.corr(min_periods=min(len(self), _LEAST_TO_CORRELATE)).abs().to_numpy()
        found: dict[str, list[str]] = {}
        for i, j in combinations(range(len(keys)), 2):
            a, b = keys[i][0], keys[j][0]
            if a != b and strengths[i, j] >= _MOVE_TOGETHER and b not in found.get(a, ()):
                found.setdefault(a, []).append(b)
                found.setdefault(b, []).append(a)
        return found
