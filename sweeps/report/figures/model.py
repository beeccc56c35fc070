"""A model's curve and its band, drawn behind a search's trials."""

import numpy as np
from matplotlib.axes import Axes

from depthsweep.sweeps.analysis.curves import ModelCurve
from depthsweep.sweeps.report.figures.canvas import INK, Scale

_LABEL = "model, averaged over the other parameters, with its 95% band"
_BESIDE_THE_TRIALS = 0.2


def draw_model(axes: Axes, model: ModelCurve, scale: Scale) -> None:
    x, y, low, high = np.array([(scale(p.x), p.mean, *p.ci95) for p in model.points]).T
    if axes.get_yscale() == "log":
        low = np.maximum(low, y.min() / 1000)
    if not scale.numeric:
        axes.vlines(x + _BESIDE_THE_TRIALS, low, high, color=INK, linewidth=6, alpha=0.15)
        axes.plot(x + _BESIDE_THE_TRIALS, y, "_", color=INK, markersize=12, label=_LABEL)
        return
    axes.fill_between(x, low, high, color=INK, alpha=0.1, linewidth=0, zorder=0.8)
    axes.plot(x, y, color=INK, linewidth=1.4, label=_LABEL)
    if len(model.good) > 1 and len(model.good) < len(model.points):
        ends = [scale(model.good[0]), scale(model.good[-1])]
        along_the_bottom = axes.get_xaxis_transform()
        axes.plot(
            ends,
            [0.012] * 2,
            color=INK,
            linewidth=4,
            alpha=0.5,
            solid_capstyle="butt",
            transform=along_the_bottom,
            label="good range",
        )


def make_room_for(axes: Axes, model: ModelCurve) -> None:
    """For the curve, and the band where it is of a usual width."""
    means = np.array([point.mean for point in model.points])
    room = np.median([np.ptp(point.ci95) for point in model.points]) * 0.6
    bottom, top = axes.get_ylim()
    lowest = means.min() - room
    if axes.get_yscale() == "log":
        lowest = max(lowest, means.min() / 2)
    axes.set_ylim(min(bottom, lowest), max(top, means.max() + room))
