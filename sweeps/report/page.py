"""The report: one HTML file that needs no script, server or network."""

import base64
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from depthsweep import __version__
from depthsweep.sweeps.analysis import feasibility, history, scope
from depthsweep.sweeps.analysis.compare import caveat
from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.front import COSTS
from depthsweep.sweeps.analysis.groups import GroupComparison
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
    other_columns,
    without_confirmed,
)
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.report.exports import (
    FIGURE_FORMATS,
    MEDIA_TYPES,
    TABLE_FORMATS,
    Results,
    View,
    make_view,
    study_tables,
    telling_curves,
)
from depthsweep.sweeps.report.files import curve_stem
from depthsweep.sweeps.report.marks import MAY_BE_BEST, OTHER_EPOCH, PICKED, marks_of
from depthsweep.sweeps.report.tables import ranking_table
from depthsweep.sweeps.report.wording import rounded
from depthsweep.sweeps.spec import methods
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.results import ranking

_MOST_TABLE_BYTES = 200_000
_SAMPLE, _LEADERS_IN_SAMPLE = 2000, 20
"""A page shows about so many trials, if an import has more than any search can have."""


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
    study = study_of(sweep)
    settings = [flatten(trial.params) for trial in scope.searched(trials)]
    names = varied(settings)
    metric, *_ = objective = scope.objective(sweep)
    reruns = confirmation(sweep, trials)
    ranked = {"ranking": without_confirmed(ranking(sweep, trials), reruns), "confirmation": reruns}
    most_rows = _SAMPLE if len(scope.searched(trials)) > MAX_TRIALS else None
    ranked = {name: rows[:most_rows] for name, rows in ranked.items()}
    marks = marks_of(sweep, trials)
    unfinished = [t for t in trials if t.state.ended and t.state is not TrialState.COMPLETE]
    unfinished = unfinished[:most_rows]
    # The page gets passed around, and a webhook's address is often its password.
    shareable = {key: value for key, value in sweep.spec.items() if key != "webhook"}
    spec = json.dumps(shareable, indent=2, ensure_ascii=False)
    page = _template().render(
        sweep=sweep,
        version=__version__,
        kind=study.kind_in_words,
        finding=results.finding(),
        marks=marks,
        most_rows=most_rows,
        comparable=study.supports(Capability.RANKING),
        can_rerun=study.supports(Capability.TRAINING),
        legend={"picked": PICKED, "other_epoch": OTHER_EPOCH, "tied": MAY_BE_BEST},
        caveat=caveat(sweep),
        picked=methods.picked(study.spec),
        conclusions=[(view, _table_files(view)) for view in _conclusions(results)],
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
        replicates=study.spec.replication.noun.capitalize(),
        counts=Counter(trial.state for trial in trials),
        took=timedelta(seconds=round(sweep.seconds)),
        created=datetime.fromtimestamp(sweep.created_at, UTC),
        names=scope.differing(trials),
        **ranked,
        tables={
            name: _table_files(View(ranking_table(metric, one, marks)))
            for name, one in ranked.items()
        },
        why_no_importance=results.why_no_importance if len(names) > 1 else None,
        exhibits=list(exhibits(results) if drawn is None else drawn),
        stopped=[(trial, describe(pick(flatten(trial.params), names))) for trial in unfinished],
        spec=spec,
        spec_file=_uri("application/json", spec.encode(errors="replace")),
        fixed=describe(
            {n: values_of(settings, n)[0] for n in names_in(settings) if n not in names}, 12
        ),
        seeds=list(
            dict.fromkeys(
                seed for trial in scope.searched(trials) for seed in trial.seeds if seed >= 0
            )
        )[:most_rows],
        fresh=list(dict.fromkeys(s for t in trials if t.is_rerun for s in t.seeds)),
        platform=_platform(trials),
    )
    return page.encode(errors="replace").decode()  # Half a surrogate pair is valid JSON.


def _conclusions(results: Results) -> list[View]:
    """The tables that stand above the figures."""
    views = [make_view("pareto", results)] if study_of(results.sweep).spec.metrics else []
    views += [*study_tables(results), make_view("effects", results)]
    return [view for view in views if view.table.rows]


def exhibits(results: Results, each: Callable[..., Iterator[Exhibit]] = map) -> Iterator[Exhibit]:
    """The figures that have something to show. `each` may be a pool's `map`."""
    return each(_draw, list(_choose_figures(results)))


def _sampled(results: Results) -> Results:
    """For the figures that have a mark for each trial."""
    if len(scope.searched(trials := results.trials)) <= MAX_TRIALS:
        return results
    leaders = scope.best_first(results.sweep, trials)[:_LEADERS_IN_SAMPLE]
    drawn = [*leaders, *random.Random(0).sample(trials, min(_SAMPLE, len(trials)))]
    return replace(results, trials=list({trial.number: trial for trial in drawn}.values()))


def _choose_figures(results: Results) -> Iterator[tuple[View, str, str, str]]:
    """Each figure's view, title, caption and file name."""
    metric, sample = scope.objective(results.sweep)[0], _sampled(results)
    if not scope.is_grid(results.sweep):  # A grid's curves are means, which need every trial.
        results = sample
    searched = scope.searched(results.trials)
    complete = [trial for trial in searched if trial.state is TrialState.COMPLETE]
    has_curves = study_of(results.sweep).supports(Capability.CURVES)
    for view in telling_curves(results):
        is_studys = view.name in study_of(results.sweep).views
        yield view, view.title, view.caption, view.name if is_studys else curve_stem(view.data)
    varied_count = len(scope.chosen(results.sweep, scope.differing(searched)))
    if has_curves and len(complete) > 1 and varied_count > 1:
        view = make_view("heatmap", results)
        title = f"{view.data.metric} over {view.data.x} and {view.data.y}"
        yield view, title, "Means over seeds.", "heatmap"
    if any(epoch.epoch > 1 for epoch in results.epochs):
        caption = "Means over seeds. The leaders are in colour."
        yield make_view("learning", results), "Learning curves", caption, "learning"
    if has_curves and len(scope.best_first(results.sweep, complete)) > 1:
        caption = "An axis for each varied parameter."
        yield make_view("parallel", sample), "Parallel coordinates", caption, "parallel"
    costs = {name: name for name in scope.objective(results.sweep).needs[1:]}
    for cost, what in (
        costs | dict(zip(COSTS, ["training time", "model size"], strict=True))
    ).items():
        if cost != "seconds" and all(measure(trial, cost) is None for trial in complete):
            continue
        view = make_view("front", sample, cost)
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
            caption += " Any trial may still be the best, so these shares may be noise."
        yield make_view("importance", results), "Parameter importance", caption, "importance"


def _draw(chosen: tuple[View, str, str, str]) -> Exhibit:
    view, title, caption, stem = chosen
    # Each further format costs as much time as the figure itself. The API has them all.
    formats = (
        FIGURE_FORMATS if isinstance(view.data, Curve | HeatMap | GroupComparison) else ("svg",)
    )
    figures = view.figures(formats, dpi=150)
    files = {kind: _uri(MEDIA_TYPES[kind], content) for kind, content in figures.items()}
    return Exhibit(title, caption, stem, files | _table_files(view))


def _table_files(view: View) -> dict[str, str]:
    """Large tables are left to the API, to keep the page small."""
    if len(view.table_file("csv")) > _MOST_TABLE_BYTES:
        return {}
    types = {kind: MEDIA_TYPES[kind].partition(";")[0] for kind in TABLE_FORMATS}
    return {kind: _uri(types[kind], view.table_file(kind)) for kind in TABLE_FORMATS}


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
