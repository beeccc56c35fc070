"""What routes are given."""

import threading
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from depthsweep.service.config.settings import Settings
from depthsweep.service.presentation import schemas
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database

LARGEST = 2**31 - 1
"""Of the ledger's integers."""


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    supervisor: Supervisor
    closing: threading.Event = field(default_factory=threading.Event)
    """Set when the server begins to stop, so that open streams end."""

    def show(self, sweep_id: str) -> schemas.Sweep:
        return schemas.Sweep.of(reading.sweep(self.db, sweep_id), self.supervisor.mlflow_url)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _user(request: Request) -> User:
    user: User = request.state.user
    return user


TheService = Annotated[Service, Depends(_service)]
TheUser = Annotated[User, Depends(_user)]
Owner = Annotated[str | None, Query(max_length=64, description="Only this user's.")]
TrialNumber = Annotated[int, Path(ge=0, le=LARGEST)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,9}$", description="The `next` of the page before.")
]
