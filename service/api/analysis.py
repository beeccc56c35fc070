"""What a sweep's results say: curves, comparisons, rankings, figures and the report."""

import re
from functools import lru_cache
from inspect import getdoc
from typing import Annotated, Any, Literal, get_type_hints

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from depthsweep.service.api.deps import LARGEST, Service, TheService
from depthsweep.service.home import winner
from depthsweep.service.presentation.schemas import Best, Page, Standings, Trial
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.compare import Comparison, compare
from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.effects import Effects
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.report import exports, page, results
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import all_views, study_of
from depthsweep.sweeps.studies.results import effects
from depthsweep.sweeps.studies.views import StudyView

router = APIRouter(prefix="/sweeps/{id}", tags=["analysis"])

FileFormat = Literal["png", "svg", "pdf", "csv", "tex", "md"]
Number = Annotated[int, Query(ge=0, le=LARGEST)]
EveryLine = Annotated[bool, Query(description="Average over no parameter.")]
_FILES: dict[int | str, dict[str, Any]] = {
    200: {"content": {kind: {} for kind in exports.MEDIA_TYPES.values()}}
}


class Importance(BaseModel):
    metric: str
    importance: dict[str, float]
    note: str | None = Field(description="Why it is empty.")


def _results(service: Service, sweep_id: str, view: str) -> exports.Results:
    return results.gather(
        service.db,
        reading.sweep(service.db, sweep_id),
        with_epochs=view in exports.NEED_EPOCHS,
        with_importance=view == "importance",
    )


@router.get("/curves", response_model=Curve, responses=_FILES)
def curves(
    service: TheService,
    id: str,
    x: str | None = None,
    metric: str | None = None,
    format: Literal["json"] | FileFormat = "json",
    every_line: EveryLine = False,
) -> Curve | Response:
    """A metric against one parameter; by default, test error against depth."""
    if format != "json":
        return export(service, id, "curves", format, x=x, metric=metric, every_line=every_line)
    found = _results(service, id, "curves")
    if why := study_of(found.sweep).why_not(Capability.CURVES):
        raise Conflict(why)
    x = x or next(iter(exports.candidate_axes(found)), None)
    if x is None:
        raise BadInput(Mistake("x", "name a parameter"))
    return found.curve(x, metric, every_line=every_line)


@router.get("/compare")
def compare_trials(
    service: TheService,
    id: str,
    a: Number,
    b: Number,
    metric: str | None = None,
    b_sweep: Annotated[str | None, Query(description="The sweep of trial b, if another.")] = None,
    detect: Annotated[float | None, Query(description="A difference to plan seeds for.")] = None,
) -> Comparison:
    """Trial a minus trial b, paired by seed. If both were confirmed, their reruns are compared."""
    sweep, other = reading.sweep(service.db, id), reading.sweep(service.db, b_sweep or id)
    if (sweep.data and sweep.data.fingerprint) != (other.data and other.data.fingerprint):
        raise Conflict(f"sweeps {sweep.id} and {other.id} were trained on different data")
    first, second = reading.trial(service.db, id, a), reading.trial(service.db, other.id, b)
    reruns = [reading.rerun_of(service.db, *side) for side in ((id, a), (other.id, b))]
    confirmed = reruns[0] or first, reruns[1] or second
    if all(trial.is_rerun for trial in confirmed) and confirmed[0] != confirmed[1]:
        first, second = confirmed
    held_out = scope.held_out_metric(sweep)
    metric = metric or (held_out if held_out in first.metrics else scope.objective(sweep)[0])
    amendments = sweep.amendments if other.id == sweep.id else []
    return compare(first, second, metric, scope.direction(sweep, metric), detect, amendments)


@router.get("/finding")
def finding(service: TheService, id: str) -> Finding:
    """What the sweep shows: a headline, claims in order of size, caveats and one next step."""
    return result_files.finding_of(service.db, service.settings.home, reading.sweep(service.db, id))


@router.get("/ranking")
def standings(service: TheService, id: str) -> Standings:
    """Complete trials, best first, with those marked that may still be the best."""
    sweep, trials = reading.sweep(service.db, id), reading.trials(service.db, id)
    found = result_files.finding_of(service.db, service.settings.home, sweep, trials)
    return Standings.of(sweep, trials, found)


@router.get("/best")
def best(
    service: TheService,
    request: Request,
    id: str,
    python: Annotated[str, Query(description="The asker's, for the command.")] = "python",
) -> Best:
    """The winner's exact parameters, its seed, and a command that reruns it. 409 if none won."""
    return winner.best(service.settings, service.db, id, python, str(request.base_url).rstrip("/"))


@router.get("/front")
def pareto_front(service: TheService, id: str) -> Page[Trial]:
    """The search's feasible trials that no other beats on every goal, in order of the first."""
    objective = scope.objective(reading.sweep(service.db, id))
    front = objective.front(scope.searched(reading.trials(service.db, id)))
    return Page[Trial](items=list(map(Trial.of, front)))


@router.get("/effects")
def parameter_effects(service: TheService, id: str, metric: str | None = None) -> Effects:
    """How much each varied parameter moves the metric; by default, the held-out one if any."""
    sweep, trials = reading.sweep(service.db, id), reading.trials(service.db, id)
    return effects(sweep, trials, metric, results.histories(service.db, sweep, trials))


def _add_route(name: str, view: StudyView) -> None:
    """The JSON of a table that a kind of study adds."""
    if (answer := view.answer) is None:
        return

    def route(service: TheService, id: str, metric: str | None = None) -> object:
        return answer(reading.sweep(service.db, id), reading.trials(service.db, id), metric)

    router.get(
        f"/{name}",
        name=name,
        description=(getdoc(answer) or view.caption).splitlines()[0],
        response_model=get_type_hints(answer)["return"],
    )(route)


for _name, _view in all_views().items():
    _add_route(_name, _view)


@router.get("/importance")
def importance(service: TheService, id: str) -> Importance:
    """Each varied parameter's share; empty where the model of the trials cannot tell."""
    found = _results(service, id, "importance")
    return Importance(
        metric=scope.objective(found.sweep)[0],
        importance=found.importance,
        note=found.why_no_importance,
    )


@router.get(
    "/export/{view}",
    response_class=Response,
    responses=_FILES,
    description=f"A figure or its table.\n\nThe views are {', '.join(exports.VIEWS)}.",
)
def export(
    service: TheService,
    id: str,
    view: str,
    format: FileFormat = "png",
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    every_line: EveryLine = False,
    narrow: Annotated[
        bool, Query(description="Draw the figure for a phone, or one column of a paper.")
    ] = False,
) -> Response:
    found = _results(service, id, view)
    content, media_type = exports.export(
        view, format, found, x=x, y=y, metric=metric, every_line=every_line, narrow=narrow
    )
    stem = re.sub(
        r"[^\w.-]+", "_", "-".join(filter(None, [id, view, metric, x, y])), flags=re.ASCII
    )
    headers = {"Content-Disposition": f'inline; filename="{stem[:150]}.{format}"'}
    return Response(content, headers=headers, media_type=media_type)


@router.get("/report", response_class=HTMLResponse)
def report(service: TheService, id: str) -> HTMLResponse:
    """One HTML file that opens offline."""
    return HTMLResponse(_report(service.db, id, reading.sweep(service.db, id).revision))


@lru_cache(maxsize=4)
def _report(db: Database, sweep_id: str, revision: int) -> str:
    """Its figures take seconds, so it is drawn once for each revision of the sweep."""
    return page.render(results.gather(db, reading.sweep(db, sweep_id)))
