"""The commands that read and control sweeps, in a home or on a service."""

from __future__ import annotations

import time
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli import running
from depthsweep.service.cli.common import FAILED, AsJson, Home, err, out, print_json, reporting
from depthsweep.service.cli.naming import (
    LeadingSweepName,
    RequiredSweepName,
    SweepName,
    Url,
    single,
    sweep_named,
)
from depthsweep.service.cli.running import print_sweep
from depthsweep.sweeps.processes.imports import quick_imports

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.client.lookup import Purpose
    from depthsweep.service.places.choosing import Place
    from depthsweep.service.presentation import schemas

app = typer.Typer()
_REASON_POLLS, _POLL_SECONDS = 16, 0.25


@app.command()
def ls(
    state: Annotated[list[str] | None, typer.Option(help="Only sweeps in this state.")] = None,
    name: Annotated[str, typer.Option(help="Only sweeps with this in their name.")] = "",
    owner: Annotated[str, typer.Option(help="Only this user's sweeps.")] = "",
    limit: Annotated[int | None, typer.Option(min=1)] = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List sweeps, newest first."""
    with quick_imports():
        from depthsweep.service.cli import display
        from depthsweep.service.places.choosing import opened

    def listed(client: Client) -> list[schemas.Sweep]:
        return list(islice(client.sweeps(state or (), name, owner), limit))

    with reporting(as_json), opened(home, url, listed) as (place, sweeps):
        err.print(f"Using {place}.", style="dim")
    if as_json:
        print_json({"items": sweeps, "next": None})
        return
    rows = ((s.id, s.name, s.owner, s.state, display.counts_text(s)) for s in sweeps)
    out.print(display.table(("id", "name", "owner", "state", "trials"), rows), soft_wrap=False)


@app.command()
def show(
    name: SweepName = None, home: Home = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Show a sweep's state and ranking."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        _show(place, sweep, as_json)


def _show(place: Place, sweep: schemas.Sweep, as_json: bool) -> None:
    from depthsweep.service.cli import display

    print_sweep(sweep, as_json)
    if not as_json:
        display.print_standings(sweep, place.client.ranking(sweep.id))
        for trial in islice(place.client.trials(sweep.id, ["failed"]), 5):
            out.print(f"Trial {trial.number} failed: {trial.reason}")
        if sweep.code:
            out.print(f"Code of {sweep.owner}: {sweep.code}")
        running.print_mlflow_link(sweep, place.home.settings if place.home else None)
        if sweep.unmirrored_since and sweep.state.ended:
            since = sweep.unmirrored_since.astimezone()
            out.print(f"MLflow is behind: it may lack what changed after {since:%Y-%m-%d %X}.")
    if place.home and place.home.is_unattended(sweep.id):
        err.print(f"Nothing is running it. `depthsweep resume {sweep.id}` continues it.")


@app.command()
def watch(
    name: SweepName = None, home: Home = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Follow a sweep until it ends or is paused."""
    from depthsweep.service.cli import following

    with sweep_named(name, home, url, as_json) as (place, sweep):
        sweep = following.follow(sweep, place.client.events(sweep.id))
        _show(place, place.client.sweep(sweep.id), as_json)
    if sweep.state != "finished":
        raise typer.Exit(FAILED)


@app.command()
def logs(
    *,
    names: LeadingSweepName = None,
    trial: int,
    replicate: Annotated[
        int | None, typer.Option(min=0, help="Only this one's: its seed's or fold's index.")
    ] = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print a trial's log. Of several seeds, the one that failed comes last."""
    with sweep_named(single(names), home, url, as_json) as (place, sweep):
        text = place.client.logs(sweep.id, trial, replicate)
    if as_json:
        print_json(text)
    else:
        out.print(text, end="")


def _control(action: str, meaning: str, to: Purpose = "use") -> None:
    @app.command(action, help=meaning)
    def command(
        name: SweepName = None, home: Home = None, url: Url = None, as_json: AsJson = False
    ) -> None:
        with sweep_named(name, home, url, as_json, to=to) as (place, sweep):
            running.carry_on(place, getattr(place.client, action)(sweep.id), as_json)


@app.command()
def pause(
    name: SweepName = None,
    now: Annotated[
        bool, typer.Option("--now", help="Also stop jobs that cannot resume. They start over.")
    ] = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Have a sweep's jobs save and stop. Those that cannot resume finish first."""
    with sweep_named(name, home, url, as_json, to="stop" if now else "use") as (place, sweep):
        sweep = place.client.pause(sweep.id, now=now)
        # Its driver takes a moment to say what it waits for.
        for _ in range(0 if as_json else _REASON_POLLS):
            if sweep.state != "pausing" or sweep.reason:
                break
            time.sleep(_POLL_SECONDS)
            sweep = place.client.sweep(sweep.id)
    print_sweep(sweep, as_json)


_control("resume", "Continue a paused sweep.")
_control("cancel", "Stop a sweep, keeping its results so far.", to="stop")
_control("retry", "Take a sweep's failed seeds up again, from their last checkpoints.")


@app.command()
def delete(
    name: RequiredSweepName, home: Home = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Remove a sweep that is not running, with its files and its MLflow runs."""
    with sweep_named(name, home, url, as_json, to="delete") as (place, sweep):
        place.client.delete(sweep.id)
    err.print(f"Deleted sweep {sweep.id}.")


@app.command()
def compare(
    *,
    names: LeadingSweepName = None,
    a: int,
    b: int,
    metric: str | None = None,
    b_sweep: Annotated[str | None, typer.Option(help="The sweep of trial B, if another.")] = None,
    detect: Annotated[float | None, typer.Option(help="A difference to plan seeds for.")] = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Say whether two trials differ by more than seed noise."""
    from depthsweep.service.client.lookup import find_sweep

    with sweep_named(single(names), home, url, as_json) as (place, sweep):
        other = b_sweep and find_sweep(place.client, b_sweep).id
        found = place.client.compare(sweep.id, a, b, metric=metric, b_sweep=other, detect=detect)
    if as_json:
        print_json(found)
    else:
        if found.trials and found.trials != (a, b):
            out.print(
                "By their confirmed results: a is trial {}, and b trial {}.".format(*found.trials)
            )
        out.print(f"{found.verdict}\n{found.caveat}")


@app.command()
def report(
    name: SweepName = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: report-SWEEP.html")
    ] = None,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Save a sweep's report: one HTML file that opens offline."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        text = place.client.report(sweep.id)
        path = output or Path(f"report-{sweep.id}.html")
        path.write_text(text, encoding="utf-8")
    if as_json:
        print_json({"path": str(path)})
    else:
        out.print(str(path))
