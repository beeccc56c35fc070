"""The commands that change what a sweep tries."""

from typing import Annotated, Any

import typer

from depthsweep.service.cli.common import AsJson, Home, out, print_json
from depthsweep.service.cli.naming import LeadingSweepName, SweepName, Url, single, sweep_named
from depthsweep.service.cli.running import carry_on

app = typer.Typer()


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
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Change a sweep's ranges or values, or add points. It keeps its results so far."""
    from depthsweep.service.cli import display
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    if name and "=" in name:  # The sweep was left out.
        changes = [name, *(changes or ())]
        name = None
    with sweep_named(name, home, url, as_json) as (place, before):
        if not (changes or points):
            raise BadInput(Mistake("", "say what to change, such as lr.max=0.1, or give --try"))
        tried = [_yaml("--try", point) for point in points or ()]
        if not all(isinstance(point, dict) for point in tried):
            raise BadInput(Mistake("--try", "should map parameters to values: '{lr: 0.003}'"))
        sweep = place.client.steer(before.id, _entries(changes or []), tried, run_cap=run_cap)
        display.print_warnings(text for text in sweep.warnings if text not in before.warnings)
        carry_on(place, sweep, as_json)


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
