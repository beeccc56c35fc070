"""The client of a home. The API's own routes answer it, in this process and with no socket."""

import time
from collections.abc import Iterator

import httpx
from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from depthsweep.service.api import routes
from depthsweep.service.api.deps import Service
from depthsweep.service.client import Client
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import serving, winner
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.places.transport import InProcessTransport
from depthsweep.service.presentation import changes, schemas
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.trainers import clock

_POLL_SECONDS, _LEAVING_SECONDS = 0.5, 20.0


class HomeClient(Client):
    """It starts nothing: work that it adds waits in the ledger for a process to run it."""

    def __init__(self, settings: Settings, db: Database | None = None) -> None:
        self.settings, self.db = settings, db or open_ledger(settings)
        links = {"mlflow_url": serving.mlflow_url(settings.home) or settings.mlflow_url}
        self._supervisor = Supervisor(settings.model_copy(update=links), self.db)
        app = FastAPI(openapi_url=None)
        routes.install(app, Service(settings, self.db, self._supervisor))

        async def as_admin(scope: Scope, receive: Receive, send: Send) -> None:
            """Whoever can open the ledger can do anything to it."""
            await app({**scope, "state": {"user": ADMIN}}, receive, send)

        self.url = "http://localhost"
        self.transport = InProcessTransport(as_admin)
        self._http = httpx.Client(transport=self.transport, trust_env=False)

    def close(self) -> None:
        super().close()
        self.db.close()

    def best(self, id: str, python: str = "python") -> schemas.Best:
        """Unlike over HTTP, its command may hold the variables that the sweep was started with."""
        return winner.best(self.settings, self.db, id, python)

    def pause(self, id: str, *, now: bool = False) -> schemas.Sweep:
        super().pause(id, now=now)
        if self.is_unattended(id):  # There is no driver to complete the pause.
            control.park(self.db, id, None)
        return self.sweep(id)

    def resume(self, id: str) -> schemas.Sweep:
        """A sweep whose process was killed is not paused, and only needs another."""
        if self.is_unattended(id) and self.sweep(id).state != "pausing":
            return self.sweep(id)
        return super().resume(id)

    def delete(self, id: str) -> None:
        """With no service, nothing else would remove its files. The next one tidies MLflow."""
        super().delete(id)
        if not serving.is_served(self.settings.home):
            from depthsweep.sweeps.mirror.result_files import remove_files

            remove_files(self.db, self.settings.home, self.settings.storage_url, id)

    def events(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        """They also end once nothing is running the sweep, as they would never go on."""
        seen = None
        while True:
            is_last = self.is_unattended(id)
            sweep, events = changes.since(self.db, id, seen, self._supervisor.mlflow_url)
            yield from events
            if is_last or sweep.state.ended:
                return
            seen = sweep.revision
            time.sleep(_POLL_SECONDS)

    def needs_a_process(self, id: str) -> bool:
        """As `is_unattended`, but waits for a `run` that had ended the sweep and is leaving."""
        deadline = clock.now() + _LEAVING_SECONDS
        while not self.is_unattended(id):
            is_queued = reading.sweep(self.db, id).state is SweepState.QUEUED
            if not is_queued or serving.is_served(self.settings.home) or clock.now() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def is_unattended(self, id: str) -> bool:
        """Whether the sweep has work to do, and no service or other process will do it."""
        holders = {leases.STARTING, leases.starter(id), leases.driver(id)}
        if holders & leases.held(self.db).keys() or serving.is_served(self.settings.home):
            return False
        return reading.sweep(self.db, id).state.active
