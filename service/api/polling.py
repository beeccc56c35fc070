"""Answers for the routes that many clients poll, built from the JSON that the ledger keeps."""

from collections.abc import Callable, Collection

from anyio import CapacityLimiter, to_thread
from fastapi import Response

from depthsweep.service.api.deps import Service
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import rendered

# More threads would only fight for Python's lock.
_TWO_AT_A_TIME = CapacityLimiter(2)


async def answer(service: Service, read: Callable[[], bytes]) -> Response:
    # SQLite's readers wait for no writer and no network, and a thread costs as much as the read.
    text = (
        read() if service.db.is_sqlite else await to_thread.run_sync(read, limiter=_TWO_AT_A_TIME)
    )
    return Response(text, media_type="application/json")


def page(items: list[bytes], more: int | None) -> bytes:
    cursor = b"null" if more is None else b'"%d"' % more
    return b"".join((b'{"items":[', b",".join(items), b'],"next":', cursor, b"}"))


def page_of_sweeps(
    service: Service,
    *,
    states: Collection[SweepState] = (),
    name: str | None,
    cursor: str | None,
    limit: int,
) -> bytes:
    before, url = int(cursor) if cursor else None, service.supervisor.mlflow_url
    return page(
        *rendered.sweeps(service.db, url, states=states, name=name, before=before, limit=limit)
    )
