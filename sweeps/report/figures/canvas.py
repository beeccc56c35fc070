"""What all figures share: the style, the axes' scales, and turning a drawing into files."""

import io
import math
import textwrap
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from depthsweep.sweeps.analysis.parameters import (
    distinct,
    fits_axis,
    is_logarithmic,
    show,
    show_each,
)
from depthsweep.sweeps.report.wording import axis_label, one_line
from depthsweep.sweeps.spec.values import identity

Data = TypeVar("Data")

# Okabe and Ito's colours, less the yellow that is lost on white, and three of Paul Tol's.
COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #882255 #999933 #332288".split()  # noqa: SIM905
MARKERS = "os^DvPX<>p"
DASHES: list[Any] = ["-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5))]
STATE_MARKERS = {"pruned": "1", "diverged": "x", "failed": "+", "cancelled": "|", "complete": "_"}
"""Markers for the states in which a trial can end without a value."""
COLOUR_MAP = matplotlib.colormaps["cividis"]  # Dark to light, so it also works in greyscale.
GREY, INK = "#B8BCC2", "#444444"

_WIDTH, _HEIGHT = 6.8, 4.0
_NARROW_WIDTH, _NARROW_HEIGHT = 3.4, 3.3
"""For a phone, or one column of a paper. The text keeps its size."""
_NARROW_LINE = 46
"""The characters of a legend that fit on a line of a narrow figure."""
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Names and values are users' text.
    "text.usetex": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",  # Text stays text: editable, and shown in any script.
    "svg.hashsalt": "depthsweep",
}
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_LOCK = threading.Lock()  # Matplotlib's settings are global, and it is not thread-safe.


class NothingToDraw(Exception):
    """Raised before any data is drawn. Its message is shown in the figure's place."""


def draw(
    draw_function: Callable[[Axes, Data], None],
    data: Data,
    formats: Iterable[str] = ("png",),
    title: str = "",
    dpi: int = 200,
    narrow: bool = False,
) -> dict[str, bytes]:
    """Draw one figure and return its bytes in each format."""
    with _LOCK, matplotlib.rc_context(_STYLE):
        size = (_NARROW_WIDTH, _NARROW_HEIGHT) if narrow else (_WIDTH, _HEIGHT)
        figure = Figure(figsize=size, layout="constrained")
        FigureCanvasAgg(figure)
        axes = figure.add_subplot()
        try:
            draw_function(axes, data)
        except NothingToDraw as why:
            draw_message(axes, str(why))
        if title:
            axes.set_title(
                one_line(title, 70),
                loc="left",
                fontsize=10,
                fontweight="bold",
                pad=_room_above(axes),
            )
        # Laid out once, not again for each format.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            if narrow and _slant_crowded_labels(figure):
                engine.execute(figure)
        figure.set_layout_engine(None)
        files = {}
        for kind in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, dpi=dpi, metadata=_UNDATED.get(kind))
            files[kind] = buffer.getvalue()
        return files


def _slant_crowded_labels(figure: Figure) -> bool:
    """Turn the labels of each x axis on which they touch. Returns whether there was one."""
    was_crowded = False
    for axes in figure.axes:
        labels = [label for label in axes.get_xticklabels() if label.get_text()]
        boxes = [label.get_window_extent().padded(1.5) for label in labels]
        if any(a.overlaps(b) for a, b in pairwise(boxes)):
            for label in labels:
                label.set(rotation=60, horizontalalignment="right", rotation_mode="anchor")
            was_crowded = True
    return was_crowded


def is_narrow(axes: Axes) -> bool:
    assert isinstance(axes.figure, Figure)
    return axes.figure.get_figwidth() < _WIDTH


def fitted(axes: Axes, text: str, indent: int = 0) -> str:
    """In a narrow figure, on as many lines as it needs. `indent` is in characters."""
    return textwrap.fill(text, _NARROW_LINE - indent) if is_narrow(axes) else text


def _room_above(axes: Axes) -> float:
    """In points, for the title to clear the marks of trials that have no value."""
    return 6.0 + 10 * sum(line.get_gid() == "missing" for line in axes.lines)


def draw_message(axes: Axes, message: str) -> None:
    """Stand in for a figure that has nothing to show."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    text = textwrap.fill(one_line(message, 240), 36 if is_narrow(axes) else 60)
    axes.text(0.5, 0.5, text, ha="center", va="center", color=INK, transform=axes.transAxes)


def legend(axes: Axes, note: str = "") -> None:
    """Name what was drawn with a label, under the axes where that hides no data."""
    handles, labels = axes.get_legend_handles_labels()
    labels = [fitted(axes, one_line(label, 100), indent=4) for label in labels]
    note = fitted(axes, one_line(note, 120))
    room, height = (56, _NARROW_HEIGHT) if is_narrow(axes) else (112, _HEIGHT)
    columns = max(1, min(len(labels), 4, room // (max(map(len, labels), default=0) + 9)))
    rows = -(-len(labels) // columns) + "".join([note, *labels]).count("\n")
    set_height(axes, height + 0.17 * (rows - 1))
    axes.figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=columns,
        columnspacing=1.4,
        title=note or None,
        title_fontsize=8,
    )


def legend_label(name: str) -> str:
    """For a label that starts with a user's name, since a leading underscore would hide it."""
    return " " * name.startswith("_") + name


def set_height(axes: Axes, inches: float) -> None:
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(inches)


def label_rotation(labels: Sequence[str]) -> dict[str, Any]:
    """Text properties that keep these labels apart along an x axis."""
    overlap = (max(map(len, labels)) + 1) * len(labels) > 76
    return {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if overlap else {}


def scatter(axes: Axes, x: Sequence[float], y: Sequence[float], label: str) -> None:
    size = 4.5 if len(x) < 100 else 3
    axes.plot(x, y, "o", color="#6B7480", alpha=0.5, ms=size, mew=0, label=f"{label} ({len(x)})")


def colour_norm(values: Sequence[float]) -> Normalize:
    """Places values on `COLOUR_MAP`."""
    low, high = min(values), max(values)
    pad = 0 if low < high else abs(low) / 10 or 1
    norm = LogNorm if spans_decades(values, 8) else Normalize
    return norm(low - pad, high + pad)


def style(index: int) -> dict[str, Any]:
    """Lines differ in marker and dash as well as colour."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    }


def spans_decades(values: Sequence[float], ratio: float) -> bool:
    if not all(map(fits_axis, values)):  # Matplotlib would overflow on an exploding loss.
        raise NothingToDraw("Some values are too large to draw; the table has them")
    return min(values) > 1e-100 and max(values) / min(values) >= ratio


def log_ticks(axis: Axis, values: Sequence[float]) -> None:
    """Plain numbers on a logarithmic axis; Matplotlib's own labels need mathtext."""
    ratio = max(values) / min(values)
    subs = (1,) if ratio > 2000 else (1, 2, 5) if ratio > 25 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=subs, numticks=12))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def metric_axis(axes: Axes, metric: str, values: Sequence[float]) -> None:
    """Logarithmic when a few bad values would flatten all the others."""
    log = spans_decades(values, 8)
    if log:
        axes.set_yscale("log")
        log_ticks(axes.yaxis, values)
    axes.set_ylabel(axis_label(metric) + (", log scale" if log else ""))
    axes.grid(axis="y")


def learning_axes(axes: Axes, metric: str, values: Sequence[float]) -> None:
    """Whole epochs along x. The error on y may fall all the way to 0, which has no logarithm."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    metric_axis(axes, metric, values)
    positive = [value for value in values if value > 0]
    if min(values) != 0 or not positive or not spans_decades(positive, 25):
        return
    linear = 10.0 ** math.ceil(math.log10(min(positive)))
    axes.set_yscale("symlog", linthresh=linear, linscale=0.5)
    axes.set_ylim(-linear / 10, max(positive) * 1.2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel(f"{axis_label(metric)}, log scale above {linear:g}")


class Scale:
    """Places a parameter's values along an axis: as numbers, their logarithms, or categories."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = distinct(values)
        # As numbers, 1 and 1.0 would share a place.
        self.numeric = all(map(fits_axis, self.values)) and len({*self.values}) == len(self.values)
        self.log = self.numeric and is_logarithmic(self.values)
        self._slots = {identity(value): slot for slot, value in enumerate(self.values)}

    def __call__(self, value: Any) -> float:
        return float(value if self.numeric else self._slots[identity(value)])

    def label_x(self, axes: Axes, name: str) -> None:
        axes.set_xlabel(axis_label(name))
        if self.log:
            axes.set_xscale("log")
            log_ticks(axes.xaxis, self.values)
        elif self.numeric and all(isinstance(value, int) for value in self.values):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        low, high = self(self.values[0]), self(self.values[-1])
        if self.log:
            axes.set_xlim(low * (low / high) ** 0.05, high * (high / low) ** 0.05)
        else:
            pad = ((high - low) / 20 or abs(low) / 10 or 1) if self.numeric else 0.5
            axes.set_xlim(low - pad, high + pad)
        if self.numeric and (
            len(self.values) > 10 or any(len(show(value, 12)) > 6 for value in self.values)
        ):
            return
        shown = self.values[:: 1 + len(self.values) // 30]
        labels = [one_line(label, 24) for label in show_each(shown)]
        axes.set_xticks([self(value) for value in shown], labels, **label_rotation(labels))
