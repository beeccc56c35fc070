"""Uploading a project, and what a sweep keeps of its code and its packages."""

import os
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from depthsweep.service.api.bodies import save_body
from depthsweep.service.api.deps import TheService, TheUser
from depthsweep.service.api.downloads import attachment
from depthsweep.service.submission import archive, copying, uploads
from depthsweep.service.submission.submission import Sent
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Code
from depthsweep.sweeps.ledger import reading

router = APIRouter(tags=["code"])

HASH = "^[0-9a-f]{64}$"
Hash = Annotated[str, Path(pattern=HASH, description="Of the project's files.")]
_ZIP = {"application/zip": {"schema": {"type": "string", "format": "binary"}}}
_CHECKING = CapacityLimiter(2)
"""Checking an archive keeps a core busy, so the others wait their turn."""


def _sent(
    service: TheService,
    user: TheUser,
    code: Annotated[str | None, Query(pattern=HASH, description="An upload's hash.")] = None,
    commit: Annotated[
        str | None, Query(pattern="^[0-9a-f]{40,64}$", description="Its git commit.")
    ] = None,
    dirty: Annotated[bool | None, Query(description="Whether it differs from that.")] = None,
    copy: Annotated[
        str | None,
        Query(description="A sweep whose uploaded code it runs, with its secrets if it is yours."),
    ] = None,
    depthsweep_secrets: Annotated[str, Header(description="Their values, as JSON.")] = "{}",
    depthsweep_local_files: Annotated[str, Header(include_in_schema=False)] = "{}",
    depthsweep_revisions: Annotated[
        str, Header(description="The hash of each variant's commit, as JSON.")
    ] = "{}",
) -> Sent:
    sent = Sent(
        upload=Code(hash=code, commit=commit, dirty=dirty) if code else None,
        secrets=_texts(depthsweep_secrets, "Depthsweep-Secrets"),
        local_files=_texts(depthsweep_local_files, "Depthsweep-Local-Files"),
        revisions=_texts(depthsweep_revisions, "Depthsweep-Revisions"),
    )
    return copying.as_a_copy(service.settings, service.db, copy, user, sent) if copy else sent


def _texts(value: str, header: str) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(value.encode("latin-1"))
    except ValidationError:
        raise BadInput(Mistake(header, "should be a JSON object whose values are text")) from None


WithTheSpec = Annotated[Sent, Depends(_sent)]


@router.get("/uploads/{hash}", status_code=204)
def has_upload(service: TheService, hash: Hash) -> None:
    """204 if the service has this project already, and 404 if not."""
    uploads.find(service.settings, hash)


@router.put(
    "/uploads/{hash}",
    status_code=204,
    openapi_extra={"requestBody": {"required": True, "content": _ZIP}},
)
async def upload(service: TheService, hash: Hash, request: Request) -> None:
    """Send a project as a zip archive, for `POST /sweeps?code=HASH`."""
    uploads.check_allowed(service.settings)
    with uploads.scratch_file(service.settings) as file:
        await save_body(request, archive.MAX_ARCHIVE_BYTES, file)
        await to_thread.run_sync(uploads.store, service.settings, hash, file, limiter=_CHECKING)


@router.get("/sweeps/{id}/code", response_class=Response, responses={200: {"content": _ZIP}})
def code(service: TheService, id: str) -> Response:
    """The project exactly as it was uploaded."""
    sweep = reading.sweep(service.db, id)
    file = uploads.archive_of(service.settings, sweep)
    size = os.fstat(file.fileno()).st_size
    return attachment(file, f"code-{sweep.id}.zip", size, "application/zip")


@router.get("/sweeps/{id}/packages")
def packages(service: TheService, id: str) -> dict[str, str]:
    """Each version in the sweep's `environment`. Empty until that is built, or if it has none."""
    return reading.packages(service.db, id) or {}
