"""The figure of results against their cost."""

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from depthsweep.sweeps.analysis.front import Front
from depthsweep.sweeps.report.figures import canvas

_COSTS = {"seconds": "Training time per seed (s)", "model_size": "Model size (weights)"}


def draw_front(axes: Axes, front: Front) -> None:
    axes.set_xlabel(_COSTS.get(front.cost, front.cost))
    if not front.points:
        cost = front.cost.replace("seconds", "time")
        raise canvas.NothingToDraw(f"No results with a known {cost} yet")
    costs = [point.cost for point in front.points]
    canvas.metric_axis(axes, front.metric, [point.mean for point in front.points])
    if canvas.spans_decades(costs, 10):
        axes.set_xscale("log")
        canvas.log_ticks(axes.xaxis, costs)
    if front.cost == "model_size":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if edge := [point for point in front.points if point.on_front]:
        x, y = [point.cost for point in edge], [point.mean for point in edge]
        label = f"front by {front.ranked_by}, with trial numbers"
        axes.plot(x, y, drawstyle="steps-post", zorder=2.1, label=label, **canvas.style(0))
    if rest := [point for point in front.points if not point.on_front]:
        x, y = [point.cost for point in rest], [point.mean for point in rest]
        canvas.scatter(axes, x, y, "other complete trials")
    axes.margins(0.06, 0.09)
    axes.autoscale_view()
    # From the best down, leaving out the numbers that would overlap.
    last = None
    for point in reversed(edge):
        place = axes.transData.transform((point.cost, point.mean))
        if last is None or abs(place[0] - last[0]) > 28 or abs(place[1] - last[1]) > 14:
            last = place
            axes.annotate(
                str(point.trial),
                (point.cost, point.mean),
                xytext=(-3, -10),
                textcoords="offset points",
                ha="right",
                fontsize=7.5,
                color=canvas.COLOURS[0],
            )
    canvas.legend(axes)
