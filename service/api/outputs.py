"""The files that a script's runs wrote. They may hold a secret, so not everyone reads them."""

import os
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from depthsweep.service.api.deps import LARGEST, TheService, TrialNumber
from depthsweep.service.api.downloads import attachment
from depthsweep.service.api.permissions import owner_only
from depthsweep.service.home.written_files import WrittenFiles, member
from depthsweep.service.presentation.schemas import Outputs, Page

router = APIRouter(prefix="/sweeps/{id}", tags=["outputs"], dependencies=[Depends(owner_only)])


@router.get("/outputs")
def kept_outputs(service: TheService, id: str) -> Page[Outputs]:
    """Each run whose files are kept. For the sweep's owner and admins, as are the next two."""
    return Page[Outputs](items=WrittenFiles(service.db, service.settings.storage_url, id).kept())


@router.get("/trials/{number}/outputs")
def outputs(service: TheService, id: str, number: TrialNumber) -> Page[Outputs]:
    """What each of the trial's runs wrote, with what was dropped and why."""
    written = WrittenFiles(service.db, service.settings.storage_url, id)
    return Page[Outputs](items=written.of_trial(number))


@router.get(
    "/trials/{number}/outputs/{replicate}",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}, "application/octet-stream": {}}}},
)
def download(
    service: TheService,
    id: str,
    number: TrialNumber,
    replicate: Annotated[int, Path(ge=0, le=LARGEST)],
    file: Annotated[str | None, Query(description="A name in the list.")] = None,
) -> Response:
    """A zip of what one run wrote, or one `file` of it."""
    archive = WrittenFiles(service.db, service.settings.storage_url, id).archive(number, replicate)
    if file is None:
        name, size = f"{id}-{number}-{replicate}-outputs.zip", os.fstat(archive.fileno()).st_size
        return attachment(archive, name, size, "application/zip")
    with ExitStack() as cleanup:
        content, size = member(cleanup.enter_context(archive), file)
        return attachment(content, PurePosixPath(file).name, size, close=cleanup.pop_all().close)
