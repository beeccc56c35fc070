"""MLflow's own server: on loopback, or behind a gate that asks for a token."""

import os
import socket
import threading
from pathlib import Path
from typing import Any

import uvicorn

from depthsweep.sweeps.mirror import mlflow_internals
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.mirror.gate import Gate
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import MlflowOrders, Status
from depthsweep.trainers.orphans import end_own_group


def _server(
    store: str, artifacts: Path, token: str | None, ledger_url: str | None, **options: Any
) -> uvicorn.Server:
    os.environ.update(MLFLOW_ENVIRONMENT, MLFLOW_MODEL_CATALOG_URI="")
    with quick_imports():
        app = mlflow_internals.server_app(store, artifacts)
    options |= {
        "lifespan": "off",
        "ws": "none",
        "access_log": False,
        "timeout_graceful_shutdown": 3,
    }
    guarded = app if token is None else Gate(app, token, ledger_url)
    return uvicorn.Server(uvicorn.Config(guarded, **options))


def serve(
    store: str, artifacts: Path, token: str, listener: socket.socket, ledger_url: str | None = None
) -> None:
    """For the holders of a token, until a signal. `store` is a database's URL."""
    # The gate does these two jobs, and needs no list of the names that this machine goes by.
    os.environ.update(MLFLOW_SERVER_ALLOWED_HOSTS="*", MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="*")
    _server(store, artifacts, token, ledger_url).run([listener])


def main() -> None:
    """For this machine alone, as a helper of the service."""
    orders, leaving = lifeline.attach(MlflowOrders, grace=5)
    os.environ.update(MLFLOW_SERVER_ALLOWED_HOSTS="127.0.0.1:*,localhost:*")
    server = _server(
        orders.store,
        orders.artifacts,
        orders.token,
        orders.ledger_url,
        host="127.0.0.1",
        port=orders.port,
    )
    serving = threading.Thread(target=server.run)
    serving.start()
    while serving.is_alive() and not leaving.wait(0.2):
        pass
    server.should_exit = True
    serving.join()
    if not server.started:
        lifeline.tell(Status(error=f"it cannot listen on port {orders.port}"))
    end_own_group()
