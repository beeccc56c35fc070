"""The `Idempotency-Key` header, with which a request that is sent again acts once."""

import hashlib
from typing import Annotated

from fastapi import Depends, Header, Request

from depthsweep.service.api.bodies import RawBody
from depthsweep.sweeps.ledger.receipts import KeyedRequest

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="Sent again with this key, it acts once."),
]


async def _keyed(
    request: Request, body: RawBody, idempotency_key: IdempotencyKey = None
) -> KeyedRequest | None:
    if idempotency_key is None:
        return None
    asked = repr((request.method, request.url.path, request.url.query, body))
    return KeyedRequest(idempotency_key, hashlib.sha256(asked.encode()).hexdigest())


Keyed = Annotated[KeyedRequest | None, Depends(_keyed)]
"""For a route that changes a sweep."""
