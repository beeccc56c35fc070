"""The figure of a curve: lines with bands for a grid, a scatter and its best for a search."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from depthsweep.sweeps.analysis.curves import (
    ALL_TRIALS,
    Baseline,
    Curve,
    Measurement,
    Point,
    Series,
)
from depthsweep.sweeps.analysis.gradients import GradientCurve
from depthsweep.sweeps.analysis.parameters import Setting
from depthsweep.sweeps.report.figures import canvas
from depthsweep.sweeps.report.figures.canvas import GREY, INK, Scale
from depthsweep.sweeps.report.figures.model import draw_model, make_room_for
from depthsweep.sweeps.report.wording import axis_label
from depthsweep.sweeps.spec.values import identity

_MOST_SERIES = 10
_MOST_BASELINES = 6
_MOST_STEPS = 16
_BASELINE_STEP = 0.018
"""How far right of the axes each further baseline ends, as a share of their width."""
_BASELINE_DASHES = [(0, (10, 3)), (0, (1, 2)), (0, (6, 2, 1, 2)), (0, (3, 3)), (0, (1, 5)), "-"]


def draw_curve(axes: Axes, curve: Curve) -> None:
    points = [point for series in curve.series for point in series.points]
    values: list[Measurement] = [*points, *curve.baselines]
    if not values:
        axes.set(xlabel=axis_label(curve.x), ylabel=axis_label(curve.metric))
        states = Counter(gap.state for gap in curve.missing)
        tally = ", ".join(f"{count} {state}" for state, count in states.items())
        waiting = not states or not all(state.ended for state in states)
        message = f"No results{' yet' * waiting}"
        raise canvas.NothingToDraw(f"{message}: {tally}" if tally else message)
    xs = [point.x for point in points] + [gap.x for gap in curve.missing if not gap.baseline]
    predicted = curve.model.points if curve.model else []
    scale = Scale([*xs, *(point.x for point in predicted)] or [""])
    scale.label_x(axes, curve.x)
    means = [value.mean for value in values] + [point.mean for point in predicted]
    canvas.metric_axis(axes, curve.metric, means)
    shown = _leading_series(curve.series) if curve.kind == "grid" else []
    if shown:
        _grid(axes, curve, shown, scale)
    elif curve.series:
        _search(axes, curve, scale)
    if curve.model:
        draw_model(axes, curve.model, scale)
    _baselines(axes, curve.baselines, shown)
    _missing_markers(axes, curve, scale)
    cut = _set_y_limits(axes, values, curve)
    if curve.model:
        make_room_for(axes, curve.model)
    canvas.legend(axes, _legend_note(curve, values, cut))


def _legend_note(curve: Curve, values: Sequence[Measurement], cut: bool) -> str:
    least, most = min(value.n for value in values), max(value.n for value in values)
    if curve.note:
        return curve.note
    averaged = f"; averaged over {', '.join(curve.averaged_over)}" if curve.averaged_over else ""
    if most == 1 and curve.model:
        return "One seed per point"
    if most == 1:
        return f"One seed per point, so no intervals{averaged}"
    seeds = str(most) if least == most else f"{least} to {most}"
    mean = "Geometric mean" if isinstance(curve, GradientCurve) else "Mean"
    return (
        f"{mean} of {seeds} seeds with its 95% t interval{averaged}"
        + cut * " (some run off the axes)"
    )


def _rank(value: Measurement) -> float:
    return value.rank or math.inf


def _leading_series(series: list[Series]) -> list[Series]:
    """As many as can be told apart: the best of each kind, such as ResNet, then the next best."""
    if len(series) <= _MOST_SERIES:
        return series
    ordered = sorted(series, key=lambda one: min(map(_rank, one.points)))
    kinds = {tuple(one.setting): one for one in reversed(ordered)}
    labels = list(dict.fromkeys(one.label for one in [*kinds.values(), *ordered]))[:6]
    return [one for one in series if one.label in labels]


def _grid(axes: Axes, curve: Curve, shown: list[Series], scale: Scale) -> None:
    for index, series in enumerate(shown):
        missing = [scale(m.x) for m in curve.missing if m.label == series.label and not m.baseline]
        # Side by side where nothing joins the points, so that their error bars do not overlap.
        shift = 0.0 if scale.numeric else 0.6 * ((index + 0.5) / len(shown) - 0.5)
        band_alpha = min(0.18, 0.45 / len(shown))
        label = canvas.legend_label(curve.metric if series.label == ALL_TRIALS else series.label)
        style = canvas.style(index) | {"label": label}
        _line(axes, series.points, missing, scale, style, band_alpha, shift)
    labels = {series.label for series in shown}
    rest = [[(scale(p.x), p.mean) for p in s.points] for s in curve.series if s.label not in labels]
    if rest:
        if scale.numeric:
            axes.add_collection(LineCollection(rest, colors=GREY, linewidths=0.5, zorder=0.9))
        x, y = np.concatenate(rest).T
        axes.plot(x, y, ".", color=GREY, ms=3, zorder=0.9, label=f"{len(rest)} other settings")


def _line(
    axes: Axes,
    points: Sequence[Point],
    missing: list[float],
    scale: Scale,
    style: dict[str, Any],
    band_alpha: float,
    shift: float = 0.0,
) -> None:
    """A line that breaks at each gap, with a band, or with bars where points stand alone."""
    rows = [(scale(p.x) + shift, p.mean, *(p.ci95 or (math.nan, math.nan))) for p in points]
    rows += [(x, math.nan, math.nan, math.nan) for x in missing]
    x, y, low, high = np.array(sorted(rows, key=lambda row: row[0])).T
    if axes.get_yscale() == "log":
        low = np.maximum(low, np.nanmin(y) / 1000)
    alone = ~np.isnan(low)
    if scale.numeric:
        axes.fill_between(x, low, high, color=style["color"], alpha=band_alpha, linewidth=0)
        padded = np.pad(alone, 1)
        alone &= ~padded[:-2] & ~padded[2:]
    else:
        style = style | {"linestyle": "none"}
    axes.vlines(x[alone], low[alone], high[alone], color=style["color"], linewidth=1, alpha=0.6)
    axes.plot(x, y, **style, zorder=3)


def _search(axes: Axes, curve: Curve, scale: Scale) -> None:
    complete = curve.series[0]
    x, y = [scale(p.x) for p in complete.points], [p.mean for p in complete.points]
    canvas.scatter(axes, x, y, complete.label)
    for index, series in enumerate(lines := curve.series[1:]):
        points, label, style = series.points, series.label, canvas.style(index)
        if scale.numeric and len(points) > _MOST_STEPS:
            if len(lines) > 1:
                x, y = [scale(p.x) for p in points], [p.mean for p in points]
                axes.plot(x, y, "o", color=style["color"], alpha=0.5, ms=4.5, mew=0)
            points = _best_in_bins(points, scale)
            label = label.replace(" at each ", " in each eighth of ", 1)
        shift = 0.0 if scale.numeric else 0.6 * ((index + 0.5) / len(lines) - 0.5)
        _line(axes, points, [], scale, style | {"label": canvas.legend_label(label)}, 0.15, shift)


def _best_in_bins(points: list[Point], scale: Scale) -> list[Point]:
    """On a continuous axis every trial is the best at its own x, which shows nothing."""
    x = np.array([scale(point.x) for point in points])
    x = np.log(x) if scale.log else x
    bins = np.digitize(x, np.linspace(x.min(), x.max(), 9)[1:-1])
    return [min((points[i] for i in np.flatnonzero(bins == b)), key=_rank) for b in np.unique(bins)]


def _baselines(axes: Axes, baselines: list[Baseline], shown: list[Series]) -> None:
    """Horizontal lines. Their intervals stand in the margin, where they hide no curve."""
    leading = {one.trial for one in sorted(baselines, key=_rank)[:_MOST_BASELINES]}
    across = axes.get_yaxis_transform()
    used: Counter[str] = Counter()
    for place, one in enumerate((one for one in baselines if one.trial in leading), 1):
        # With the colour and marker of the series that it is the baseline of, if just one.
        shared = [_shared(one.setting, series.setting) for series in shown]
        most = max(shared, default=0)
        matched = most > 0 and shared.count(most) == 1
        look: dict[str, Any]
        look = canvas.style(shared.index(most)) if matched else {"color": INK, "marker": "o"}
        look |= {"linestyle": _BASELINE_DASHES[used[look["color"]]], "markerfacecolor": "white"}
        used[look["color"]] += 1
        end = 1 + _BASELINE_STEP * place
        common: dict[str, Any] = {"transform": across, "linewidth": 0.9, "clip_on": False}
        if one.ci95:
            axes.plot([end] * 2, one.ci95, color=look["color"], gid="margin", **common)
        label = f"baseline: {one.label}"
        axes.plot([0, end], [one.mean] * 2, markevery=[1], label=label, **look, **common)
    if rest := [one.mean for one in baselines if one.trial not in leading]:
        label = f"{len(rest)} other baselines (right edge)"
        axes.hlines(rest, 0.98, 1, GREY, linewidth=0.6, transform=across, label=label)


def _shared(one: Setting, other: Setting) -> int:
    return sum(name in other and identity(other[name]) == identity(one[name]) for name in one)


def _missing_markers(axes: Axes, curve: Curve, scale: Scale) -> None:
    """Marks above the axes, where they look like no value; a row for each way of ending."""
    ended = {gap.state for gap in curve.missing}
    # A baseline has no x. It is marked where baselines end, since the edge would read as a value.
    beyond, _ = (axes.transAxes + axes.transData.inverted()).transform((1 + _BASELINE_STEP, 0))
    for row, state in enumerate(state for state in canvas.STATE_MARKERS if state in ended):
        missing = [gap for gap in curve.missing if gap.state == state]
        name = f"no {curve.metric}" if state == "complete" else state
        named = curve.kind == "grid" and len(missing) == 1 and missing[0].label != ALL_TRIALS
        x = [beyond if gap.baseline else scale(gap.x) for gap in missing]
        without = sum(gap.baseline for gap in missing)
        count = f"{len(x)}, of which {without} with no {curve.x}" if without else len(x)
        axes.plot(
            x,
            [1.03 + 0.04 * row] * len(x),
            canvas.STATE_MARKERS[state],
            color=INK,
            markersize=6,
            markeredgewidth=1 if len(x) < 30 else 0.5,
            transform=axes.get_xaxis_transform(),
            clip_on=False,
            scalex=False,
            gid="missing",
            label=f"{name}: {missing[0].label}" if named else f"{name} ({count})",
        )


def _set_y_limits(axes: Axes, values: Sequence[Measurement], curve: Curve) -> bool:
    """Fit the y axis to the means. Returns whether that cut off an unusually wide interval."""
    log = axes.get_yscale() == "log"
    means = np.array([value.mean for value in values])
    ends = np.array([end for value in values for end in value.ci95 or ()] or means)
    if log:
        means, ends = np.log(means), np.log(np.maximum(ends, means.min() / 1000))
    room = np.ptp(means) * (0.1 if log or curve.kind == "search" else 0.6) or np.ptp(ends)
    if curve.kind == "grid" and not log:  # A frame narrower than the noise would magnify it.
        room = max(room, np.median([np.ptp(value.ci95 or [0.0]) for value in values]))
    if len(values) <= 3 and not log:
        room = max(room, np.ptp(ends))
    low = max(min(ends.min(), means.min()), means.min() - room)
    high = min(max(ends.max(), means.max()), means.max() + room)
    if not log and curve.metric.endswith("error") and means.min() >= 0:
        low = max(low, 0)
    span = (high - low) or abs(high) * 0.2 or 1
    low, high = low - span * 0.05, high + span * 0.05
    bottom, top = np.exp([low, high]) if log else (low, high)
    axes.set_ylim(bottom, top)
    for bar in (line for line in axes.lines if line.get_gid() == "margin"):
        bar.set(ydata=np.clip(np.asarray(bar.get_ydata()), bottom, top), clip_on=False)
    return bool(ends.min() < low or ends.max() > high)
