"""How a sweep's environment was built."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from depthsweep.service.api.deps import TheService
from depthsweep.sweeps.driver.build_log import read_build_logs
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.storage.files import Storage

router = APIRouter(tags=["code"])


@router.get("/sweeps/{id}/build-log", response_class=PlainTextResponse)
def build_log(service: TheService, id: str) -> PlainTextResponse:
    """What building the sweep's `environment` has printed so far. Empty if nothing was built."""
    storage = Storage(service.settings.storage_url, reading.sweep(service.db, id).id)
    headers = {"X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(read_build_logs(storage), headers=headers)
