"""Sends every error as an RFC 9457 problem document."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from depthsweep.service.presentation.problems import EXPECTED, problem, problem_of
from depthsweep.service.presentation.schemas import Problem
from depthsweep.sweeps.domain.errors import BadInput, Mistake

MEDIA_TYPE = "application/problem+json"


def respond(found: Problem, headers: Mapping[str, str] | None = None) -> Response:
    retry = {"Retry-After": "5"} if found.status == 503 else {}
    return Response(found.model_dump_json(), found.status, {**retry, **(headers or {})}, MEDIA_TYPE)


def as_bad_input(error: RequestValidationError) -> BadInput:
    places = (
        (".".join(map(str, e["loc"][1:])), e["msg"].removeprefix("Value error, "))
        for e in error.errors()
    )
    return BadInput(*(Mistake(field, message) for field, message in places))


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return respond(problem(error.status_code, str(error.detail)), error.headers)
    if isinstance(error, ClientDisconnect):
        return respond(problem(400, "the request was cut short"))
    if isinstance(error, RequestValidationError):
        error = as_bad_input(error)
    if isinstance(error, EXPECTED):
        return respond(problem_of(error))
    return respond(problem(500, "an unexpected error; the service's log has the cause"))


def install(app: FastAPI) -> None:
    for kind in (*EXPECTED, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)
