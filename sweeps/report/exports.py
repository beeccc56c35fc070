"""Each view of a sweep's results, as a figure or a table in the format asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.analysis.curves import Curve, curve, default_curves
from depthsweep.sweeps.analysis.effects import effects as effects_by_design
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.front import front
from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.analysis.groups import GroupComparison
from depthsweep.sweeps.analysis.heatmap import heatmap
from depthsweep.sweeps.analysis.learning import learning
from depthsweep.sweeps.analysis.parameters import flatten, names_in, varied
from depthsweep.sweeps.analysis.validity import pinned_seed
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.report import group_tables, tables
from depthsweep.sweeps.report.effect_rows import margin_in_words
from depthsweep.sweeps.report.marks import marks_of
from depthsweep.sweeps.report.tables import Table
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import all_views, study_of
from depthsweep.sweeps.studies.results import effects, ranking, with_model
from depthsweep.sweeps.studies.views import StudyView

VIEWS = (
    "curves", "gradients", "heatmap", "front", "ranking", "confirmation", "replicates",
    "learning", "parallel", "importance", "effects", "pareto", "trials", *all_views(),
)  # fmt: skip
MEDIA_TYPES = {
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "csv": "text/csv; charset=utf-8",
    "tex": "application/x-tex",
    "md": "text/markdown; charset=utf-8",
}
FIGURE_FORMATS = ("png", "svg", "pdf")
TABLE_FORMATS = ("csv", "tex", "md")
_OVER_PARAMETERS = ("curves", "heatmap", "parallel")
NEED_EPOCHS = ("curves", "learning", "effects", "importance")
_MOST_CURVES = 4
_OF_EFFECTS = (
    "Paired by seed, and pooled over the other parameters unless among names a level. "
    "The intervals are 95% ones, widened for their number."
)
_OF_THE_FRONT = (
    "The feasible trials that no other beats in one goal without being behind in another."
)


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
    read_finding: Callable[[], Finding] | None = None
    """Gives the finding, for results that come from the ledger, where it may be known already."""
    _negligible: dict[str, Sequence[str]] = field(default_factory=dict, init=False, compare=False)

    @property
    def histories(self) -> Sequence[Epoch]:
        """The epochs that conclusions are drawn from. There are none until the sweep has ended."""
        return self.epochs if self.sweep.state.ended else ()

    def with_model(self, curve: Curve) -> Curve:
        return with_model(curve, self.sweep, self.trials, self.histories)

    def negligible(self, metric: str) -> Sequence[str]:
        """The parameters that curves of this metric may average over."""
        has_effects = self.sweep.state.ended and study_of(self.sweep).supports(Capability.EFFECTS)
        if not has_effects or pinned_seed(self.trials):
            return []
        if metric not in self._negligible:
            self._negligible[metric] = effects_by_design(self.sweep, self.trials, metric).negligible
        return self._negligible[metric]

    def curve(self, x: str, metric: str | None = None, *, every_line: bool = False) -> Curve:
        negligible = (lambda _: ()) if every_line else self.negligible
        return self.with_model(curve(self.sweep, self.trials, x, metric, negligible))

    def finding(self) -> Finding:
        if self.read_finding:
            return self.read_finding()
        return study_of(self.sweep).conclude(self.sweep, self.trials, self.histories)


@dataclass(frozen=True)
class View:
    table: Table
    draw_function: str | None = None
    """`module.function` under `figures`: named, so that a table never imports Matplotlib."""
    data: Any = None
    name: str = ""
    """For a view that pages show unasked, its name in `VIEWS`."""
    title: str = ""
    caption: str = ""
    exact: Table | None = None
    """What the CSV file holds, if `table` is rounded for reading."""

    @property
    def query(self) -> dict[str, str]:
        """What else its export must be asked for."""
        is_curve = isinstance(self.data, Curve)
        return {"x": self.data.x, "metric": self.data.metric} if is_curve else {}

    def table_file(self, format: str) -> bytes:
        writers = {"csv": (self.exact or self.table).csv, "tex": self.table.tex}
        return writers.get(format, self.table.md)()

    def figures(
        self, formats: Sequence[str], title: str = "", dpi: int = 300, *, narrow: bool = False
    ) -> dict[str, bytes]:
        from depthsweep.sweeps.report.figures.canvas import draw

        module, _, function = str(self.draw_function).partition(".")
        draw_function = getattr(import_module(f"{__package__}.figures.{module}"), function)
        return draw(draw_function, self.data, formats, title, dpi, narrow)


def export(
    view: str,
    format: str,
    results: Results,
    *,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    every_line: bool = False,
    narrow: bool = False,
) -> tuple[bytes, str]:
    """One file's bytes and media type. For a front, x is `seconds`, `model_size` or a metric.

    Raises `BadInput` for a view, format, parameter or metric that there is not.
    """
    made = make_view(view, results, x, y, metric, every_line)
    formats = TABLE_FORMATS + (FIGURE_FORMATS if made.draw_function else ())
    if format not in formats:
        choices = ", ".join(formats)
        raise BadInput(Mistake("format", f"{view} comes as {choices}, not as {format!r}"))
    if format in FIGURE_FORMATS:
        return made.figures([format], narrow=narrow)[format], MEDIA_TYPES[format]
    return made.table_file(format), MEDIA_TYPES[format]


def make_view(
    name: str,
    results: Results,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    every_line: bool = False,
) -> View:
    sweep, trials = results.sweep, results.trials
    goal = scope.objective(sweep)[0]
    if own := study_of(sweep).views.get(name) or all_views().get(name):
        return _study_view(name, own, results, metric)
    if name in _OVER_PARAMETERS and (why := study_of(sweep).why_not(Capability.CURVES)):
        return _empty_view(results, why)
    marks = marks_of(sweep, trials)
    match name:
        case "curves":
            if (x := x or next(iter(candidate_axes(results)), None)) is not None:
                return curve_view(results.curve(x, metric, every_line=every_line))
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
            return View(tables.ranking_table(goal, ranking(sweep, trials), marks))
        case "confirmation":
            return View(tables.ranking_table(goal, confirmation(sweep, trials), marks))
        case "replicates":
            return View(tables.replicate_table(trials))
        case "learning":
            history = learning(sweep, trials, results.epochs, metric)
            return View(tables.learning_table(history), "trials.draw_learning", history)
        case "parallel":
            ranked = goal, ranking(sweep, trials)
            return View(tables.ranking_table(*ranked, marks), "trials.draw_parallel", ranked)
        case "importance":
            shares = [pair for pair in results.importance.items() if math.isfinite(pair[1])]
            shares.sort(key=lambda pair: -pair[1])
            table = Table(["parameter", "importance"], shares)
            if results.why_no_importance:
                return View(table, "canvas.draw_message", results.why_no_importance)
            return View(table, "trials.draw_importance", dict(shares))
        case "effects":
            found = effects(sweep, trials, metric, results.histories)
            is_modelled = any(effect.basis == "model" for effect in found.effects)
            caption = found.note if is_modelled and found.note else _OF_EFFECTS
            caption = " ".join(filter(None, [caption, margin_in_words(found)]))
            return View(tables.effects_table(found), name=name, title="Effects", caption=caption)
        case "trials":
            return View(tables.trial_table(scope.objective(sweep), trials, marks))
        case "pareto":
            table = tables.pareto_table(scope.objective(sweep), trials)
            return View(table, name=name, title="Pareto front", caption=_OF_THE_FRONT)
    raise scope.unknown("view", "view", name, VIEWS)


def _study_view(name: str, own: StudyView, results: Results, metric: str | None) -> View:
    match data := own.make(results.sweep, results.trials, metric):
        case GroupComparison():
            exact = group_tables.exact_table(data)
            view = View(group_tables.paper_table(data), "groups.draw_groups", data, exact=exact)
        case Curve():
            view = View(tables.series_table(data), "curves.draw_curve", data)
        case _:
            view = View(Table(data.header, data.rows))
    return replace(view, name=name, title=own.title, caption=own.caption)


def study_views(results: Results) -> list[View]:
    """The tables and figures that the sweep's kind of study adds."""
    return [make_view(name, results) for name in study_of(results.sweep).views]


def study_tables(results: Results) -> list[View]:
    """Those of them that are read as tables, and have something to show."""
    views = study_views(results)
    return [view for view in views if view.table.rows and not isinstance(view.data, Curve)]


def candidate_axes(results: Results) -> list[str]:
    """Parameters to plot over when none is named: the trainer's own, then any that vary."""
    settings = [flatten(trial.params) for trial in scope.searched(results.trials)]
    preferred = [name for name in results.axes if name in names_in(settings)]
    changing = scope.chosen(results.sweep, varied(settings))
    names = [name for name in preferred if name in changing] + changing + preferred
    return list(dict.fromkeys(names + names_in(settings)))


def telling_curves(results: Results) -> list[View]:
    """The few figures that a page shows unasked: the study's own, then curves."""
    study = study_of(results.sweep)
    changing = scope.chosen(results.sweep, scope.differing(scope.searched(results.trials)))
    candidates = candidate_axes(results) if study.supports(Capability.CURVES) else []
    axes = [name for name in candidates if name in changing] or candidates[:1]
    curves = default_curves(results.sweep, results.trials, axes, results.negligible)
    # Over arch, say, each series may be a lone point, and the other curves show the same.
    lines = [one for one in curves if any(len(series.points) > 1 for series in one.series)]
    modelled = [results.with_model(one) for one in lines or curves[:1]]
    modelled.sort(key=lambda one: -one.model.importance if one.model else 0.0)
    shown = [curve_view(one) for one in modelled[:_MOST_CURVES]]
    gradients = make_view("gradients", results)
    views = [*(view for view in study_views(results) if view.draw_function), *shown]
    return [*views, gradients] if gradients.table.rows else views


def curve_view(data: Curve, name: str = "curves") -> View:
    if name == "gradients":
        caption = "One series for each trial, at its last epoch. Block 1 is next to the input."
    elif data.kind == "grid":
        caption = "One series for each setting of the other varied parameters."
    else:
        caption = (
            "The search was not a grid: the other parameters differ from point to point, "
            "and the line joins the best by the goal."
        )
    if data.model:
        caption += " The band is a model's prediction, averaged over the other parameters."
    if data.averaged_over:
        caption += f" Averaged over {', '.join(data.averaged_over)}: no effect beyond the margin."
    if data.baselines:
        caption += f" A baseline has no {data.x}."
    title = f"{data.metric} against {data.x}"
    return View(tables.curve_table(data), "curves.draw_curve", data, name, title, caption)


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
