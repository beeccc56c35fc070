"""The report: one HTML file that needs no script, server or network."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from depthsweep import __version__
from depthsweep.sweeps.analysis import edges, feasibility, history, scope
from depthsweep.sweeps.analysis.compare import caveat
from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.analysis.front import COSTS
from depthsweep.sweeps.analysis.heatmap import HeatMap
from depthsweep.sweeps.analysis.parameters import (
    describe,
    flatten,
    names_in,
    pick,
    show,
    values_of,
    varied,
)
from depthsweep.sweeps.analysis.ranking import (
    confirmation,
    other_columns,
    ranking,
    without_confirmed,
)
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.report.exports import (
    FIGURE_FORMATS,
    MEDIA_TYPES,
    Results,
    View,
    conclusions_table,
    make_view,
    telling_curves,
)
from depthsweep.sweeps.report.files import curve_stem
from depthsweep.sweeps.report.tables import Table, ranking_table
from depthsweep.sweeps.report.wording import rounded
from depthsweep.sweeps.spec import methods
from depthsweep.sweeps.spec.model import Spec

_MOST_TABLE_BYTES = 200_000


@dataclass(frozen=True)
class Exhibit:
    title: str
    caption: str
    stem: str
    files: dict[str, str]
    """Data URIs by format."""


def render(results: Results, drawn: Iterable[Exhibit] | None = None) -> str:
    """The report of a sweep in any state, with whatever results it has so far."""
    sweep, trials = results.sweep, results.trials
    settings = [flatten(trial.params) for trial in scope.searched(trials)]
    names = varied(settings)
    metric, *_ = objective = scope.objective(sweep)
    reruns = confirmation(sweep, trials)
    ranked = {"ranking": without_confirmed(ranking(sweep, trials), reruns), "confirmation": reruns}
    kind, conclusions = conclusions_table(results)
    unfinished = [t for t in trials if t.state.ended and t.state is not TrialState.COMPLETE]
    # The page gets passed around, and a webhook's address is often its password.
    shareable = {key: value for key, value in sweep.spec.items() if key != "webhook"}
    spec = json.dumps(shareable, indent=2, ensure_ascii=False)
    page = _template().render(
        sweep=sweep,
        version=__version__,
        finding=finding(sweep, trials),
        caveat=caveat(sweep),
        picked=methods.picked(Spec.from_json(sweep.spec)),
        edges=list(edges.warnings(sweep, trials)),
        further=[(name, table, _table_files(table)) for name, table in _further_tables(results)],
        infeasible=[
            (
                trial,
                feasibility.breach(objective, trial),
                describe(pick(flatten(trial.params), names)),
            )
            for trial in feasibility.infeasible(sweep, trials)
        ],
        changes=[
            (datetime.fromtimestamp(one.at, UTC), one.next_trial, history.in_words(one))
            for one in sweep.amendments
        ],
        metric=metric,
        goals=objective.goals,
        constraints=objective.constraints,
        replicates="Folds" if sweep.spec.get("folds") else "Seeds",
        counts=Counter(trial.state for trial in trials),
        took=timedelta(seconds=round(sweep.seconds)),
        created=datetime.fromtimestamp(sweep.created_at, UTC),
        names=scope.differing(trials),
        **ranked,
        tables={name: _table_files(ranking_table(metric, one)) for name, one in ranked.items()},
        kind=kind,
        conclusions=conclusions,
        conclusion_files=_table_files(conclusions),
        why_no_importance=results.why_no_importance if len(names) > 1 else None,
        exhibits=list(exhibits(results) if drawn is None else drawn),
        stopped=[(trial, describe(pick(flatten(trial.params), names))) for trial in unfinished],
        spec=spec,
        spec_file=_uri("application/json", spec.encode(errors="replace")),
        fixed=describe(
            {n: values_of(settings, n)[0] for n in names_in(settings) if n not in names}, 12
        ),
        seeds=list(dict.fromkeys(seed for trial in scope.searched(trials) for seed in trial.seeds)),
        fresh=list(dict.fromkeys(s for t in trials if t.confirms is not None for s in t.seeds)),
        platform=_platform(trials),
    )
    return page.encode(errors="replace").decode()  # Half a surrogate pair is valid JSON.


def _further_tables(results: Results) -> Iterator[tuple[str, Table]]:
    for name, key in ("pareto", "metrics"), ("schedule", "pbt"):
        if results.sweep.spec.get(key) and (table := make_view(name, results).table).rows:
            yield name, table


def exhibits(results: Results, each: Callable[..., Iterator[Exhibit]] = map) -> Iterator[Exhibit]:
    """The figures that have something to show. `each` may be a pool's `map`."""
    return each(_draw, list(_choose_figures(results)))


def _choose_figures(results: Results) -> Iterator[tuple[View, str, str, str]]:
    """Each figure's view, title, caption and file name."""
    metric = scope.objective(results.sweep)[0]
    searched = scope.searched(results.trials)
    complete = [trial for trial in searched if trial.state is TrialState.COMPLETE]
    for view in telling_curves(results):
        x = view.data.x
        caption = (
            "One series for each trial, at its last epoch. Block 1 is next to the input."
            if view.name == "gradients"
            else "What each value's search can expect to have found. The best of several flatters."
            if view.name == "budget"
            else "One series for each setting of the other varied parameters."
            if view.data.kind == "grid"
            else f"The search was not a grid: the other parameters differ from point to point, "
            f"and the line joins the best by {metric}."
        )
        caption += f" A baseline has no {x}." * bool(view.data.baselines)
        yield view, f"{view.data.metric} against {x}", caption, curve_stem(view.data)
    if len(complete) > 1 and len(scope.chosen(results.sweep, scope.differing(searched))) > 1:
        view = make_view("heatmap", results)
        title = f"{view.data.metric} over {view.data.x} and {view.data.y}"
        yield view, title, "Means over seeds.", "heatmap"
    if any(epoch.epoch > 1 for epoch in results.epochs):
        caption = "Means over seeds. The leaders are in colour."
        yield make_view("learning", results), "Learning curves", caption, "learning"
    if len(scope.best_first(results.sweep, complete)) > 1:
        caption = "An axis for each varied parameter."
        yield make_view("parallel", results), "Parallel coordinates", caption, "parallel"
    costs = {name: name for name in scope.objective(results.sweep).needs[1:]}
    for cost, what in (
        costs | dict(zip(COSTS, ["training time", "model size"], strict=True))
    ).items():
        if cost != "seconds" and all(measure(trial, cost) is None for trial in complete):
            continue
        view = make_view("front", results, cost)
        if len({point.cost for point in view.data.points}) > 1:
            caption = "A trial is on the front when no other is both as cheap and better."
            yield (
                view,
                f"{view.data.metric} against {what}",
                caption,
                "front_" + re.sub(r"\W", "_", cost),
            )
    if len(results.importance) > 1:
        caption = f"How much each parameter bears on {metric}, within the ranges searched."
        if all(one.tied for one in ranking(results.sweep, results.trials)):
            caption += " No trial can be told from the best, so these shares may be noise."
        yield make_view("importance", results), "Parameter importance", caption, "importance"


def _draw(chosen: tuple[View, str, str, str]) -> Exhibit:
    view, title, caption, stem = chosen
    # Each further format costs as much time as the figure itself. The API has them all.
    formats = FIGURE_FORMATS if isinstance(view.data, Curve | HeatMap) else ("svg",)
    figures = view.figures(formats, dpi=150)
    files = {kind: _uri(MEDIA_TYPES[kind], content) for kind, content in figures.items()}
    return Exhibit(title, caption, stem, files | _table_files(view.table))


def _table_files(table: Table) -> dict[str, str]:
    """Large tables are left to the API, to keep the page small."""
    if len(csv := table.csv()) > _MOST_TABLE_BYTES:
        return {}
    return {"csv": _uri("text/csv", csv), "tex": _uri(MEDIA_TYPES["tex"], table.tex())}


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _platform(trials: Sequence[Trial]) -> dict[str, str]:
    """Every device and library version that the trials ran on."""
    facts = [flatten(pick(trial.details, ["device", "versions"])) for trial in trials]
    return {
        name.removeprefix("versions."): ", ".join(map(show, values_of(facts, name)))
        for name in names_in(facts)
    }


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": show, "rounded": rounded}
    environment.globals["other_columns"] = other_columns
    return environment.get_template("page.html")
