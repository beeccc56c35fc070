"""Builds the application."""

from fastapi import FastAPI

from depthsweep import __version__
from depthsweep.service.api import analysis, datasets, events, operation, problems, sweeps, trials
from depthsweep.service.api.access import Gate
from depthsweep.service.api.deps import Service
from depthsweep.service.views import Problem


def create_app(service: Service) -> FastAPI:
    refused = {"model": Problem, "description": "An RFC 9457 problem document"}
    app = FastAPI(
        title="depthsweep",
        version=__version__,
        summary="Hyperparameter sweeps that say whether a difference is real.",
        responses={"4XX": refused, 503: refused},
        redoc_url=None,
    )
    app.state.service = service
    problems.install(app)
    app.add_middleware(Gate, settings=service.settings)
    for module in (sweeps, events, trials, analysis, datasets, operation):
        app.include_router(module.router)
    return app
