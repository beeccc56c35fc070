"""Giving a sweep its secrets again: after a restore, or when a key has been replaced."""

from fastapi import APIRouter
from pydantic import TypeAdapter, ValidationError

from depthsweep.service.api.bodies import RawBody
from depthsweep.service.api.deps import TheService
from depthsweep.service.presentation import schemas
from depthsweep.service.submission import environments
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.ledger import reading, sweep_secrets
from depthsweep.sweeps.spec.model import spec_of

router = APIRouter(tags=["sweeps"])

_VALUES = TypeAdapter(dict[str, str])
_BODY = {"application/json": {"schema": _VALUES.json_schema(), "example": {"HF_TOKEN": "hf_…"}}}


@router.put(
    "/sweeps/{id}/secrets", openapi_extra={"requestBody": {"required": True, "content": _BODY}}
)
def give_secrets(service: TheService, id: str, body: RawBody) -> schemas.Sweep:
    """Give a sweep that is not running its secrets. Those left out keep their values."""
    try:
        given = _VALUES.validate_json(body)
    except ValidationError:  # Its message would quote the values.
        raise BadInput(
            Mistake("", "the body must be a JSON object whose values are text")
        ) from None
    environment = spec_of(reading.sweep(service.db, id)).environment
    if not environment or not environment.secrets:
        raise BadInput(Mistake("", f"sweep {id} has no secrets"))
    values = reading.secrets(service.db, id) | given
    if given.keys() - set(environment.secrets):
        raise BadInput(
            Mistake("", f"the sweep's only secrets are {', '.join(environment.secrets)}")
        )
    if lacking := [name for name in environment.secrets if not values.get(name)]:
        raise BadInput(Mistake("", f"the sweep also needs a value for {', '.join(lacking)}"))
    sweep_secrets.give(service.db, id, environments.secret_values(environment, values))
    return service.show(id)
