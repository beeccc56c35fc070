"""What a trial's jobs use of their CPUs, memory and GPUs."""

from typing import Annotated

from fastapi import APIRouter, Query

from depthsweep.service.api.deps import LARGEST, TheService, TrialNumber
from depthsweep.service.home.job_use import use_of
from depthsweep.service.presentation.resource_use import ResourceUse
from depthsweep.sweeps.domain.replicates import replicate_at
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.storage.files import Storage

router = APIRouter(prefix="/sweeps/{id}/trials", tags=["trials"])


@router.get("/{number}/resources")
def resource_use(
    service: TheService,
    id: str,
    number: TrialNumber,
    replicate: Annotated[int, Query(ge=0, le=LARGEST)] = 0,
) -> ResourceUse:
    """The CPU, memory and GPU use of one replicate's job, over time."""
    reading.trial(service.db, id, number)
    replicates = reading.replicates(service.db, id, number)
    storage = Storage(service.settings.storage_url, id)
    return use_of(storage, replicate_at(replicates, replicate), replicates)
