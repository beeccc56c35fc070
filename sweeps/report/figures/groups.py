"""The figure of a comparison of groups: their means, beside their differences from the first."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from depthsweep.sweeps.analysis.groups import GroupComparison
from depthsweep.sweeps.analysis.parameters import fits_axis
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.report.figures import canvas
from depthsweep.sweeps.report.figures.canvas import COLOURS, GREY, INK
from depthsweep.sweeps.report.wording import axis_label, one_line


def draw_groups(axes: Axes, comparison: GroupComparison) -> None:
    groups = comparison.groups
    if not (means := [group.mean for group in groups if group.mean is not None]):
        raise canvas.NothingToDraw("No results yet")
    if not all(map(fits_axis, means)):
        raise canvas.NothingToDraw("Some values are too large to draw; the table has them")
    stacked = canvas.is_narrow(axes)
    panels = axes.figure.add_gridspec(*((2, 1) if stacked else (1, 2)))
    axes.set_subplotspec(panels[0])
    gaps = axes.figure.add_subplot(panels[1], sharey=axes)
    for row, group in enumerate(groups):
        _estimate(axes, row, group.mean, group.ci95)
        _estimate(gaps, row, group.difference, group.difference_ci95)
        if group.verdict:
            gaps.text(1.02, row, group.verdict, va="center", transform=gaps.get_yaxis_transform())
    gaps.axvline(0, color=INK, linewidth=0.8)
    if margin := comparison.margin:
        gaps.axvspan(-margin, margin, color=GREY, alpha=0.3, linewidth=0)
    names = [one_line(group.name, 14 if stacked else 28) for group in groups]
    axes.set_yticks(range(len(groups)), names)
    axes.set(ylim=(len(groups) - 0.5, -0.5), ylabel=one_line(comparison.heading, 20))
    axes.set_xlabel(axis_label(comparison.metric))
    gaps.set_xlabel(f"Difference from {one_line(names[0], 24)}")
    gaps.tick_params(labelleft=stacked, left=stacked)
    gaps.spines["left"].set_visible(stacked)
    for panel in (axes, gaps):
        panel.use_sticky_edges = False
        panel.xaxis.set_major_locator(MaxNLocator(3 if stacked else 5))
        panel.grid(axis="x")
    sizes = [group.n for group in groups if group.n] or [0]
    least, most = min(sizes), max(sizes)
    count = str(most) if least == most else f"{least} to {most}"
    note = f"Means of {count} {comparison.counted}, with 95% intervals"
    note = f"{note}; the margin is shaded" if margin else note
    axes.figure.supxlabel(canvas.fitted(axes, note), fontsize=8)
    canvas.set_height(axes, 1.8 + 0.55 * len(groups) if stacked else 1.2 + 0.35 * len(groups))


def _estimate(axes: Axes, row: int, centre: float | None, ci95: Interval | None) -> None:
    colour = COLOURS[row % len(COLOURS)]
    if ci95:
        axes.plot(ci95, [row, row], color=colour, marker="|", markersize=6)
    if centre is not None:
        axes.plot([centre], [row], "o", color=colour, markersize=5.5)
