"""Turns long series into lines that are quick to draw, and that still show every spike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Places = NDArray[np.intp]
_APART = 1e-8


class Line(NamedTuple):
    """Arrays of one length, in order of `x`."""

    x: Array
    y: Array
    """The smoothed value, or the mean of several."""
    low: Array
    high: Array
    """The least and the greatest of the values behind `y`, which are never smoothed."""
    runs: Array
    """How many runs have a value there."""

    def at(self, places: Places | slice) -> "Line":
        return Line(*(column[places] for column in self))


def line_of(x: Array, values: Array, smoothing: float) -> Line:
    """One run's whole series. It is smoothed before anything is left out."""
    y, known = smoothed(values, smoothing), np.flatnonzero(~np.isnan(x))
    line = Line(x, y, values, values, np.ones(len(x)))
    line = line.at(known[np.argsort(x[known], kind="stable")])
    if np.all(np.diff(line.x)):
        return line
    # Quick steps are heard at one time, and a mean would see only the last of them.
    return line._replace(x=line.x + _APART * (np.arange(len(known)) - line.x.searchsorted(line.x)))


def smoothed(values: Array, weight: float) -> Array:
    """An exponential moving average that is not drawn towards 0 at its start, as TensorBoard's."""
    if not weight:
        return values
    from scipy.signal import lfilter  # It is slow to import.

    sums, weights = lfilter([1 - weight], [1, -weight], [values, np.ones(len(values))])
    average: Array = sums / weights
    return average


def within(line: Line, start: float, end: float) -> Line:
    """With one more point on either side, so that the line reaches the chart's edges."""
    first = int(np.searchsorted(line.x, start)) - 1
    return line.at(slice(max(0, first), int(np.searchsorted(line.x, end, "right")) + 1))


def extremes(lows: Array, highs: Array, starts: Places) -> Places:
    """For the stretches that begin at `starts`, the places of each one's lowest and highest."""
    lengths = np.diff(starts, append=len(lows))
    found = []
    for values, pick in (lows, np.minimum), (highs, np.maximum):
        matches = np.flatnonzero(values == np.repeat(pick.reduceat(values, starts), lengths))
        found.append(matches[np.searchsorted(matches, starts)])
    return np.union1d(*found)


def thinned_places(lows: Array, highs: Array, most: int) -> Places:
    """At most `most` places: the first, the last, and the extremes of equal stretches."""
    if (count := len(lows)) <= most:
        return np.arange(count)
    starts = np.linspace(0, count, (most - 2) // 2, endpoint=False).astype(np.intp)
    return np.union1d(extremes(lows, highs, starts) if len(starts) else starts, [0, count - 1])


def thinned(line: Line, most: int) -> Line:
    """Keeps the extremes of the line and of its range, and where the count of runs changes."""
    if len(line.x) <= most:
        return line
    of_range = thinned_places(line.low, line.high, most // 2)
    changes = np.flatnonzero(np.diff(line.runs))
    of_line = thinned_places(line.y, line.y, most // 2)
    return line.at(np.unique(np.concatenate([of_range, of_line, changes, changes + 1])))


def mean_of(lines: Sequence[Line], most: int) -> Line:
    """At each x, the mean of the lines that reach it. Between its points a line is straight."""
    if len(lines) == 1:
        return lines[0]
    x = np.unique(np.concatenate([thinned(line, most).x for line in lines]))
    total, count, runs = np.zeros((3, len(x)))
    low, high = np.full(len(x), np.inf), np.full(len(x), -np.inf)
    for line in lines:
        span = slice(np.searchsorted(x, line.x[0]), np.searchsorted(x, line.x[-1], "right"))
        total[span] += np.interp(x[span], line.x, line.y)
        count[span] += 1
        runs[span] += np.floor(np.interp(x[span], line.x, line.runs))
        low[span] = np.minimum(low[span], np.interp(x[span], line.x, line.low))
        high[span] = np.maximum(high[span], np.interp(x[span], line.x, line.high))
    return Line(x, total / count, low, high, runs)


def places_in_epochs(epochs_ended: Array, epochs_done: int) -> Array:
    """Spreads each epoch's steps evenly over it, so that its last step lies at its number.

    An unfinished epoch is taken to be no shorter than the one before it.
    """
    firsts = np.flatnonzero(np.diff(epochs_ended, prepend=-1))
    counts = np.diff(firsts, append=len(epochs_ended))
    is_unfinished = epochs_ended[-1] >= epochs_done
    lengths = np.append(counts[:-1], counts[-2:].max()) if is_unfinished else counts
    ranks = np.arange(1, len(epochs_ended) + 1) - np.repeat(firsts, counts)
    places: Array = epochs_ended + ranks / np.repeat(lengths, counts)
    return places
