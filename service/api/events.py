"""A sweep's progress as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from depthsweep.service.api.deps import LARGEST, Service, TheService
from depthsweep.service.presentation import changes, schemas
from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.ledger import reading

router = APIRouter(tags=["sweeps"])
_POLL_SECONDS = 0.5
_POLLS_PER_KEEPALIVE = 20


def _news(service: Service, sweep_id: str, seen: int | None) -> tuple[str, int, bool]:
    """The events since revision `seen`, the revision now, and whether the sweep has ended."""
    sweep, news = changes.since(service.db, sweep_id, seen, service.supervisor.mlflow_url)
    heads = {schemas.Trial: "event: trial", schemas.Sweep: f"event: sweep\nid: {sweep.revision}"}
    events = (f"{heads[type(view)]}\ndata: {view.model_dump_json()}\n\n" for view in news)
    return "".join(events), sweep.revision, sweep.state.ended


async def _stream(service: Service, sweep_id: str, seen: int | None) -> AsyncIterator[str]:
    polls = 0
    # The status is sent by now. A client that connects again gets the error as an answer.
    with suppress(SweepError):
        while not service.closing.is_set():
            text, seen, ended = await run_in_threadpool(_news, service, sweep_id, seen)
            if text or polls % _POLLS_PER_KEEPALIVE == 0:
                yield text or ":\n\n"
            if ended:
                return
            polls += 1
            await asyncio.sleep(_POLL_SECONDS)


@router.get(
    "/sweeps/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def events(
    service: TheService,
    id: str,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
) -> StreamingResponse:
    """A `trial` event for each trial that changes, then a `sweep` event, until the sweep ends."""
    reading.sweep(service.db, id)
    return StreamingResponse(
        _stream(service, id, last_event_id),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )
