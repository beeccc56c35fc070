"""MLflow's own server: on loopback, or behind a gate that asks for the service's token."""

import base64
import hmac
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from depthsweep.sweeps.mirror import mlflow_internals
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import MlflowOrders, Status
from depthsweep.trainers.orphans import end_own_group


class Gate:
    """Programs send the token as a bearer. A browser asks its user for it, as a password."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(Headers(scope=scope)) or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        if not hmac.compare_digest(_credential(headers), self._token):
            advice = "Sign in with any name, and the depthsweep token as the password."
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": 'Basic realm="MLflow"'})
        # A browser that has the password adds it to the requests of other sites' pages too.
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            return PlainTextResponse(f"Requests from pages at {origin!r} are refused.", 403)
        return None


def _credential(headers: Headers) -> bytes:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return given.strip().encode() if scheme.lower() == "bearer" else b""


def _server(store: str, artifacts: Path, token: str | None, **options: Any) -> uvicorn.Server:
    os.environ.update(MLFLOW_ENVIRONMENT, MLFLOW_MODEL_CATALOG_URI="")
    with quick_imports():
        app = mlflow_internals.server_app(store, artifacts)
    options |= {
        "lifespan": "off",
        "ws": "none",
        "access_log": False,
        "timeout_graceful_shutdown": 3,
    }
    return uvicorn.Server(uvicorn.Config(app if token is None else Gate(app, token), **options))


def serve(store: str, artifacts: Path, token: str, listener: socket.socket) -> None:
    """For the token's holders, until a signal. `store` is a database's URL."""
    # The gate does these two jobs, and needs no list of the names that this machine goes by.
    os.environ.update(MLFLOW_SERVER_ALLOWED_HOSTS="*", MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="*")
    _server(store, artifacts, token).run([listener])


def main() -> None:
    """For this machine alone, as a helper of the service."""
    orders, leaving = lifeline.attach(MlflowOrders, grace=5)
    os.environ.update(MLFLOW_SERVER_ALLOWED_HOSTS="127.0.0.1:*,localhost:*")
    server = _server(orders.store, orders.artifacts, None, host="127.0.0.1", port=orders.port)
    serving = threading.Thread(target=server.run)
    serving.start()
    while serving.is_alive() and not leaving.wait(0.2):
        pass
    server.should_exit = True
    serving.join()
    if not server.started:
        lifeline.tell(Status(error=f"it cannot listen on port {orders.port}"))
    end_own_group()
