"""Answers for the routes that many clients poll, serialised as they are read, without pydantic."""

from collections.abc import Callable, Collection
from typing import Any

import orjson
from anyio import CapacityLimiter, to_thread
from fastapi import Response

from depthsweep.service.api.deps import Service
from depthsweep.service.presentation.schemas import sweep_fields
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import pages
from depthsweep.sweeps.ledger.database import Database, without_lone_surrogates

_ONE_AT_A_TIME = CapacityLimiter(1)
"""More threads would only fight for Python's lock."""
QUICK_SWEEPS, QUICK_TRIALS = 20, 100
"""A page of this many takes under a millisecond."""


async def answer(db: Database, read: Callable[[], Any], *, quick: bool = True) -> Response:
    """Off the event loop, unless handing it to a thread would cost more than the answer itself.

    That is so for a quick read of SQLite, whose readers wait for no writer and no network.
    """
    if quick and db.is_sqlite:
        text = dump(read())
    else:
        text = await to_thread.run_sync(lambda: dump(read()), limiter=_ONE_AT_A_TIME)
    return Response(text, media_type="application/json")


def dump(content: Any) -> bytes:
    text = orjson.dumps(content, option=orjson.OPT_UTC_Z)
    # The ledger's JSON passes through unparsed, and every surrogate in it is an escape.
    return without_lone_surrogates(text) if b"\\ud" in text else text


def sweep(service: Service, sweep_id: str) -> dict[str, Any]:
    found, best = pages.sweep(service.db, sweep_id)
    return sweep_fields(found, service.supervisor.mlflow_url) | {"best": best}


def page_of_sweeps(
    service: Service,
    states: Collection[SweepState],
    name: str | None,
    cursor: str | None,
    limit: int,
    owner: str | None,
) -> dict[str, Any]:
    before = int(cursor) if cursor else None
    found, more = pages.sweeps(service.db, states, name, before, limit, owner)
    url = service.supervisor.mlflow_url
    items = [sweep_fields(sweep, url) | {"best": best} for sweep, best in found]
    return {"items": items, "next": None if more is None else str(more)}


def page_of_trials(
    service: Service, sweep_id: str, states: Collection[TrialState], cursor: str | None, limit: int
) -> dict[str, Any]:
    after = int(cursor or -1)
    found = pages.trials(service.db, sweep_id, states=states, after=after, limit=limit + 1)
    more = str(found[limit - 1]["number"]) if len(found) > limit else None
    return {"items": found[:limit], "next": more}
