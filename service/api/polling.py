"""Answers for the routes that many clients poll."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache

from anyio import CapacityLimiter, to_thread
from fastapi import Response
from pydantic import BaseModel

from depthsweep.service import views
from depthsweep.sweeps.errors import NotFound
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.states import SweepState

# These reads are Python's work, not the database's. More threads would only fight for its lock.
_ONE_AT_A_TIME = CapacityLimiter(1)


async def answer(read: Callable[[], BaseModel | str]) -> Response:
    def render() -> str:
        found = read()
        return found if isinstance(found, str) else found.model_dump_json()

    text = await to_thread.run_sync(render, limiter=_ONE_AT_A_TIME)
    return Response(text, media_type="application/json")


def page_of_sweeps(
    db: Database,
    mlflow_url: str,
    *,
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
) -> str:
    """A `Page` of sweeps as JSON. Only those that have changed are read and rendered again."""
    stamps, more = reading.stamps(db, states=states, name=name, before=before, limit=limit)
    items = []
    for stamp in stamps:
        with suppress(NotFound):  # Deleted just now.
            items.append(_rendered(db, stamp, mlflow_url))
    cursor = "null" if more is None else f'"{more}"'
    return f'{{"items":[{",".join(items)}],"next":{cursor}}}'


@lru_cache(maxsize=2048)
def _rendered(db: Database, stamp: reading.Stamp, mlflow_url: str) -> str:
    return views.Sweep.of(reading.sweep(db, stamp[0]), mlflow_url).model_dump_json()
