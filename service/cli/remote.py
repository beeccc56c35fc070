"""The commands that talk to a running service."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import (
    FAILED,
    AsJson,
    err,
    out,
    print_json,
    reporting,
)

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.presentation import schemas

app = typer.Typer()

Url = Annotated[
    str | None,
    typer.Option(help="The service. Default: DEPTHSWEEP_URL, your login, or 127.0.0.1:8000."),
]
SweepId = Annotated[str, typer.Argument(metavar="SWEEP", help="The sweep's id.")]


@contextmanager
def connected(url: str | None, as_json: bool) -> Iterator[Client]:
    from depthsweep.service.client import Client

    with reporting(as_json), Client(url) as client:
        yield client


def print_sweep(sweep: schemas.Sweep, as_json: bool) -> None:
    from depthsweep.service.cli import display

    if as_json:
        print_json(sweep)
    else:
        out.print(display.status_text(sweep))


@app.command()
def ls(
    state: Annotated[list[str] | None, typer.Option(help="Only sweeps in this state.")] = None,
    name: Annotated[str, typer.Option(help="Only sweeps with this in their name.")] = "",
    owner: Annotated[str, typer.Option(help="Only this user's sweeps.")] = "",
    limit: Annotated[int | None, typer.Option(min=1)] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List sweeps, newest first."""
    from depthsweep.service.cli import display

    with connected(url, as_json) as client:
        sweeps = list(islice(client.sweeps(state or (), name, owner), limit))
    if as_json:
        print_json({"items": sweeps, "next": None})
        return
    rows = ((s.id, s.name, s.owner, s.state, display.counts_text(s)) for s in sweeps)
    out.print(display.table(("id", "name", "owner", "state", "trials"), rows), soft_wrap=False)


@app.command()
def show(sweep_id: SweepId, url: Url = None, as_json: AsJson = False) -> None:
    """Show a sweep's state and ranking."""
    from depthsweep.service.cli import display

    with connected(url, as_json) as client:
        sweep = client.sweep(sweep_id)
        print_sweep(sweep, as_json)
        if not as_json:
            display.print_standings(sweep, client.ranking(sweep_id))
            for trial in islice(client.trials(sweep_id, ["failed"]), 5):
                out.print(f"Trial {trial.number} failed: {trial.reason}")
            if sweep.code:
                out.print(f"Code of {sweep.owner}: {sweep.code}")
            if sweep.mlflow_url:
                out.print(f"MLflow: {sweep.mlflow_curves_url or sweep.mlflow_url}")


@app.command()
def watch(sweep_id: SweepId, url: Url = None, as_json: AsJson = False) -> None:
    """Follow a sweep until it ends or is paused."""
    from depthsweep.service.cli import following

    with connected(url, as_json) as client:
        sweep = following.follow(client.sweep(sweep_id), client.events(sweep_id))
    show(sweep_id, url, as_json)
    if sweep.state != "finished":
        raise typer.Exit(FAILED)


@app.command()
def logs(sweep_id: SweepId, trial: int, url: Url = None, as_json: AsJson = False) -> None:
    """Print a trial's log."""
    with connected(url, as_json) as client:
        text = client.logs(sweep_id, trial)
    if as_json:
        print_json(text)
    else:
        out.print(text, end="")


def _control(action: str, meaning: str) -> None:
    @app.command(action, help=meaning)
    def command(sweep_id: SweepId, url: Url = None, as_json: AsJson = False) -> None:
        with connected(url, as_json) as client:
            print_sweep(getattr(client, action)(sweep_id), as_json)


_control("pause", "Have a sweep's trials save and free their resources.")
_control("resume", "Continue a paused sweep.")
_control("cancel", "Stop a sweep, keeping its results so far.")
_control("retry", "Take a sweep's failed seeds up again, from their last checkpoints.")


@app.command()
def extend(
    sweep_id: SweepId,
    run_cap: Annotated[int | None, typer.Option(help="Trials, in all.")] = None,
    time_budget: Annotated[str | None, typer.Option(help="Time, in all: 90m, 4h.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds in each trial, in all.")] = None,
    patience: Annotated[int | None, typer.Option(help="Trials with no gain.")] = None,
    max_concurrent: int | None = None,
    priority: float | None = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Give a sweep more trials, time or seeds, or change its concurrency or priority."""
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    given: dict[str, float | str | None] = {
        "run_cap": run_cap,
        "time_budget": time_budget,
        "seeds": seeds,
        "patience": patience,
        "max_concurrent": max_concurrent,
        "priority": priority,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    with connected(url, as_json) as client:
        if not changes:
            options = ", ".join(f"--{name.replace('_', '-')}" for name in given)
            raise BadInput(Mistake("", f"say what to change: {options}"))
        print_sweep(client.extend(sweep_id, **changes), as_json)


@app.command()
def delete(sweep_id: SweepId, url: Url = None, as_json: AsJson = False) -> None:
    """Remove a sweep that is not running, with its files and its MLflow runs."""
    with connected(url, as_json) as client:
        client.delete(sweep_id)
    err.print(f"Deleted sweep {sweep_id}.")


@app.command()
def compare(
    sweep_id: SweepId,
    a: int,
    b: int,
    metric: str | None = None,
    b_sweep: Annotated[str | None, typer.Option(help="The sweep of trial B, if another.")] = None,
    detect: Annotated[float | None, typer.Option(help="A difference to plan seeds for.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Say whether two trials differ by more than seed noise."""
    with connected(url, as_json) as client:
        found = client.compare(sweep_id, a, b, metric=metric, b_sweep=b_sweep, detect=detect)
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
    sweep_id: SweepId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: report-SWEEP.html")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Save a sweep's report: one HTML file that opens offline."""
    with connected(url, as_json) as client:
        text = client.report(sweep_id)
        path = output or Path(f"report-{sweep_id}.html")
        path.write_text(text, encoding="utf-8")
    if as_json:
        print_json({"path": str(path)})
    else:
        out.print(str(path))
