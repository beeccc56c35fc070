"""The `import` command: a finished sweep, made of runs that already exist."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from depthsweep.service.cli.common import (
    AsJson,
    Home,
    err,
    out,
    point_commands_at,
    print_json,
    reporting,
)
from depthsweep.service.cli.naming import Url

app = typer.Typer()


class Goal(StrEnum):
    MINIMIZE = "minimize"
    MAXIMIZE = "maximize"


class Sampling(StrEnum):
    GRID = "grid"
    RANDOM = "random"
    BAYES = "bayes"


_SOURCE = (
    "A CSV or Parquet file; MLflow's database, folder or address; Optuna's database or journal; "
    "or a folder of TensorBoard's runs."
)


def _columns(option: str, help: str) -> typer.models.OptionInfo:
    info: typer.models.OptionInfo = typer.Option(option, metavar="COLUMN", help=help)
    return info


@app.command("import")
def import_runs(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    metric: Annotated[str, typer.Option(metavar="NAME", help="The result to rank by.")],
    goal: Annotated[Goal | None, typer.Option(help="Default: what its name implies.")] = None,
    test: Annotated[
        str | None, typer.Option(metavar="NAME", help="A held-out metric to quote.")
    ] = None,
    margin: Annotated[float | None, typer.Option(help="The least difference that matters.")] = None,
    parameter: Annotated[list[str] | None, _columns("--parameter", "It is a parameter.")] = None,
    seed: Annotated[list[str] | None, _columns("--seed", "It is the seed.")] = None,
    ignore: Annotated[list[str] | None, _columns("--ignore", "It is bookkeeping.")] = None,
    part: Annotated[
        str | None,
        typer.Option("--experiment", "--study", metavar="NAME", help="If there are several."),
    ] = None,
    method: Annotated[
        Sampling | None, typer.Option(help="How the points were chosen. Default: as they look.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The sweep's. Default: the source's.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the columns' roles.")
    ] = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Make a finished sweep of runs that already exist, and print its finding."""
    from depthsweep.service.cli import display
    from depthsweep.service.places.choosing import opened
    from depthsweep.service.submission.runs.preparing import prepare
    from depthsweep.sweeps.processes.imports import collector_paused

    with reporting(as_json):
        prepared = prepare(
            source,
            metric,
            goal=goal and goal.value,
            test=test,
            margin=margin,
            parameters=_split(parameter),
            seeds=_split(seed),
            ignore=_split(ignore),
            part=part,
            method=method and method.value,
            name=name,
        )
        (err if as_json else out).print("\n".join(prepared.account))
        err.print("If that is wrong, --parameter, --seed and --ignore correct it.", style="dim")
        if dry_run:
            return
        # Only its text is kept, since the runs themselves may fill much of the memory.
        body = prepared.as_json()
        del prepared
        with opened(home, url, lambda client: client.send_runs(body), may_make_home=True) as found:
            place, sweep = found
            point_commands_at(sweep.id, place.option)
            if as_json:
                print_json(sweep)
                return
            count = sum(sweep.counts.values())
            trials = "1 trial" if count == 1 else f"{count:,} trials"
            out.print(f"\nSweep {sweep.id} of {place} has them as {trials}.")
            with collector_paused():
                display.print_finding(place.client.finding(sweep.id))
            out.print(f"\n`depthsweep report {sweep.id}` writes its tables and plots.")


def _split(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]
