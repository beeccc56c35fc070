"""Importing runs that already exist. The client has read them; the service opens no source."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from depthsweep.service.api.bodies import save_body
from depthsweep.service.api.deps import TheService, TheUser
from depthsweep.service.api.subprocess_call import call_in_subprocess
from depthsweep.service.presentation import schemas
from depthsweep.service.submission.importing import import_file
from depthsweep.sweeps.spec.limits import MAX_TABLE_BYTES

router = APIRouter(tags=["sweeps"])

_ONE_AT_A_TIME = ThreadPoolExecutor(1, thread_name_prefix="import")
_MOST_BYTES_IN_PROCESS = 2**20
_EXAMPLE = {
    "source": "runs.csv",
    "metric": "val_loss",
    "goal": "minimize",
    "runs": [
        {"params": {"lr": 0.1}, "seed": 0, "metrics": {"val_loss": 0.52}},
        {"params": {"lr": 0.01}, "seed": 0, "metrics": {"val_loss": 0.31}},
    ],
}
_BODY = {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}


@router.post(
    "/imports",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _BODY}},
)
async def import_runs(
    service: TheService, user: TheUser, request: Request, response: Response
) -> schemas.Sweep:
    """Make a finished sweep of existing runs. Those with equal `params` become one trial."""
    with tempfile.NamedTemporaryFile() as body:
        await save_body(request, MAX_TABLE_BYTES, body)
        body.flush()
        store = partial(import_file, service.settings.ledger_url, Path(body.name), user.name)
        if body.tell() > _MOST_BYTES_IN_PROCESS:
            store = partial(call_in_subprocess, store, "import the runs")
        sweep_id = await asyncio.wrap_future(_ONE_AT_A_TIME.submit(store))
    response.headers["Location"] = f"/sweeps/{sweep_id}"
    return await run_in_threadpool(service.show, sweep_id)
