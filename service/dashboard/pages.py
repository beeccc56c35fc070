"""The dashboard's pages. A browser keeps one live by asking for it again."""

from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute

from depthsweep.service.api import operation, polling, trials
from depthsweep.service.api.deps import LARGEST, Cursor, Owner, Service, TheService, TrialNumber
from depthsweep.service.dashboard.rendering import render
from depthsweep.service.dashboard.snapshots import snapshot
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.problems import EXPECTED, problem_of
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.compare import caveat
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.results import SHOWN_EPOCHS

_SWEEPS_PER_PAGE = 25
_TRIALS_PER_PAGE = 50
_LOG_TAIL_BYTES = 100_000


class _Page(APIRoute):
    """Answers an expected error with a page, where the API sends JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                return await handle(request)
            except EXPECTED as error:
                found = problem_of(error)
                return _page(request, "problem.html", found.status, problem=found)

        return handle_as_page


router = APIRouter(route_class=_Page)


def _page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    service: Service = request.app.state.service
    values |= {"guarded": service.settings.token is not None, "user": request.state.user}
    return render(template, status, mlflow=service.supervisor.mlflow_url, **values)


def _figure(svg: bytes, *, final: bool) -> Response:
    caching = "private, max-age=3600" if final else "no-store"
    headers = {
        "Cache-Control": caching,
        "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    }
    return Response(svg, 200, headers, "image/svg+xml")


@router.get("/")
def home(
    request: Request,
    service: TheService,
    name: Annotated[str, Query(max_length=200)] = "",
    owner: Owner = None,
    cursor: Cursor = None,
) -> Response:
    text = polling.dump(polling.page_of_sweeps(service, (), name, cursor, _SWEEPS_PER_PAGE, owner))
    found = schemas.Page[schemas.Sweep].model_validate_json(text)
    cluster = operation.cluster(service)
    filters: dict[str, Any] = {"name": name, "owner": owner or "", "cursor": cursor}
    accounts = list(users.accounts(service.db).values())
    return _page(request, "home.html", sweeps=found, cluster=cluster, accounts=accounts, **filters)


@router.get("/ui/new")
def new_sweep(request: Request) -> Response:
    return _page(request, "new.html", presets=presets(), first="quickstart")


@router.get("/docs")
def api_docs() -> Response:
    return render("docs.html")


@router.get("/ui/sweeps/{id}")
def sweep_page(
    request: Request,
    service: TheService,
    id: str,
    state: TrialState | None = None,
    page: Annotated[int, Query(ge=1, le=LARGEST)] = 1,
) -> Response:
    sweep, everyone = reading.sweep(service.db, id), reading.trials(service.db, id)
    known = snapshot(sweep, everyone)
    order = {number: place for place, number in enumerate(known.places)}
    listed = sorted(
        (trial for trial in everyone if state in (None, trial.state)),
        key=lambda t: (t.state is not TrialState.RUNNING, order.get(t.number, len(order))),
    )
    pages = max(1, -(-len(listed) // _TRIALS_PER_PAGE))
    page = min(page, pages)
    shown = listed[(page - 1) * _TRIALS_PER_PAGE : page * _TRIALS_PER_PAGE]
    metrics = dict.fromkeys([*scope.objective(sweep).needs, scope.TEST_ERROR])
    return _page(
        request,
        "sweep.html",
        sweep=schemas.Sweep.of(sweep, service.supervisor.mlflow_url),
        known=known,
        caveat=caveat(sweep),
        trials=[schemas.Trial.of(trial) for trial in shown],
        names=scope.differing(everyone),
        metrics=[name for name in metrics if any(name in trial.metrics for trial in everyone)],
        state=state,
        page=page,
        pages=pages,
    )


@router.get("/ui/sweeps/{id}/curves/{index}")
def curve_figure(service: TheService, id: str, index: int, stamp: str = "") -> Response:
    known = snapshot(reading.sweep(service.db, id), reading.trials(service.db, id))
    return _figure(known.svg(index), final=stamp == known.stamp)


@router.get("/ui/sweeps/{id}/trials/{number}")
def trial_page(request: Request, service: TheService, id: str, number: TrialNumber) -> Response:
    log = bytes(trials.logs(service, id, number).body)
    rerun = reading.rerun_of(service.db, id, number)
    return _page(
        request,
        "trial.html",
        sweep=service.show(id),
        trial=schemas.Trial.of(reading.trial(service.db, id, number)),
        rerun=rerun,
        log=log[-_LOG_TAIL_BYTES:].decode(errors="replace"),
        log_is_cut=len(log) > _LOG_TAIL_BYTES,
    )


@router.get("/ui/sweeps/{id}/trials/{number}/learning")
def learning_figure(service: TheService, id: str, number: TrialNumber, stamp: str = "") -> Response:
    trial = reading.trial(service.db, id, number)
    now = f"{trial.epochs_done}-{trial.seconds}-{trial.state}"
    return _figure(_learning(service.db, id, number, now), final=stamp == now)


@lru_cache(maxsize=32)
def _learning(db: Database, sweep_id: str, number: int, stamp: str) -> bytes:
    # Matplotlib is slow to import.
    from depthsweep.sweeps.report.figures.canvas import draw
    from depthsweep.sweeps.report.figures.trials import draw_epochs

    goal = scope.objective(reading.sweep(db, sweep_id))[0]
    epochs = reading.epochs(db, sweep_id, number=number, most=SHOWN_EPOCHS)
    return draw(draw_epochs, (goal, epochs), ["svg"])["svg"]
