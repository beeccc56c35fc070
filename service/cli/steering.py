"""The commands that change what a sweep runs. Each says what that is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthsweep.service.cli.common import AsJson, Home, err, out, print_json
from depthsweep.service.cli.naming import LeadingSweepName, SweepName, Url, single, sweep_named
from depthsweep.service.cli.running import carry_on

if TYPE_CHECKING:
    from depthsweep.service.places.choosing import Place
    from depthsweep.service.presentation import schemas

app = typer.Typer()
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what it would run.")]


def _change(
    place: Place, before: schemas.Sweep, changes: dict[str, Any], dry_run: bool, as_json: bool
) -> None:
    from depthsweep.service.cli import display

    if dry_run:
        outcome = place.client.preview(before.id, changes)
        if as_json:
            print_json(outcome)
        else:
            out.print(outcome.text)
        return
    sweep = place.client.change(before.id, changes)
    display.print_warnings(text for text in sweep.warnings if text not in before.warnings)
    if sweep.outcome:
        (err if as_json else out).print(sweep.outcome.text)
    carry_on(place, sweep, as_json)


@app.command()
def extend(
    name: SweepName = None,
    run_cap: Annotated[int | None, typer.Option(help="Trials, in all.")] = None,
    time_budget: Annotated[str | None, typer.Option(help="Time, in all: 90m, 4h.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds in each trial, in all.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Searches of each value, in all.")] = None,
    patience: Annotated[int | None, typer.Option(help="Trials with no gain.")] = None,
    continue_search: Annotated[
        bool, typer.Option("--continue-search", help="Go on with a cancelled search.")
    ] = False,
    max_concurrent: int | None = None,
    priority: float | None = None,
    dry_run: DryRun = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Give a sweep more trials, time, seeds or repeats, or change its concurrency or priority."""
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    given: dict[str, float | str | None] = {
        "run_cap": run_cap,
        "time_budget": time_budget,
        "seeds": seeds,
        "repeats": repeats,
        "patience": patience,
        "continue_search": continue_search or None,
        "max_concurrent": max_concurrent,
        "priority": priority,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    with sweep_named(name, home, url, as_json) as (place, sweep):
        if not changes:
            options = ", ".join(f"--{key.replace('_', '-')}" for key in given)
            raise BadInput(Mistake("", f"say what to change: {options}"))
        _change(place, sweep, changes, dry_run, as_json)


@app.command()
def confirm(
    name: SweepName = None,
    dry_run: DryRun = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Rerun the leaders on fresh seeds, and then the winner, to give it a fair score."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        _change(place, sweep, {"confirm": True}, dry_run, as_json)


@app.command()
def steer(
    name: SweepName = None,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUES...", help="Such as lr.max=0.1 or 'depth=[20, 54]'."),
    ] = None,
    points: Annotated[
        list[str] | None, typer.Option("--try", help="A point to run next: '{lr: 0.003}'.")
    ] = None,
    run_cap: Annotated[int | None, typer.Option(help="Trials, in all.")] = None,
    dry_run: DryRun = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Change a sweep's ranges or values, or add points. It keeps its results so far."""
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    if name and "=" in name:  # The sweep was left out.
        changes = [name, *(changes or ())]
        name = None
    with sweep_named(name, home, url, as_json) as (place, sweep):
        if not (changes or points):
            raise BadInput(Mistake("", "say what to change, such as lr.max=0.1, or give --try"))
        tried = [_yaml("--try", point) for point in points or ()]
        if not all(isinstance(point, dict) for point in tried):
            raise BadInput(Mistake("--try", "should map parameters to values: '{lr: 0.003}'"))
        wanted: dict[str, Any] = {"parameters": _entries(changes or []), "try_first": tried}
        if run_cap is not None:
            wanted["run_cap"] = run_cap
        _change(place, sweep, wanted, dry_run, as_json)


def _entries(changes: list[str]) -> dict[str, Any]:
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    entries: dict[str, Any] = {}
    for change in changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise BadInput(Mistake(change, "write NAME=VALUES, such as lr.max=0.1"))
        parameter, _, key = (name := name.strip().removeprefix("parameters.")).rpartition(".")
        if parameter and key in ("min", "max", "step", "q", "values", "value", "distribution"):
            earlier = entries.get(parameter)
            entries[parameter] = (earlier if isinstance(earlier, dict) else {}) | {
                key: _yaml(name, text)
            }
        else:
            entries[name] = _yaml(name, text)
    return entries


def _yaml(field: str, text: str) -> Any:
    from depthsweep.sweeps.domain.errors import BadInput, Mistake
    from depthsweep.sweeps.spec.document import parse

    try:
        mistakes = (document := parse(text)).mistakes
    except BadInput as error:
        mistakes = list(error.mistakes)
    if mistakes or not text.strip():
        raise BadInput(Mistake(field, mistakes[0].message if mistakes else "has no value"))
    return document.value


@app.command()
def stop(
    *,
    names: LeadingSweepName = None,
    trial: int,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Stop one trial. The sweep goes on, and its search learns from the epochs so far."""
    with sweep_named(single(names), home, url, as_json, to="stop") as (place, sweep):
        stopped = place.client.stop_trial(sweep.id, trial)
    if as_json:
        print_json(stopped)
    else:
        out.print(f"Trial {stopped.number} is {stopped.state} ({stopped.reason}).")
