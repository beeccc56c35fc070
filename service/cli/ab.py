"""The `ab` command: whether the working tree is better than a git revision."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli import running
from depthsweep.service.cli.common import (
    FAILED,
    AsJson,
    Home,
    Overrides,
    SpecName,
    err,
    out,
    point_commands_at,
    print_json,
    reporting,
)
from depthsweep.sweeps.processes.imports import quick_imports

if TYPE_CHECKING:
    from depthsweep.service.submission.submission import ScriptPlan

app = typer.Typer()

EXIT_STATUSES = {"better": 0, "worse": 3, "equal": 4, "undecided": 5, None: FAILED}


@app.command()
def ab(
    spec: SpecName,
    against: Annotated[str, typer.Option(metavar="REV", help="A git revision, such as HEAD.")],
    overrides: Overrides = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Race the working tree against a git revision, and exit with 0 only if it is better."""

    def start(plan: ScriptPlan) -> str:
        sweep_id, continued, notices = embedded.start_sweep(plan, fresh=False)
        err.print(f"{'Continuing' if continued else 'Starting'} sweep {sweep_id}.")
        for notice in notices:
            err.print(notice)
        return sweep_id

    def see_through(sweep_id: str) -> None:
        running.follow(embedded, sweep_id)
        running.wait_for_files(embedded, sweep_id)

    with reporting(as_json), running.head_start(home) as (settings, ray_helpers):
        with quick_imports():
            from depthsweep.service.cli import display
            from depthsweep.service.places.choosing import home_option
            from depthsweep.service.runtime.ab import request, run_check
            from depthsweep.service.runtime.embedded import Embedded
            from depthsweep.service.submission.spec_files import read_spec, script_folders

        wanted = request(settings, read_spec(spec), against, overrides or (), script_folders(spec))
        display.print_warnings(wanted.plan.warnings)
        with Embedded(settings, ray_helpers) as embedded:
            outcome = run_check(embedded.db, wanted, start, see_through)
    point_commands_at(outcome.sweep, home_option(home, settings.home))
    for caveat in outcome.caveats:
        err.print(caveat)
    if as_json:
        print_json(outcome)
    else:
        out.print(outcome.sentence)
    raise typer.Exit(EXIT_STATUSES[outcome.verdict])
