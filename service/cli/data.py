"""The `data` commands. They work on the home folder and need no server; `rm` can also ask one."""

from __future__ import annotations

from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from depthsweep.service.cli.common import (
    AsJson,
    Home,
    err,
    out,
    print_json,
    reporting,
    transfer_bar,
)
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.trainers.data.option_help import HELP

if TYPE_CHECKING:
    from depthsweep.service.config.settings import Settings
    from depthsweep.service.presentation.schemas import Dataset
    from depthsweep.trainers.data.dataset import DataInfo
    from depthsweep.trainers.data.store import DataStore

app = typer.Typer(help="Register, fetch, list and remove data sets.", no_args_is_help=True)

_SHOWN_CLASSES = 20


@app.command()
def add(
    context: typer.Context,
    name: str,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, folders or archives.")],
    labels: Annotated[str | None, Option(help=HELP["labels"])] = None,
    images: Annotated[str | None, Option(help=HELP["images"])] = None,
    ignore: Annotated[str | None, Option(help=HELP["ignore"])] = None,
    separator: Annotated[str | None, Option(help=HELP["separator"])] = None,
    header: Annotated[bool | None, Option(help=HELP["header"])] = None,
    encoding: Annotated[str | None, Option(help=HELP["encoding"])] = None,
    shape: Annotated[str | None, Option(help=HELP["shape"])] = None,
    sample_axis: Annotated[int | None, Option(help=HELP["sample_axis"])] = None,
    first_index: Annotated[int | None, Option(help=HELP["first_index"])] = None,
    transpose: Annotated[bool, Option("--transpose", help=HELP["transpose"])] = False,
    range: Annotated[str | None, Option(help=HELP["range"])] = None,
    resize: Annotated[str | None, Option(help=HELP["resize"])] = None,
    splits: Annotated[str | None, Option(help=HELP["splits"])] = None,
    replace: Annotated[bool, Option("--replace", help=HELP["replace"])] = False,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Register your own images under a name. Most files need no options."""
    from depthsweep.trainers.data.options import ReadOptions

    with reporting(as_json):
        options = ReadOptions(
            **{option.name: context.params[option.name] for option in fields(ReadOptions)}
        )
        store, notes = _store(home), list[str]()
        info = store.add(name, paths, options, replace=replace, note=notes.append)
        _show(store, info, as_json, notes)


@app.command()
def fetch(name: str, home: Home = None, as_json: AsJson = False) -> None:
    """Get a built-in data set, from DEPTHSWEEP_DATA_DIR or else by download."""
    with reporting(as_json):
        store = _store(home)
        with transfer_bar() as progress:
            info = store.fetch(name, progress)
        _show(store, info, as_json, [])


@app.command()
def ls(
    owner: Annotated[str, Option(help="Only this user's.")] = "",
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """List the built-in and the registered data sets."""
    with reporting(as_json):
        store = _store(home)
        found = [_with_owner(store, info) for info in store.all()]
        found = [dataset for dataset in found if owner in ("", dataset.owner)]
    if as_json:
        print_json({"items": found, "next": None})
        return
    from depthsweep.service.cli.display import table

    rows = [
        (
            i.name,
            i.owner,
            _shape(i),
            len(i.classes),
            _sizes(i),
            (i.fingerprint or "not fetched")[:12],
        )
        for i in found
    ]
    out.print(table(["name", "owner", "shape", "classes", "images", "fingerprint"], rows))


@app.command()
def rm(
    name: str,
    home: Home = None,
    url: Annotated[str | None, Option(help="Remove it from this service, not from a home.")] = None,
    as_json: AsJson = False,
) -> None:
    """Remove a registered data set, once every sweep on it has ended.

    Those keep their results and models, but cannot train again until the same files are added.
    """
    from depthsweep.service.client import Client

    with reporting(as_json):
        if home and url:
            raise BadInput(Mistake("--home", "cannot go with --url, whose service has its own"))
        if url:
            with Client(url) as client:
                client.remove_dataset(name)
                place = f"the service at {client.shown_url}"
        else:
            place = _remove_from_home(home, name)
    err.print(
        f"Removed {name} from {place}. Sweeps that used it keep their results and models, but "
        "cannot be extended, retried or replayed until the same files are added again."
    )


def _remove_from_home(home: Path | None, name: str) -> str:
    """Returns the home in words, since someone who has logged in may have meant the service."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.trainers.data.errors import UnknownDataset

    settings = load_settings(home=home)
    place = f"the home {settings.home}"
    try:
        _remove(settings, name)
    except UnknownDataset as error:
        raise UnknownDataset(f"in {place}, {error}. To ask a service, add --url") from None
    return place


def _remove(settings: Settings, name: str) -> None:
    from depthsweep.service.home import data_removal, serving
    from depthsweep.service.home.ledger import check_may_migrate, open_ledger
    from depthsweep.sweeps.domain.users import ADMIN

    if settings.database_url or (settings.home / "ledger.db").exists():
        check_may_migrate(settings)
        with closing(open_ledger(settings)) as db:
            data_removal.remove(settings, db, name, ADMIN)
    elif serving.has_been_served(settings.home) or (settings.home / "results").exists():
        raise Conflict(
            f"the ledger of {settings.home} is elsewhere, and only it knows which sweeps need the "
            "data set; set DEPTHSWEEP_DATABASE_URL, or ask its service with --url"
        )
    else:
        _store(settings.home).remove(name, needed=lambda _: ())


def _store(home: Path | None) -> DataStore:
    from depthsweep.service.config.settings import load_settings
    from depthsweep.trainers.data.store import DataStore

    settings = load_settings(home=home)
    return DataStore(settings.home, settings.data_dir)


def _with_owner(store: DataStore, info: DataInfo) -> Dataset:
    from depthsweep.service.presentation.schemas import Dataset

    return Dataset(**vars(info), owner=store.owner(info.name))


def _show(store: DataStore, info: DataInfo, as_json: bool, notes: list[str]) -> None:
    sheet = store.contact_sheet(info.name)
    if as_json:
        print_json(_with_owner(store, info))
        return
    for note in notes:
        out.print(note if note.isprintable() else ascii(note), style="dim")
    more = ", ..." if len(info.classes) > _SHOWN_CLASSES else ""
    facts = {
        "name": info.name,
        "shape": f"{_shape(info)} (channels, height, width)",
        "classes": f"{len(info.classes)}: {', '.join(info.classes[:_SHOWN_CLASSES])}{more}",
        "sizes": _sizes(info),
        "fingerprint": info.fingerprint,
        "contact sheet": sheet,
    }
    for title, fact in facts.items():
        out.print(f"{title:<15}{fact}")


def _shape(info: DataInfo) -> str:
    return "x".join(map(str, info.shape))


def _sizes(info: DataInfo) -> str:
    return ", ".join(f"{size:,} {split}" for split, size in info.sizes.items())
