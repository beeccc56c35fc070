"""Builds the application."""

from typing import Any

from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles

from depthsweep import __version__
from depthsweep.service.api import (
    analysis,
    code,
    datasets,
    events,
    operation,
    problems,
    sweeps,
    trials,
    users,
)
from depthsweep.service.api.deps import Service
from depthsweep.service.api.permissions import authorize
from depthsweep.service.dashboard import pages, sign_in
from depthsweep.service.presentation.schemas import Problem
from depthsweep.service.runtime.access import OPEN_PATHS, Gate


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """With the token, which the gate checks where FastAPI cannot see it."""
        document = super().openapi()
        bearer = {"type": "http", "scheme": "bearer", "description": "A user's, if any is set"}
        document["components"]["securitySchemes"] = {"token": bearer}
        optional: list[Any] = [] if self.state.service.settings.token else [{}]
        document["security"] = [{"token": []}, *optional]
        for path in OPEN_PATHS:
            document["paths"][path]["get"]["security"] = []
        return document


def create_app(service: Service) -> FastAPI:
    refused = {"model": Problem, "description": "An RFC 9457 problem document"}
    app = _App(
        title="depthsweep",
        version=__version__,
        summary="Hyperparameter sweeps that say whether a difference is real.",
        responses={"4XX": refused, 503: refused},
        # FastAPI's own pages load from a CDN. The dashboard serves /docs.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    problems.install(app)
    app.add_middleware(Gate, service=service)
    for module in (sweeps, events, trials, analysis, code, datasets, users, operation):
        app.include_router(module.router, dependencies=[Depends(authorize)])
    app.include_router(pages.router, dependencies=[Depends(authorize)], include_in_schema=False)
    app.include_router(sign_in.router, include_in_schema=False)
    app.mount("/ui/static", StaticFiles(packages=[(pages.__package__, "static")]))
    app.mount("/ui/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    return app
