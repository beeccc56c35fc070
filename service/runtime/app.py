"""Builds the application."""

from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi.staticfiles import StaticFiles

from depthsweep import __version__
from depthsweep.service.api import (
    analysis,
    code,
    datasets,
    events,
    operation,
    outputs,
    problems,
    sweeps,
    trials,
    users,
)
from depthsweep.service.api.deps import Service
from depthsweep.service.api.permissions import authorize
from depthsweep.service.dashboard import pages, routing, sign_in, sweep_pages
from depthsweep.service.presentation.schemas import Problem
from depthsweep.service.runtime.access import OPEN_PATHS, Gate

_REFUSALS: dict[int | str, str] = {
    401: "No token, or one that is not valid",
    403: "Not this user's to change",
    404: "There is no such thing",
    409: "The present state forbids it",
    413: "The body is past its limit",
    422: "Bad input; `errors` has each mistake",
    "4XX": "Another refusal, also as an RFC 9457 problem document",
    503: "The database or the storage is down or full",
}


class _Revalidated(StaticFiles):
    """Scripts import each other by plain names, so a cache must ask whether they have changed."""

    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers["Cache-Control"] = "no-cache"
        return response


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
    app = _App(
        title="depthsweep",
        version=__version__,
        summary="Hyperparameter sweeps that say whether a difference is real.",
        responses={
            status: {"model": Problem, "description": meaning}
            for status, meaning in _REFUSALS.items()
        },
        # FastAPI's own pages load from a CDN. The dashboard serves /docs.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    problems.install(app)
    app.add_middleware(Gate, service=service)
    for module in (sweeps, events, trials, outputs, analysis, code, datasets, users, operation):
        app.include_router(module.router, dependencies=[Depends(authorize)])
    for router in (pages.router, sweep_pages.router):
        app.include_router(router, dependencies=[Depends(authorize)], include_in_schema=False)
    app.include_router(sign_in.router, include_in_schema=False)
    app.mount("/ui/static", _Revalidated(packages=[(pages.__package__, "static")]))
    app.mount("/ui/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.include_router(routing.last_resort, include_in_schema=False)
    return app
