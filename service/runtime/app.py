"""Builds the application."""

from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi.staticfiles import StaticFiles

from depthsweep import __version__
from depthsweep.service.api import routes
from depthsweep.service.api.deps import Service
from depthsweep.service.api.permissions import authorize
from depthsweep.service.dashboard import (
    pages,
    repeating,
    routing,
    sign_in,
    sweep_pages,
    training_chart,
    trial_page,
)
from depthsweep.service.runtime.access import OPEN_PATHS, Gate
from depthsweep.service.runtime.early_refusals import DiscardRefusedBody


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
        # FastAPI's own pages load from a CDN. The dashboard serves /docs.
        docs_url=None,
        redoc_url=None,
    )
    routes.install(app, service)
    app.add_middleware(Gate, service=service)
    app.add_middleware(DiscardRefusedBody)
    for module in (pages, sweep_pages, trial_page, training_chart, repeating):
        app.include_router(
            module.router, dependencies=[Depends(authorize)], include_in_schema=False
        )
    app.include_router(sign_in.router, include_in_schema=False)
    app.mount("/ui/static", _Revalidated(packages=[(pages.__package__, "static")]))
    app.mount("/ui/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.include_router(routing.last_resort, include_in_schema=False)
    return app
