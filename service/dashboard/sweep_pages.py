"""A sweep's page, with the figures and the data that it loads."""

import json
import zipfile
from contextlib import suppress
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from depthsweep.service.api.deps import TheService
from depthsweep.service.dashboard import trial_table
from depthsweep.service.dashboard.conclusions import conclusions
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.dashboard.snapshots import snapshot
from depthsweep.service.dashboard.spec_text import as_yaml
from depthsweep.service.home.data_removal import why_it_cannot_train
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis import history, scope
from depthsweep.sweeps.analysis.compare import caveat
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.report.results import gather
from depthsweep.sweeps.spec import relations
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.trainers.script.workplace import CODE, MANIFEST

_MOST_PROGRAM_BYTES = 2**20
router = APIRouter(prefix="/ui/sweeps/{id}", route_class=PageRoute)


def _figure(svg: bytes, *, final: bool) -> Response:
    caching = "private, max-age=3600" if final else "no-store"
    headers = {
        "Cache-Control": caching,
        "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    }
    return Response(svg, 200, headers, "image/svg+xml")


@router.get("")
def sweep_page(request: Request, service: TheService, id: str) -> Response:
    sweep = reading.sweep(service.db, id)
    spec, study = sweep.spec, study_of(sweep)
    return page(
        request,
        "sweep.html",
        sweep=schemas.Sweep.of(sweep, service.supervisor.mlflow_url),
        revision=sweep.revision,
        lag=outbox.mirror_lag(service.db, id),
        why_no_data=why_it_cannot_train(service.settings, sweep.data),
        objective=scope.objective(sweep),
        known=snapshot(service.db, sweep),
        caveat=caveat(sweep),
        spec_text=as_yaml(spec),
        program=_program(sweep),
        study=study,
        why_no_curves=study.why_not(Capability.CURVES),
        steerable={n: e for n, e in relations.leaves(spec) if "expression" not in e}
        if study.supports(Capability.STEERING)
        else {},
        changes=[
            f"{datetime.fromtimestamp(one.at, UTC):%Y-%m-%d %H:%M} UTC: {history.in_words(one)}"
            for one in sweep.amendments
        ],
    )


def _program(sweep: Sweep) -> str | None:
    """A function's is only what unpickles it."""
    name = spec_of(sweep).program
    return None if name == "depthsweep_function.py" else name


@router.get("/program")
def program(service: TheService, id: str) -> Response:
    name = _program(reading.sweep(service.db, id))
    file = name and Storage(service.settings.storage_url, id).open_archive(CODE_ARCHIVE)
    if file:
        with file, zipfile.ZipFile(file) as archive, suppress(KeyError):
            stored = json.loads(archive.read(MANIFEST))["files"][name]
            return PlainTextResponse(archive.open(f"{CODE}/{stored}").read(_MOST_PROGRAM_BYTES))
    raise NotFound("the sweep has no copy of a script")


@router.get("/table")
def table(service: TheService, id: str) -> Response:
    sweep = reading.sweep(service.db, id)
    found = trial_table.table(sweep, reading.trials(service.db, id), snapshot(service.db, sweep))
    return Response(json.dumps(found, separators=(",", ":")), media_type="application/json")


@router.get("/conclusions")
def conclusions_table(service: TheService, id: str, metric: str | None = None) -> Response:
    sweep = reading.sweep(service.db, id)
    results = gather(service.db, sweep, with_epochs=sweep.state.ended, with_importance=False)
    return Response(json.dumps(conclusions(results, metric)), media_type="application/json")


@router.get("/curves/{index}")
def curve_figure(
    service: TheService, id: str, index: int, stamp: str = "", narrow: bool = False
) -> Response:
    known = snapshot(service.db, reading.sweep(service.db, id))
    return _figure(known.svg(index, narrow=narrow), final=stamp == known.stamp)
