"""Submitting, listing and controlling sweeps."""

import json
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, ValidationError

from depthsweep.service.api import polling
from depthsweep.service.api.bodies import RawBody
from depthsweep.service.api.code import WithTheSpec
from depthsweep.service.api.datasets import NEEDS_ITS_DATA
from depthsweep.service.api.deps import Cursor, Limit, Owner, TheService, TheUser
from depthsweep.service.api.idempotency import IdempotencyKey, Keyed
from depthsweep.service.home import data_removal, starters
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.outcomes import ChangedSweep, Outcome
from depthsweep.service.submission import (
    amending,
    environments,
    member_code,
    submission,
    warm_start_sweeps,
)
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import control, reading, sweep_secrets
from depthsweep.sweeps.ledger.receipts import AlreadyDone
from depthsweep.sweeps.spec.schema import json_schema
from depthsweep.sweeps.spec.settings import with_lines
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of

router = APIRouter(tags=["sweeps"])

Model = TypeVar("Model", bound=BaseModel)
EXAMPLE = {
    "name": "first-sweep",
    "dataset": "digits",
    "method": "grid",
    "parameters": {"depth": [8, 12], "p_s": [0.5, 1.0], "epochs": 5},
    "seeds": 2,
}
_EXAMPLE_YAML = "".join(f"{key}: {json.dumps(value)}\n" for key, value in EXAMPLE.items())
_SPEC_BODY = {
    "application/json": {"schema": {"type": "object"}, "example": EXAMPLE},
    "application/yaml": {"schema": {"type": "string"}, "example": _EXAMPLE_YAML},
}
_CHANGE_BODY = {
    "application/json": {"schema": schemas.Change.model_json_schema(), "example": {"run_cap": 60}}
}
_TAKES_A_CHANGE = {"requestBody": {"required": True, "content": _CHANGE_BODY}}
IfMatch = Annotated[str, Header(description="The `spec_tag` of the sweep as you last read it.")]


@router.post(
    "/sweeps",
    status_code=201,
    responses={
        201: {"model": schemas.Sweep},
        200: {"model": schemas.Plan, "description": "The plan"},
    },
    response_model=None,
    openapi_extra={"requestBody": {"required": True, "content": _SPEC_BODY}},
)
def submit(
    service: TheService,
    user: TheUser,
    body: RawBody,
    sent: WithTheSpec,
    response: Response,
    dry_run: bool = False,
    overrides: Annotated[list[str], Query(alias="set", description="KEY=VALUE")] = [],  # noqa: B006
    content_type: Annotated[str, Header(include_in_schema=False)] = "",
    idempotency_key: IdempotencyKey = None,
) -> schemas.Sweep | schemas.Plan:
    """Queue a sweep. The body is its spec, in YAML or JSON; `GET /spec.schema.json` describes it.

    With `dry_run` the spec is only checked. Sent again with the same `Idempotency-Key`, it gives
    the sweep that it made the first time.
    """
    if content_type == schemas.Envelope.media_type:
        envelope = _parsed(schemas.Envelope, body)
        body, overrides = envelope.spec.encode(), [*overrides, *envelope.overrides]
    with with_lines(body, overrides):
        plan = submission.plan(service.settings, body, overrides, sent=sent)
        submission.check_limits(plan.spec, user)
        if (nodes := service.supervisor.fixed_nodes()) is not None:
            submission.check_resources(plan.spec, nodes)
        workers = nodes or service.supervisor.nodes() or []
        environments.check_can_be_built(plan.spec.environment, workers)
        upload = sent.upload if plan.spec.is_script else None
        if member_code.needs_separation(service.settings, service.db, user, plan.spec, upload):
            member_code.check_can_be_separated(workers)
        if dry_run:
            plan = warm_start_sweeps.checked(service.db, plan)
            response.status_code = 200
            return submission.plan_view(plan)
        plan = submission.with_data(service.settings, plan)
        with data_removal.data_held(service.settings, plan.data):
            sweep = submission.submit(service.db, plan, idempotency_key, user)
    service.supervisor.news.set()
    response.headers["Location"] = f"/sweeps/{sweep.id}"
    return schemas.Sweep.of(sweep, service.supervisor.mlflow_url)


@router.get("/spec.schema.json")
def spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec, for editors."""
    return json_schema()


@router.get("/sweeps", response_model=schemas.Page[schemas.Sweep])
async def list_sweeps(
    service: TheService,
    state: Annotated[list[SweepState], Query()] = [],  # noqa: B006
    name: Annotated[
        str | None, Query(max_length=200, description="A part of it, or an id.")
    ] = None,
    owner: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> Response:
    """Newest first."""
    read = partial(polling.page_of_sweeps, service, state, name, cursor, limit, owner)
    quick = limit <= polling.QUICK_SWEEPS and not (name or owner)
    return await polling.answer(service.db, read, quick=quick)


@router.get("/sweeps/{id}", response_model=schemas.Sweep)
async def get_sweep(service: TheService, id: str) -> Response:
    return await polling.answer(service.db, partial(polling.sweep, service, id))


@router.post("/sweeps/{id}/pause")
def pause(service: TheService, id: str, request: Keyed, now: bool = False) -> schemas.Sweep:
    """Jobs save and stop. Those that cannot resume finish first, unless `now` is set.

    Until then the sweep is `pausing`, and its `reason` names the trials that it waits for.
    """
    with suppress(AlreadyDone):
        control.pause(service.db, id, now=now, request=request)
    return service.show(id)


@router.post("/sweeps/{id}/resume")
def resume(service: TheService, id: str, request: Keyed) -> schemas.Sweep:
    if reason := sweep_secrets.why_it_cannot_run(service.db, id):
        raise Conflict(f"the sweep cannot go on yet: {reason}")
    with suppress(AlreadyDone):
        control.resume(service.db, id, request)
    return service.show(id)


@router.post("/sweeps/{id}/cancel")
def cancel(service: TheService, id: str, request: Keyed) -> schemas.Sweep:
    """Stop at once. What has ended keeps its results, and only an extension takes it up again."""
    with suppress(AlreadyDone):
        control.cancel(service.db, id, request)
    return service.show(id)


@router.post("/sweeps/{id}/retry", dependencies=[NEEDS_ITS_DATA])
def retry(service: TheService, id: str, request: Keyed) -> schemas.Sweep:
    """Take the failed replicates up again, each from its last checkpoint."""
    if why := study_of(reading.sweep(service.db, id)).why_not(Capability.TRAINING):
        raise Conflict(why)
    with suppress(AlreadyDone):
        control.retry(service.db, id, request)
    return service.show(id)


@router.patch("/sweeps/{id}", dependencies=[NEEDS_ITS_DATA], openapi_extra=_TAKES_A_CHANGE)
def change(
    service: TheService, id: str, body: RawBody, request: Keyed, if_match: IfMatch = "*"
) -> ChangedSweep:
    """Change the budget, concurrency, priority or parameters, or add points or seeds.

    The answer's `outcome` says what that runs.
    """
    wanted, tags = _parsed(schemas.Change, body), _tags(if_match)
    outcome = amending.change(service.db, id, wanted, spec_tags=tags, request=request)
    return ChangedSweep(**vars(service.show(id)), outcome=outcome)


# Not a flag of the route above, since an earlier release would ignore that and make the change.
@router.post("/sweeps/{id}/preview", dependencies=[NEEDS_ITS_DATA], openapi_extra=_TAKES_A_CHANGE)
def preview(service: TheService, id: str, body: RawBody, if_match: IfMatch = "*") -> Outcome:
    """What that change would run, or why it would be refused. Nothing is changed."""
    wanted = _parsed(schemas.Change, body)
    return amending.change(service.db, id, wanted, spec_tags=_tags(if_match), dry_run=True)


def _tags(if_match: str) -> list[str]:
    """Empty if any will do."""
    return [] if if_match == "*" else [tag.strip(' "') for tag in if_match.split(",")]


def _parsed(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body, strict=True)
    except ValidationError as error:
        known = f"; only {', '.join(model.model_fields)} can be changed"
        mistakes = (
            Mistake(str(*e["loc"][:1]), e["msg"] + known * (e["type"] == "extra_forbidden"))
            for e in error.errors()
        )
        raise BadInput(*mistakes) from None


@router.delete("/sweeps/{id}", status_code=204)
def delete(service: TheService, id: str) -> None:
    """Remove a sweep that is not running, with its files and its MLflow runs."""
    control.delete(service.db, id)
    starters.forget(service.settings, id)
    Storage(service.settings.storage_url, id).remove()
