"""Each view of a sweep's results, as a figure or a table in the format asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import Curve, curve, curve_axes, default_curves
from depthsweep.sweeps.analysis.front import front
from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.analysis.heatmap import heatmap
from depthsweep.sweeps.analysis.learning import learning
from depthsweep.sweeps.analysis.parameters import flatten, names_in, varied
from depthsweep.sweeps.analysis.ranking import confirmation, ranking
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.report import tables
from depthsweep.sweeps.report.tables import Table

MEDIA_TYPES = {
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "csv": "text/csv; charset=utf-8",
    "tex": "application/x-tex",
}
FIGURE_FORMATS = ("png", "svg", "pdf")
TABLE_FORMATS = ("csv", "tex")
_MOST_CURVES = 4


@dataclass(frozen=True)
class Results:
    """All that a sweep's figures, tables and report are made from."""

    sweep: Sweep
    trials: Sequence[Trial]
    epochs: Sequence[Epoch] = ()
    axes: Sequence[str] = ()
    """The parameters that the trainer prefers curves over."""
    importance: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    table: Table
    draw_function: str | None = None
    """`module.function` under `figures`: named, so that a table never imports Matplotlib."""
    data: Any = None
    name: str = ""
    """For a curve, its key in `VIEWS`."""

    def figures(self, formats: Sequence[str], title: str = "", dpi: int = 300) -> dict[str, bytes]:
        from depthsweep.sweeps.report.figures.canvas import draw

        module, _, function = str(self.draw_function).partition(".")
        draw_function = getattr(import_module(f"{__package__}.figures.{module}"), function)
        return draw(draw_function, self.data, formats, title, dpi)


def export(
    view: str,
    format: str,
    results: Results,
    *,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
) -> tuple[bytes, str]:
    """One file's bytes and media type. For a front, x is `seconds` or `model_size`.

    Raises `BadInput` for a view, format, parameter or metric that there is not.
    """
    if view not in VIEWS:
        raise scope.unknown("view", "view", view, VIEWS)
    made = VIEWS[view](results, x, y, metric)
    formats = TABLE_FORMATS + (FIGURE_FORMATS if made.draw_function else ())
    if format not in formats:
        choices = ", ".join(formats)
        raise BadInput(Mistake("format", f"{view} comes as {choices}, not as {format!r}"))
    if format in FIGURE_FORMATS:
        return made.figures([format])[format], MEDIA_TYPES[format]
    return made.table.csv() if format == "csv" else made.table.tex(), MEDIA_TYPES[format]


def candidate_axes(results: Results) -> list[str]:
    """Parameters to plot over when none is named: the trainer's own, then any that vary."""
    settings = [flatten(trial.params) for trial in scope.searched(results.trials)]
    preferred = curve_axes(results.sweep, results.trials, results.axes)
    changing = varied(settings)
    names = [name for name in preferred if name in changing] + changing + preferred
    return list(dict.fromkeys(names + names_in(settings)))


def telling_curves(results: Results) -> list[View]:
    """The few curves that a page shows unasked."""
    changing = scope.differing(scope.searched(results.trials))
    candidates = candidate_axes(results)
    axes = [name for name in candidates if name in changing] or candidates[:1]
    curves = default_curves(results.sweep, results.trials, axes)
    # Over arch, say, each series may be a lone point, and the other curves show the same.
    lines = [one for one in curves if any(len(series.points) > 1 for series in one.series)]
    shown = [curve_view(one) for one in lines[:_MOST_CURVES] or curves[:1]]
    gradients = _gradients(results)
    return shown + [gradients] * bool(gradients.table.rows)


def curve_view(data: Curve, name: str = "curves") -> View:
    return View(tables.curve_table(data), "curves.draw_curve", data, name)


def _empty_view(results: Results, lack: str) -> View:
    message = lack if results.trials else "No results yet"
    return View(Table(["mean"], []), "canvas.draw_message", message)


def _curves(results: Results, x: str | None, y: str | None, metric: str | None) -> View:
    x = x or next(iter(candidate_axes(results)), None)
    if x is None:
        return _empty_view(results, "The sweep has no parameters")
    return curve_view(curve(results.sweep, results.trials, x, metric))


def _gradients(results: Results, *_: str | None) -> View:
    data = gradient_curve(results.trials)
    if not data.series:
        return _empty_view(results, "No trial has logged gradients")
    return curve_view(data, "gradients")


def _replicates(results: Results, *_: str | None) -> View:
    return View(tables.replicate_table(results.trials))


def _heatmap(results: Results, x: str | None, y: str | None, metric: str | None) -> View:
    spare = (name for name in candidate_axes(results) if name not in (x, y))
    x = x or next(spare, None)
    y = y or next(spare, None)
    if x is None or y is None:
        if named := x or y:
            scope.check_axis(results.sweep, results.trials, "x" if x else "y", named)
        return _empty_view(results, "A heat map needs two parameters")
    data = heatmap(results.sweep, results.trials, x, y, metric)
    return View(tables.heatmap_table(data), "heatmap.draw_heatmap", data)


def _front(results: Results, x: str | None, y: str | None, metric: str | None) -> View:
    data = front(results.sweep, results.trials, x or "seconds", metric)
    return View(tables.front_table(data), "front.draw_front", data)


def _ranking(results: Results, *_: str | None) -> View:
    ranked = ranking(results.sweep, results.trials)
    return View(tables.ranking_table(scope.objective(results.sweep)[0], ranked))


def _confirmation(results: Results, *_: str | None) -> View:
    ranked = confirmation(results.sweep, results.trials)
    return View(tables.ranking_table(scope.objective(results.sweep)[0], ranked))


def _learning(results: Results, x: str | None, y: str | None, metric: str | None) -> View:
    data = learning(results.sweep, results.trials, results.epochs, metric)
    return View(tables.learning_table(data), "trials.draw_learning", data)


def _parallel(results: Results, *_: str | None) -> View:
    data = scope.objective(results.sweep)[0], ranking(results.sweep, results.trials)
    return View(tables.ranking_table(*data), "trials.draw_parallel", data)


def _importance(results: Results, *_: str | None) -> View:
    shares = [(name, share) for name, share in results.importance.items() if math.isfinite(share)]
    shares.sort(key=lambda pair: -pair[1])
    return View(Table(["parameter", "importance"], shares), "trials.draw_importance", dict(shares))


VIEWS: dict[str, Callable[[Results, str | None, str | None, str | None], View]] = {
    "curves": _curves,
    "gradients": _gradients,
    "heatmap": _heatmap,
    "front": _front,
    "ranking": _ranking,
    "confirmation": _confirmation,
    "replicates": _replicates,
    "learning": _learning,
    "parallel": _parallel,
    "importance": _importance,
}
