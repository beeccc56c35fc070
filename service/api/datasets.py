"""Listing, uploading and removing data sets."""

import asyncio
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model, model_validator
from starlette.concurrency import run_in_threadpool

from depthsweep.service.api.bodies import Handler, limited
from depthsweep.service.api.deps import Cursor, Limit, Owner, TheService, TheUser
from depthsweep.service.api.subprocess_call import call_in_subprocess
from depthsweep.service.home import data_removal
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import reading
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import UnknownDataset
from depthsweep.trainers.data.option_help import HELP
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.store import DataStore

MAX_UPLOAD_BYTES = 2 * 2**30
MAX_UPLOAD_FILES = 100
# A process holds a whole data set in memory while it reads it, so the others wait their turn.
_READERS = ThreadPoolExecutor(2, "upload")


class _Files(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(description="What specs will call it.", examples=["my-images"])
    file: list[UploadFile] = Field(min_length=1, description="Send a folder as a zip.")

    @model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value != ""}


_KINDS: dict[str, Any] = {
    option.name: (option.type, option.default) for option in fields(ReadOptions)
}
_KINDS["replace"] = bool, False
OPTIONS = {name: (kind in (bool, bool | None), HELP[name]) for name, (kind, _) in _KINDS.items()}
"""Whether each is a switch, and what it means."""


def _field(name: str) -> Any:
    """Shown as text that starts empty, since a form would send whatever example it was given."""
    (kind, default), (is_switch, meaning) = _KINDS[name], OPTIONS[name]
    shown = {"type": "string", "examples": [""]} | (
        {"enum": ["", "true", "false"]} if is_switch else {}
    )
    return Annotated[kind, WithJsonSchema(shown)], Field(
        default_factory=lambda: default, description=meaning
    )


_OPTIONS: dict[str, Any] = {name: _field(name) for name in _KINDS}


class Upload(create_model("WithOptions", __base__=_Files, **_OPTIONS)):  # type: ignore[misc]
    """The options are those of `depthsweep data add`. Most files need none."""


class _BoundedForm(APIRoute):
    """Receives a route's form within the limits. FastAPI alone would take any amount."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def bounded(request: Request) -> Response:
            if not request.headers.get("content-type", "").startswith("multipart/form-data"):
                raise BadInput(
                    Mistake("", "send a multipart form: curl -F name=NAME -F file=@PATH")
                )
            counted = limited(request, MAX_UPLOAD_BYTES)
            async with counted.form(max_files=MAX_UPLOAD_FILES, max_fields=50, max_part_size=4096):
                return await handle(counted)

        return bounded if self.body_field else handle


async def _store(service: TheService) -> DataStore:
    return DataStore(service.settings.home, service.settings.data_dir)


TheStore = Annotated[DataStore, Depends(_store)]
router = APIRouter(tags=["data sets"], route_class=_BoundedForm)


def _holding_its_data(service: TheService, id: str) -> Iterator[None]:
    sweep = reading.sweep(service.db, id)
    with data_removal.data_held(service.settings, sweep.data):
        yield


NEEDS_ITS_DATA = Depends(_holding_its_data)
"""For a route that may queue an ended sweep again."""


@router.get("/datasets")
def list_datasets(
    store: TheStore, owner: Owner = None, limit: Limit = 100, cursor: Cursor = None
) -> schemas.Page[schemas.Dataset]:
    """The built-in sets, then the registered ones. One not fetched yet has no fingerprint."""
    found = []
    for name in store.names():
        with suppress(UnknownDataset):  # It has just been removed.
            found.append(get_dataset(store, name))
    found = [dataset for dataset in found if not owner or dataset.owner == owner]
    start = int(cursor or 0)
    end = start + limit
    more = str(end) if end < len(found) else None
    return schemas.Page[schemas.Dataset](items=found[start:end], next=more)


@router.post("/datasets", status_code=201)
async def upload(
    store: TheStore,
    form: Annotated[Upload, Form(media_type="multipart/form-data")],
    user: TheUser,
    response: Response,
) -> schemas.Dataset:
    """Register images under a name. Look at the contact sheet afterwards."""
    info = await asyncio.wrap_future(_READERS.submit(_register, store, form, user))
    response.headers["Location"] = f"/datasets/{info.name}"
    return schemas.Dataset(**vars(info), owner=store.owner(info.name))


@router.get("/datasets/{name}")
def get_dataset(store: TheStore, name: str) -> schemas.Dataset:
    return schemas.Dataset(**vars(store.info(name)), owner=store.owner(name))


@router.delete("/datasets/{name}", status_code=204)
def remove_dataset(service: TheService, user: TheUser, name: str) -> None:
    """Delete a registered set's images, once every sweep on it has ended.

    Those sweeps keep their results and models. They cannot be extended, retried or replayed until
    the same files are added again.
    """
    data_removal.remove(service.settings, service.db, name, user)


@router.get(
    "/datasets/{name}/contact-sheet",
    response_class=FileResponse,
    responses={200: {"content": {"image/png": {}}}},
)
async def contact_sheet(store: TheStore, name: str) -> Response:
    """Some training images of each class."""
    sheet = await run_in_threadpool(store.sheet_path, name)
    if not sheet.exists():
        draw = partial(store.contact_sheet, name)
        sheet = await asyncio.wrap_future(
            _READERS.submit(call_in_subprocess, draw, "draw the sheet")
        )
    return Response(sheet.read_bytes(), media_type="image/png")


def _register(store: DataStore, form: Upload, user: User) -> DataInfo:
    options = ReadOptions(**form.model_dump(include=_OPTIONS.keys() - {"replace"}))
    with store.scratch() as folder:
        paths = [_save(file, folder / str(i)) for i, file in enumerate(form.file)]
        names = [file.filename or "file" for file in form.file]
        add = partial(
            store.add,
            form.name,
            paths,
            options,
            replace=form.replace,
            known_as=names,
            owner=user.name,
            as_admin=user.admin,
        )
        return call_in_subprocess(add, "read the files")


def _save(file: UploadFile, path: Path) -> Path:
    with path.open("wb") as out:
        shutil.copyfileobj(file.file, out)
    return path
