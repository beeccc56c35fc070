"""Figures of trials: learning curves, parallel coordinates and importance."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter

from depthsweep.sweeps.analysis.learning import Learning
from depthsweep.sweeps.analysis.parameters import describe, names_in, show, show_each
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.report.figures import canvas
from depthsweep.sweeps.report.figures.canvas import COLOURS, GREY, INK, Scale
from depthsweep.sweeps.report.wording import one_line

_BEST_SHOWN = 3
_MOST_AXES = 9
_ABSENT = -0.12


def draw_learning(axes: Axes, learning: Learning) -> None:
    axes.set_xlabel("Epoch")
    if not learning.trials:
        raise canvas.NothingToDraw("No epochs yet")
    canvas.learning_axes(axes, learning.metric, [m for one in learning.trials for m in one.means])
    leaders = [one for one in learning.trials[:_BEST_SHOWN] if one.state == "complete"]
    for index, one in enumerate(leaders):
        every, layer = 1 + len(one.epochs) // 20, 5 - index / 10
        style = canvas.style(index)
        label = f"trial {one.trial}: {describe(one.params, 3)}".removesuffix(": ")
        axes.plot(one.epochs, one.means, markevery=every, zorder=layer, label=label, **style)
    if rest := [one for one in learning.trials if one not in leaders]:
        # One line with gaps draws much faster than hundreds of lines.
        x = [epoch for one in rest for epoch in [*one.epochs, math.nan]]
        y = [value for one in rest for value in [*one.means, math.nan]]
        dot = "." if any(len(one.epochs) == 1 for one in rest) else ""
        width = 0.8 if len(rest) < 50 else 0.3
        label = f"{'other ' * bool(leaders)}trials ({len(rest)})"
        axes.plot(x, y, color=GREY, linewidth=width, marker=dot, markersize=2, label=label)
    for state in "pruned", "diverged", "failed":
        if ends := [(one.epochs[-1], one.means[-1]) for one in rest if one.state == state]:
            marker, label = canvas.STATE_MARKERS[state], f"{state} ({len(ends)})"
            axes.plot(*np.transpose(ends), marker, color=INK, mew=0.7, label=label)
    canvas.legend(axes)


def draw_parallel(axes: Axes, data: tuple[str, list[Ranked]]) -> None:
    """A line for each ranked trial, through its varied parameters to the goal metric."""
    metric, ranked = data
    names = names_in(one.params for one in ranked)
    if not names:
        raise canvas.NothingToDraw("No parameter varies" if ranked else "No results yet")
    left_out, names = max(0, len(names) - _MOST_AXES), names[:_MOST_AXES]
    scores = [one.score.mean for one in ranked]
    scale = Scale(scores)
    scale.log = canvas.spans_decades(scores, 8)
    columns = []
    for column, name in enumerate(names):
        values = [one.params[name] for one in ranked if name in one.params]
        place = _parallel_axis(axes, column, Scale(values), absent=len(values) < len(ranked))
        columns.append(
            [place(one.params[name]) if name in one.params else _ABSENT for one in ranked]
        )
    columns.append(list(map(_parallel_axis(axes, len(names), scale, measured=True), scores)))

    lines = [list(enumerate(heights)) for heights in zip(*columns, strict=True)]
    shades = canvas.colour_norm(scores)(np.array(scores))
    darkest_best = shades if scores[0] <= scores[-1] else 1 - shades
    too_many = len(lines) > 60
    # The best are drawn last, on top.
    bundle = LineCollection(
        lines[::-1],
        colors=canvas.COLOUR_MAP(darkest_best[::-1]),
        linewidths=0.6 if too_many else 1.2,
        alpha=0.45 if too_many else 0.8,
    )
    axes.add_collection(bundle)
    best = f"best: trial {ranked[0].trial}"
    axes.plot(*np.transpose(lines[0]), "o-", color=COLOURS[1], linewidth=2.2, label=best)
    labels = [one_line(name, 20) for name in [*names, metric]]
    axes.set_xticks(range(len(labels)), labels, **canvas.label_rotation(labels))
    axes.set(yticks=[], xlim=(-0.1 * len(names), len(names) * 1.1))
    axes.set_ylim(min(map(min, columns)) - 0.06 if _ABSENT in np.array(columns) else -0.06, 1.06)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    note = f"Lines are complete trials, darker for a better {metric}"
    note += f"; {left_out} more parameters are not shown" * bool(left_out)
    canvas.legend(axes, note)


def _parallel_axis(
    axes: Axes, column: int, scale: Scale, absent: bool = False, measured: bool = False
) -> Callable[[Any], float]:
    """Draw one of the parallel axes, and return what places a value on it, from 0 to 1."""
    warp: Callable[[float], float] = math.log if scale.log else float
    low, high = warp(scale(scale.values[0])), warp(scale(scale.values[-1]))

    def place(value: Any) -> float:
        return (warp(scale(value)) - low) / (high - low) if high > low else 0.5

    ticks = scale.values[:: 1 + len(scale.values) // 14]
    labels = show_each(ticks, 3)
    if scale.numeric and (len(scale.values) > 8 or measured) and high > low:
        space = np.geomspace if scale.log else np.linspace
        ticks = list(space(scale(scale.values[0]), scale(scale.values[-1]), 5))
        labels = [show(tick, 3) for tick in ticks]
    marks = [(place(tick), one_line(label, 16)) for tick, label in zip(ticks, labels, strict=True)]
    axes.plot([column] * 2, [0, 1], color=INK, linewidth=0.8)
    for height, text in marks + [(_ABSENT, "none")] * absent:
        axes.annotate(
            text,
            (column, height),
            xytext=(6 if measured else -6, 0),
            textcoords="offset points",
            ha="left" if measured else "right",
            va="center",
            fontsize=7.5,
            bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1},
        )
    return place


def draw_importance(axes: Axes, importance: Mapping[str, float]) -> None:
    """Shares by parameter, largest first."""
    if not importance:
        raise canvas.NothingToDraw("Importance needs several complete trials that differ")
    names = list(importance)[:20]
    shares = [importance[name] for name in names]
    canvas.set_height(axes, 1.0 + 0.3 * len(names))
    bars = axes.barh(range(len(names)), shares, height=0.6, color=COLOURS[0])
    axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3)
    axes.set_yticks(range(len(names)), [one_line(name, 32) for name in names])
    axes.set(xlabel="Share of importance", xlim=(0, max(shares) * 1.1 or 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
