"""A sweep's trials, and what each leaves behind."""

import math
import os
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from depthsweep.service.api import polling
from depthsweep.service.api.deps import Cursor, Limit, TheService, TrialNumber
from depthsweep.service.api.downloads import attachment
from depthsweep.service.api.idempotency import Keyed
from depthsweep.service.home import models
from depthsweep.service.home.training_runs import STEPS
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.training_curves import thinned_places
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.replicates import replicate_at
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.job_log import read_log, read_logs
from depthsweep.sweeps.ledger import control, pages, reading
from depthsweep.sweeps.ledger.receipts import AlreadyDone
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import Series

router = APIRouter(prefix="/sweeps/{id}/trials", tags=["trials"])


@router.get("", response_model=schemas.Page[schemas.Trial])
async def list_trials(
    service: TheService,
    id: str,
    state: Annotated[list[TrialState], Query()] = [],  # noqa: B006
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """In order of their numbers."""
    read = partial(polling.page_of_trials, service, id, state, cursor, limit)
    return await polling.answer(service.db, read, quick=limit <= polling.QUICK_TRIALS)


@router.get("/{number}", response_model=schemas.Trial)
async def get_trial(service: TheService, id: str, number: TrialNumber) -> Response:
    return await polling.answer(service.db, partial(pages.trial, service.db, id, number))


@router.post("/{number}/stop")
def stop(service: TheService, id: str, number: TrialNumber, request: Keyed) -> schemas.Trial:
    """End one trial as `pruned`. The sweep goes on, and its search learns from that trial."""
    with suppress(AlreadyDone):
        if model := control.stop_trial(service.db, id, number, request):
            Storage(service.settings.storage_url, id).remove(model)
    return schemas.Trial.of(reading.trial(service.db, id, number))


@router.get("/{number}/replicates")
def replicates(
    service: TheService, id: str, number: TrialNumber
) -> schemas.Page[schemas.Replicate]:
    """Each seed's run, in order, on one page."""
    reading.trial(service.db, id, number)
    found = reading.replicates(service.db, id, number)
    return schemas.Page[schemas.Replicate](
        items=[schemas.Replicate(**vars(replicate)) for replicate in found]
    )


@router.get("/{number}/history")
def history(
    service: TheService, id: str, number: TrialNumber, limit: Limit = 1000, cursor: Cursor = None
) -> schemas.Page[schemas.Epoch]:
    """Each epoch's metrics."""
    reading.trial(service.db, id, number)
    after = int(cursor or 0)
    found = reading.epochs(service.db, id, number=number, after=after, until=after + limit + 1)
    items = [schemas.Epoch.of(epoch) for epoch in found[:limit]]
    more = str(items[-1].epoch) if len(found) > limit else None
    return schemas.Page[schemas.Epoch](items=items, next=more)


@router.get("/{number}/steps")
def steps(
    service: TheService,
    id: str,
    number: TrialNumber,
    replicate: Annotated[int, Query(ge=0)] = 0,
    points: Annotated[int, Query(ge=2, le=1_000_000)] = 1000,
) -> schemas.Page[schemas.Steps]:
    """What one replicate logged between its epochs, with each metric thinned to `points`.

    Thinning keeps the first and the last value, and the lowest and highest of equal stretches.
    """
    reading.trial(service.db, id, number)
    if replicate >= len(replicates := reading.replicates(service.db, id, number)):
        raise NotFound(f"trial {number} has no replicate {replicate}")
    job = JobId(number, replicates[replicate].job)
    logged = STEPS.read(Storage(service.settings.storage_url, id), job.stem)
    items = [_thinned(n, series, points) for n in logged.names if (series := logged.series(n))]
    return schemas.Page[schemas.Steps](items=items)


def _thinned(name: str, series: Series, points: int) -> schemas.Steps:
    places = thinned_places(series.values, series.values, points)
    return schemas.Steps(
        name=name,
        steps=list(map(int, series.steps[places])),
        values=series.values[places].tolist(),
        seconds=[None if math.isnan(at) else round(at, 3) for at in series.seconds[places]],
        total=len(series.steps),
    )


@router.get("/{number}/logs", response_class=PlainTextResponse)
def logs(
    service: TheService,
    id: str,
    number: TrialNumber,
    replicate: Annotated[int | None, Query(ge=0, description="Only this one's job.")] = None,
) -> PlainTextResponse:
    """The trial's log. Of several jobs each has a heading, and the one that failed comes last."""
    reading.trial(service.db, id, number)
    found = reading.replicates(service.db, id, number)
    storage = Storage(service.settings.storage_url, id)
    if replicate is None:
        text = read_logs(storage, found)
    else:
        text = read_log(storage, replicate_at(found, replicate))
    return PlainTextResponse(text, headers={"X-Content-Type-Options": "nosniff"})


@router.get(
    "/{number}/model",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}, "application/octet-stream": {}}}},
)
def model(
    service: TheService,
    id: str,
    number: TrialNumber,
    format: Literal["safetensors", "pt2"] = "safetensors",
) -> Response:
    """The kept model: a zip of its weights and configuration, or a `torch.export` program.

    A trainer that exports files of its own gets them back as the zip. The best `keep_models` trials
    have a model; for the others, the error says why not.
    """
    sweep, trial = reading.sweep(service.db, id), reading.trial(service.db, id, number)
    fetch, suffix, media_type = {
        "safetensors": (models.archive, "zip", "application/zip"),
        "pt2": (models.program, "pt2", "application/octet-stream"),
    }[format]
    file = fetch(service.settings.storage_url, sweep, trial)
    size = os.fstat(file.fileno()).st_size
    return attachment(file, f"{sweep.id}-{number}.{suffix}", size, media_type)
