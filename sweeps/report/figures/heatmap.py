"""The figure of a heat map, with each value written in its cell."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle

from depthsweep.sweeps.analysis.heatmap import HeatMap
from depthsweep.sweeps.report.figures import canvas
from depthsweep.sweeps.report.wording import axis_label, one_line, rounded


def draw_heatmap(axes: Axes, heat: HeatMap) -> None:
    means = [cell.mean for cell in heat.cells if cell.mean is not None]
    if not means:
        raise canvas.NothingToDraw("No results yet")
    grid = np.full((len(heat.rows), len(heat.columns)), np.nan)
    for cell in heat.cells:
        grid[cell.row, cell.column] = np.nan if cell.mean is None else cell.mean
    usual = _without_outliers(means)
    norm = canvas.colour_norm(usual)
    beyond = (min(means) < min(usual)) + 2 * (max(means) > max(usual))
    axes.set_facecolor("#F4F5F7")
    colours = canvas.COLOUR_MAP.with_extremes(under="black", over="#FFF9D6")
    mesh = axes.pcolormesh(grid, cmap=colours, norm=norm, edgecolors="w", linewidth=0.5)
    arrows = ["neither", "min", "max", "both"][beyond]
    bar = axes.figure.colorbar(mesh, ax=axes, label=axis_label(heat.metric), extend=arrows)
    bar.outline.set_visible(False)
    if isinstance(norm, LogNorm):
        canvas.log_ticks(bar.ax.yaxis, usual)

    middle = norm.inverse(0.55)
    size = 8.5 if len(heat.columns) <= 8 else 6.5
    for cell in heat.cells if max(grid.shape) <= 14 else []:
        dark = cell.mean is not None and cell.mean < middle
        absent = "no value" if cell.state == "complete" else cell.state
        axes.text(
            cell.column + 0.5,
            cell.row + 0.5,
            rounded(cell.mean, means) if cell.mean is not None else absent,
            ha="center",
            va="center",
            color="white" if dark else "black",
            fontsize=size - (cell.mean is None),
            fontweight="bold" if cell.best else "normal",
            in_layout=False,
        )
    across = [one_line(label, 22) for label in heat.columns]
    axes.set_xticks(np.arange(len(across)) + 0.5, across, **canvas.label_rotation(across))
    axes.set_yticks(np.arange(len(heat.rows)) + 0.5, [one_line(label, 22) for label in heat.rows])
    axes.set(xlabel=axis_label(heat.x), ylabel=axis_label(heat.y))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    shared = any(cell.trials > 1 for cell in heat.cells)
    note = f"Each cell shows its best trial by {heat.ranked_by}" * shared
    for cell in heat.cells:
        if cell.best:
            corner = cell.column + 0.02, cell.row + 0.03
            frame = Rectangle(corner, 0.96, 0.94, fill=False, color=canvas.COLOURS[1], linewidth=2)
            axes.add_patch(frame).set_label(f"best by {heat.ranked_by}: trial {cell.trial}")
            canvas.legend(axes, note)


def _without_outliers(means: list[float]) -> list[float]:
    """One hopeless setting would otherwise leave all the others a single colour."""
    low, high = np.percentile(means, [25, 75], method="nearest")
    reach = 4 * (high - low) or np.inf
    return [mean for mean in means if low - reach <= mean <= high + reach]
