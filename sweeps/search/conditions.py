"""Which parameters a point would use, learnt from the trials, since Optuna is never told."""

import numpy as np

from depthsweep.sweeps.search.gaussian_process import Array


class Conditions:
    """A parameter that some trials lack is taken to depend on the one that best tells them apart.

    Rows of `places` are trials, with NaN for each parameter that they did not use.
    """

    def __init__(self, places: Array) -> None:
        used = ~np.isnan(places)
        self._rules = []
        counts = used.sum(axis=0)
        # Parents first, so that a child of an unused parent is unused.
        for child in np.argsort(-counts, kind="stable"):
            if not 0 < counts[child] < len(places):
                continue
            parents = np.flatnonzero(used[used[:, child]].all(axis=0) & (counts > counts[child]))
            if len(parents):
                columns = np.nan_to_num(places[:, parents], nan=-1.0)
                order = columns.argsort(axis=0, kind="stable")
                columns, uses = np.take_along_axis(columns, order, 0), used[order, child]
                # A change among equal values is a contradiction. Fewer values are a simpler rule.
                changes, steps = uses[1:] != uses[:-1], np.diff(columns, axis=0) > 0
                faults = (changes * np.where(steps, 1, 3)).sum(axis=0) + 2 * steps.mean(axis=0)
                best = faults.argmin()
                edges = (columns[1:, best] + columns[:-1, best]) / 2
                self._rules.append((child, parents[best], edges, uses[:, best]))

    def mask(self, places: Array) -> Array:
        """A copy with NaN for each parameter that would not be used."""
        places = places.copy()
        for child, parent, edges, uses in self._rules:
            nearest = edges.searchsorted(np.nan_to_num(places[:, parent], nan=-1.0))
            places[~uses[nearest], child] = np.nan
        return places
