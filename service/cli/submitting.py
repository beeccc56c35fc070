"""The commands that queue a sweep on a service or run one again, and fetch the code of one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli import remote
from depthsweep.service.cli.common import (
    AsJson,
    Home,
    Overrides,
    SpecName,
    err,
    out,
    point_commands_at,
    print_json,
    transfer_bar,
)
from depthsweep.service.cli.naming import SweepName, Url, connected, sweep_named
from depthsweep.service.cli.running import carry_on, print_sweep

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
    from depthsweep.service.client.login import resolve

    display.print_warnings(sweep.warnings)
    if follow:
        remote.watch(sweep.id, None, url or resolve(None, None).url, as_json)
    else:
        print_sweep(sweep, as_json)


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
    name: SweepName = None,
    overrides: Overrides = None,
    follow: Follow = False,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Give your secrets to someone else's code.")
    ] = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Start a new sweep with this one's spec and its exact code."""
    from depthsweep.service.cli import display
    from depthsweep.service.client.submitting import Progress

    changes = overrides or ()
    with sweep_named(name, home, url, as_json) as (place, earlier):
        if place.home:
            from depthsweep.service.places.rerunning import queue_again

            new_id = queue_again(place.home, earlier.id, changes, with_secrets=with_secrets)
            sweep = place.client.sweep(new_id)
        else:
            with transfer_bar() as advance:
                place.client.progress = Progress(err.print, advance)
                sweep = place.client.rerun(earlier.id, changes, with_secrets=with_secrets)
        point_commands_at(sweep.id, place.option)
        display.print_warnings(sweep.warnings)
        if not follow or (place.home and place.home.needs_a_process(sweep.id)):
            carry_on(place, sweep, as_json)
            return
    remote.watch(sweep.id, home, url, as_json)


@app.command()
def code(
    name: SweepName = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder. Default: code-SWEEP")
    ] = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Download the code that was uploaded for a sweep."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        place.client.download_code(sweep.id, path := output or Path(f"code-{sweep.id}"))
    if as_json:
        print_json({"path": str(path)})
    else:
        out.print(str(path))


@app.command()
def packages(
    name: SweepName = None, home: Home = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Print the versions in a sweep's environment, as a requirements file."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        found = place.client.packages(sweep.id)
    if as_json:
        print_json(found)
    elif not found:
        err.print("The sweep has no environment of its own, or that has not been built yet.")
    else:
        out.print(f"# Python {found.pop('python')}")
        for package, version in found.items():
            # pip could not install one of conda's, whose name has a prefix.
            out.print(f"# {package}={version}" if ":" in package else f"{package}=={version}")
