"""The commands that queue a sweep on a running service, and fetch the code of one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli import remote
from depthsweep.service.cli.common import (
    AsJson,
    Overrides,
    SpecName,
    err,
    out,
    print_json,
    transfer_bar,
)
from depthsweep.service.cli.remote import SweepId, Url, connected

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.presentation import schemas

app = typer.Typer()

Follow = Annotated[bool, typer.Option("--watch", help="Then watch it.")]


@contextmanager
def _sending(url: str | None, as_json: bool) -> Iterator[Client]:
    from depthsweep.service.client.submitting import Progress

    with connected(url, as_json) as client, transfer_bar() as advance:
        client.progress = Progress(err.print, advance)
        yield client


def _queued(sweep: schemas.Sweep, follow: bool, url: str | None, as_json: bool) -> None:
    from depthsweep.service.cli import display

    display.print_warnings(sweep.warnings)
    if follow:
        remote.watch(sweep.id, url, as_json)
    else:
        remote.print_sweep(sweep, as_json)


@app.command()
def submit(
    spec: SpecName,
    overrides: Overrides = None,
    follow: Follow = False,
    idempotency_key: Annotated[str | None, typer.Option(help="Submit once per key.")] = None,
    code: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Default: the folder that has the script."),
    ] = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(help="Send this file or folder of the project although git ignores it."),
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Queue a sweep. If the service takes code, this uploads the script's project."""
    from depthsweep.service.submission.spec_files import read_spec, script_folders

    with _sending(url, as_json) as client:
        raw, folders = read_spec(spec), script_folders(spec)
        sweep = client.submit(
            raw, overrides or (), idempotency_key, code=code, folders=folders, include=include or ()
        )
    _queued(sweep, follow, url, as_json)


@app.command()
def rerun(
    sweep_id: SweepId,
    overrides: Overrides = None,
    follow: Follow = False,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Give your secrets to someone else's code.")
    ] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Queue a new sweep with this one's spec and its exact code."""
    with _sending(url, as_json) as client:
        sweep = client.rerun(sweep_id, overrides or (), with_secrets=with_secrets)
    _queued(sweep, follow, url, as_json)


@app.command()
def code(
    sweep_id: SweepId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder. Default: code-SWEEP")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Download the code that was uploaded for a sweep."""
    with connected(url, as_json) as client:
        client.download_code(sweep_id, path := output or Path(f"code-{sweep_id}"))
    if as_json:
        print_json({"path": str(path)})
    else:
        out.print(str(path))


@app.command()
def packages(sweep_id: SweepId, url: Url = None, as_json: AsJson = False) -> None:
    """Print the versions in a sweep's environment, as a requirements file."""
    with connected(url, as_json) as client:
        found = client.packages(sweep_id)
    if as_json:
        print_json(found)
    elif not found:
        err.print("The sweep has no environment of its own, or that has not been built yet.")
    else:
        out.print(f"# Python {found.pop('python')}")
        for name, version in found.items():
            out.print(f"{name}=={version}")
