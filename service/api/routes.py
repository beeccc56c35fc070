"""The API's routes, without the dashboard and without the gate that says who asks."""

from functools import cache

from fastapi import APIRouter, Depends, FastAPI

from depthsweep.service.api import (
    analysis,
    build_log,
    code,
    datasets,
    events,
    imports,
    operation,
    outputs,
    problems,
    resource_use,
    sweep_secrets,
    sweeps,
    trials,
    users,
)
from depthsweep.service.api.deps import Service
from depthsweep.service.api.permissions import authorize
from depthsweep.service.presentation.schemas import Problem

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


def install(app: FastAPI, service: Service) -> None:
    app.state.service = service
    problems.install(app)
    app.routes.extend(_router().routes)


@cache
def _router() -> APIRouter:
    """Preparing the routes takes a quarter of a second, so a process's applications share them."""
    router = APIRouter(
        responses={
            status: {"model": Problem, "description": meaning}
            for status, meaning in _REFUSALS.items()
        }
    )
    for module in (
        *(sweeps, sweep_secrets, events, trials, outputs, analysis),
        *(resource_use, build_log),
        *(code, datasets, imports, users, operation),
    ):
        router.include_router(module.router, dependencies=[Depends(authorize)])
    return router
