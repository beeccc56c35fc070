"""Whether one parameter's effect depends on another's value, tested as a whole."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from depthsweep.sweeps.analysis.design import Design
from depthsweep.sweeps.analysis.noise import Contrasts, Floats, summed_noise

_MOST_WORK = 3_000_000
"""In pairs of parameters times trials, which keeps a page quick."""
_SEEDS_PER_LOOK = 1.25
_SHARED_NOISE_LEVEL = 0.02


def tested_pairs(
    design: Design, names: Sequence[str], *, looks_at: int, rounding: float
) -> dict[tuple[str, str], float]:
    """The p-value of each two parameters' interaction, corrected for their number.

    `looks_at` is the number of seeds, if some were added after a look at the results.
    """
    pairs = list(combinations(names, 2))
    if len(pairs) * len(design.values) > _MOST_WORK:
        return {}
    found = {pair: p for pair in pairs for p in _p_value(design, *pair, rounding)}
    # There is no confidence sequence for an F test, so each possible look has its share.
    looks = max(1.0, np.log(max(1, looks_at)) / np.log(_SEEDS_PER_LOOK))
    return {pair: min(1.0, p * len(found) * looks) for pair, p in found.items()}


def _p_value(design: Design, first: str, second: str, rounding: float) -> Iterator[float]:
    """Yields nothing if the trials do not cross two levels of each."""
    rows, columns = _crossed_levels(design, first, second)
    if min(len(rows), len(columns)) < 2:
        return
    sides = [design.at(first, a) & design.at(second, b) for a, b in product(rows, columns)]
    # Centring the cells takes out the luck that a seed brings to all of them.
    if not (cells := design.contrasts([first, second], sides, np.eye(len(sides)) - 1 / len(sides))):
        return
    whole = np.kron(_orthonormal(len(rows)), _orthonormal(len(columns)))
    if cells.combined(whole).total_noise.error <= rounding:
        return
    if design.grid and _are_independent(cells, whole):
        cells = _as_independent(cells)
    # An effect that grows steadily with an ordered parameter is the commonest, and easier to find.
    steady = np.kron(_steady(design, first, rows), _steady(design, second, columns))
    tests = (cells.combined(weights) for weights in (whole, steady))
    p_values = [one.p_value_of_all() if one.total_noise.error else 1.0 for one in tests]
    yield min(2 * min(p_values), max(p_values))  # This is Simes's correction.


def _as_independent(cells: Contrasts) -> Contrasts:
    """Each cell has a variance of its own, to which all of its runs contribute."""
    count = len(cells.values)
    kept = 1 - 1 / count
    variances = np.diagonal(cells.covariances, axis1=1, axis2=2).T / kept
    noises = [summed_noise(own, cells.df * kept) for own in variances]
    return Contrasts.of_independent_means(np.eye(count), cells.values, noises)


def _are_independent(cells: Contrasts, weights: Floats) -> bool:
    """Not if a seed moves whole rows or columns. The interaction is then the less noisy."""
    from scipy.special import fdtrc

    own, pooled = (one.combined(weights).total_noise for one in (cells, _as_independent(cells)))
    return bool(fdtrc(pooled.df, own.df, (pooled.error / own.error) ** 2) > _SHARED_NOISE_LEVEL)


def _steady(design: Design, name: str, levels: Sequence[int]) -> Floats:
    if name not in design.ordered:
        return _orthonormal(len(levels))
    places = np.array(levels) - np.mean(levels)
    return np.asarray(places / np.linalg.norm(places))[None]


def _crossed_levels(design: Design, first: str, second: str) -> tuple[list[int], list[int]]:
    """Levels of each, such that all their combinations have a result."""
    has_result = np.zeros((len(design.levels[first]) + 1, len(design.levels[second]) + 1), bool)
    has_result[tuple(design.level_of[name][design.has_result] for name in (first, second))] = True
    # The last row and column have taken the trials that lack the parameter.
    kept = [list(range(size - 1)) for size in has_result.shape]
    while all(kept) and not (cells := has_result[np.ix_(*kept)]).all():
        filled = [cells.mean(axis=1), cells.mean(axis=0)]
        axis = int(filled[1].min() < filled[0].min())
        axis = axis if len(kept[axis]) > 2 else int(len(kept[1]) > 2)
        del kept[axis][int(filled[axis].argmin())]
    return kept[0], kept[1]


def _orthonormal(levels: int) -> Floats:
    from scipy.linalg import helmert

    return np.asarray(helmert(levels))
