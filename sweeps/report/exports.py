"""Each view of a sweep's results, as a figure or a table in the format asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import Curve, curve, default_curves
from depthsweep.sweeps.analysis.effects import effects
from depthsweep.sweeps.analysis.front import front
from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.analysis.heatmap import heatmap
from depthsweep.sweeps.analysis.history import winners_schedule
from depthsweep.sweeps.analysis.learning import learning
from depthsweep.sweeps.analysis.parameters import flatten, names_in, varied
from depthsweep.sweeps.analysis.ranking import confirmation, ranking
from depthsweep.sweeps.analysis.versus import budget_curve, versus
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.report import tables
from depthsweep.sweeps.report.tables import Table

VIEWS = (
    "curves", "gradients", "heatmap", "front", "ranking", "confirmation", "replicates",
    "learning", "parallel", "importance", "effects", "versus", "budget", "pareto", "schedule",
    "trials",
)  # fmt: skip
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
    why_no_importance: str | None = None


@dataclass(frozen=True)
class View:
    table: Table
    draw_function: str | None = None
    """`module.function` under `figures`: named, so that a table never imports Matplotlib."""
    data: Any = None
    name: str = ""
    """For a curve, its name in `VIEWS`."""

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
    """One file's bytes and media type. For a front, x is `seconds`, `model_size` or a metric.

    Raises `BadInput` for a view, format, parameter or metric that there is not.
    """
    made = make_view(view, results, x, y, metric)
    formats = TABLE_FORMATS + (FIGURE_FORMATS if made.draw_function else ())
    if format not in formats:
        choices = ", ".join(formats)
        raise BadInput(Mistake("format", f"{view} comes as {choices}, not as {format!r}"))
    if format in FIGURE_FORMATS:
        return made.figures([format])[format], MEDIA_TYPES[format]
    return made.table.csv() if format == "csv" else made.table.tex(), MEDIA_TYPES[format]


def make_view(
    name: str,
    results: Results,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
) -> View:
    sweep, trials = results.sweep, results.trials
    goal = scope.objective(sweep)[0]
    match name:
        case "curves":
            if (x := x or next(iter(candidate_axes(results)), None)) is not None:
                return curve_view(curve(sweep, trials, x, metric))
            return _empty_view(results, "The sweep has no parameters")
        case "gradients":
            if (norms := gradient_curve(trials)).series:
                return curve_view(norms, name)
            return _empty_view(results, "No trial has logged gradients")
        case "heatmap":
            return _heatmap_view(results, x, y, metric)
        case "front":
            tradeoffs = front(
                sweep, trials, x or [*scope.objective(sweep).goals, "seconds"][1], metric
            )
            return View(tables.front_table(tradeoffs), "front.draw_front", tradeoffs)
        case "ranking":
            return View(tables.ranking_table(goal, ranking(sweep, trials)))
        case "confirmation":
            return View(tables.ranking_table(goal, confirmation(sweep, trials)))
        case "replicates":
            return View(tables.replicate_table(trials))
        case "learning":
            history = learning(sweep, trials, results.epochs, metric)
            return View(tables.learning_table(history), "trials.draw_learning", history)
        case "parallel":
            ranked = goal, ranking(sweep, trials)
            return View(tables.ranking_table(*ranked), "trials.draw_parallel", ranked)
        case "importance":
            shares = [pair for pair in results.importance.items() if math.isfinite(pair[1])]
            shares.sort(key=lambda pair: -pair[1])
            table = Table(["parameter", "importance"], shares)
            if results.why_no_importance:
                return View(table, "canvas.draw_message", results.why_no_importance)
            return View(table, "trials.draw_importance", dict(shares))
        case "effects":
            return View(tables.effects_table(effects(sweep, trials, metric)))
        case "versus":
            return View(tables.versus_table(versus(sweep, trials, metric)))
        case "trials":
            return View(tables.trial_table(scope.objective(sweep), trials))
        case "pareto":
            return View(tables.pareto_table(scope.objective(sweep), trials))
        case "schedule":
            return View(tables.schedule_table(winners_schedule(sweep, trials)))
        case "budget":
            bests = budget_curve(sweep, trials)
            return View(tables.budget_table(bests), "curves.draw_curve", bests, name)
    raise scope.unknown("view", "view", name, VIEWS)


def candidate_axes(results: Results) -> list[str]:
    """Parameters to plot over when none is named: the trainer's own, then any that vary."""
    settings = [flatten(trial.params) for trial in scope.searched(results.trials)]
    preferred = [name for name in results.axes if name in names_in(settings)]
    changing = scope.chosen(results.sweep, varied(settings))
    names = [name for name in preferred if name in changing] + changing + preferred
    return list(dict.fromkeys(names + names_in(settings)))


def telling_curves(results: Results) -> list[View]:
    """The few curves that a page shows unasked."""
    changing = scope.chosen(results.sweep, scope.differing(scope.searched(results.trials)))
    candidates = candidate_axes(results)
    axes = [name for name in candidates if name in changing] or candidates[:1]
    curves = default_curves(results.sweep, results.trials, axes)
    # Over arch, say, each series may be a lone point, and the other curves show the same.
    lines = [one for one in curves if any(len(series.points) > 1 for series in one.series)]
    shown = [curve_view(one) for one in lines[:_MOST_CURVES] or curves[:1]]
    gradients = make_view("gradients", results)
    if results.sweep.spec.get("versus"):
        shown.insert(0, make_view("budget", results))
    return shown + [gradients] * bool(gradients.table.rows)


def conclusions_table(results: Results) -> tuple[str, Table]:
    """With its name in `VIEWS`."""
    name = "versus" if results.sweep.spec.get("versus") else "effects"
    return name, make_view(name, results).table


def curve_view(data: Curve, name: str = "curves") -> View:
    return View(tables.curve_table(data), "curves.draw_curve", data, name)


def _empty_view(results: Results, lack: str) -> View:
    message = lack if results.trials else "No results yet"
    return View(Table(["mean"], []), "canvas.draw_message", message)


def _heatmap_view(results: Results, x: str | None, y: str | None, metric: str | None) -> View:
    spare = (name for name in candidate_axes(results) if name not in (x, y))
    x = x or next(spare, None)
    y = y or next(spare, None)
    if x is None or y is None:
        if named := x or y:
            scope.check_axis(results.sweep, results.trials, "x" if x else "y", named)
        return _empty_view(results, "A heat map needs two parameters")
    data = heatmap(results.sweep, results.trials, x, y, metric)
    return View(tables.heatmap_table(data), "heatmap.draw_heatmap", data)
