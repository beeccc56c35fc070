"""Listing and uploading data sets."""

import asyncio
import shutil
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model, model_validator
from starlette.types import Message

from depthsweep.service.api.deps import Cursor, Limit, Owner, TheService, TheUser
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.users import User
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.option_help import HELP
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.store import DataStore

MAX_UPLOAD_BYTES = 2 * 2**30
MAX_UPLOAD_FILES = 100
# Each upload is held in memory while it is read, so the others wait their turn.
_READERS = ThreadPoolExecutor(2, "upload")


class _Files(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(description="What specs will call it.", examples=["my-images"])
    file: list[UploadFile] = Field(min_length=1, description="Send a folder as a zip.")

    @model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value != ""}


_KINDS: dict[str, Any] = {one.name: (one.type, one.default) for one in fields(ReadOptions)}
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

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def bounded(request: Request) -> Response:
            if not request.headers.get("content-type", "").startswith("multipart/form-data"):
                raise BadInput(
                    Mistake("", "send a multipart form: curl -F name=NAME -F file=@PATH")
                )
            declared, received = request.headers.get("content-length", ""), 0
            _check_size(int(declared[:20]) if declared.isdecimal() else 0)

            async def receive() -> Message:
                nonlocal received
                message = await request.receive()
                received += len(message.get("body", b""))
                _check_size(received)
                return message

            counted = Request(request.scope, receive)
            async with counted.form(max_files=MAX_UPLOAD_FILES, max_fields=50, max_part_size=4096):
                return await handle(counted)

        return bounded if self.body_field else handle


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLarge(f"the upload is larger than the limit of {MAX_UPLOAD_BYTES:,} bytes")


async def _store(service: TheService) -> DataStore:
    return DataStore(service.settings.home, service.settings.data_dir)


TheStore = Annotated[DataStore, Depends(_store)]
router = APIRouter(tags=["data sets"], route_class=_BoundedForm)


@router.get("/datasets")
def list_datasets(
    store: TheStore, owner: Owner = None, limit: Limit = 100, cursor: Cursor = None
) -> schemas.Page[schemas.Dataset]:
    """The built-in sets, then the registered ones. One not fetched yet has no fingerprint."""
    names = [name for name in store.names() if not owner or store.owner(name) == owner]
    start = int(cursor or 0)
    end = start + limit
    items = [get_dataset(store, name) for name in names[start:end]]
    return schemas.Page[schemas.Dataset](items=items, next=str(end) if end < len(names) else None)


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


@router.get(
    "/datasets/{name}/contact-sheet",
    response_class=FileResponse,
    responses={200: {"content": {"image/png": {}}}},
)
def contact_sheet(store: TheStore, name: str) -> Response:
    """Some training images of each class."""
    return Response(store.contact_sheet(name).read_bytes(), media_type="image/png")


def _register(store: DataStore, form: Upload, user: User) -> DataInfo:
    options = ReadOptions(**form.model_dump(include=_OPTIONS.keys() - {"replace"}))
    with store.scratch() as folder:
        paths = [_save(file, folder / str(i)) for i, file in enumerate(form.file)]
        names = [file.filename or "file" for file in form.file]
        return store.add(
            form.name,
            paths,
            options,
            replace=form.replace,
            known_as=names,
            owner=user.name,
            as_admin=user.admin,
        )


def _save(file: UploadFile, path: Path) -> Path:
    with path.open("wb") as out:
        shutil.copyfileobj(file.file, out)
    return path
