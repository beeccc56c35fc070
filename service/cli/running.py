"""Runs a sweep of a home in this process, with progress, and prints its finding."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from depthsweep.service.cli.common import FAILED, err, out, print_json
from depthsweep.sweeps.domain.advice import TRY
from depthsweep.sweeps.processes.imports import quick_imports

if TYPE_CHECKING:
    from depthsweep.service.config.settings import Settings
    from depthsweep.service.places.choosing import Place
    from depthsweep.service.presentation import schemas
    from depthsweep.service.runtime.embedded import Embedded
    from depthsweep.service.supervisor.ray_helpers import RayHelpers

_FILES = {
    "Plot": "curves/*.png",
    "Figure": "*.png",
    "Table": "*.tex",
    "Seeds": "replicates.csv",
    "Report": "*.html",
}


def print_sweep(sweep: schemas.Sweep, as_json: bool) -> None:
    from depthsweep.service.cli import display

    if as_json:
        print_json(sweep)
    else:
        out.print(display.status_text(sweep))


@contextmanager
def head_start(home: Path | None) -> Iterator[tuple[Settings, RayHelpers]]:
    """Ray's helpers start first, and do their imports on other cores while we do ours."""
    with quick_imports():
        from depthsweep.service.config.settings import load_settings
        from depthsweep.service.supervisor.ray_helpers import RayHelpers

    with RayHelpers(settings := load_settings(home=home)) as ray_helpers:
        yield settings, ray_helpers


def carry_on(place: Place, sweep: schemas.Sweep, as_json: bool) -> None:
    """After a change: run the sweep if it has work that nobody else will do, or else show it."""
    if not (place.home and place.home.needs_a_process(sweep.id)):
        print_sweep(sweep, as_json)
        return
    from depthsweep.service.runtime.embedded import Embedded

    def start() -> str:
        for notice in embedded.take_up(sweep.id).notices:
            err.print(notice)
        return sweep.id

    embedded = Embedded(place.home.settings)
    run_to_the_end(embedded, start, as_json, f"`depthsweep resume {sweep.id}` continues it.")


def run_to_the_end(
    embedded: Embedded, start: Callable[[], str], as_json: bool, how_to_continue: str
) -> None:
    """Show progress, the finding, and then the files, which take seconds more, and the next step.

    `start` gives the sweep's id. Exits with 1 unless the sweep finished with a result.
    """
    from depthsweep.service.cli import display

    with embedded:
        follow(embedded, sweep_id := start())
        is_told = not as_json and embedded.show(sweep_id).state.ended
        advice = _print_outcome(embedded, sweep_id) if is_told else []
        wait_for_files(embedded, sweep_id)
    sweep = embedded.show(sweep_id)  # Only now has one that was stopped its last state.
    if as_json:
        err.print(display.status_text(sweep), style="bold")
        print_json(sweep)
    elif not is_told:
        advice = _print_outcome(embedded, sweep_id)
    if not sweep.state.ended:
        err.print(how_to_continue)
    elif not as_json:
        _print_files(sweep, embedded.settings)
    for line in advice:
        out.print(line)
    no_result = sweep.state.ended and not sweep.counts["complete"]
    if no_result:
        err.print(f"The sweep ended with no result. {TRY} shows what one trial does.")
    if sweep.state != "finished" or no_result:
        raise typer.Exit(FAILED)


def follow(embedded: Embedded, sweep_id: str) -> None:
    """Show its progress until it has ended, or until a signal has paused it."""
    from depthsweep.service.cli import following
    from depthsweep.service.runtime.stopping import STOP_AT_ONCE
    from depthsweep.sweeps.domain.waiting_for_jobs import STOPPING

    following.follow(embedded.show(sweep_id), embedded.events(sweep_id))
    if embedded.interrupted.is_set():
        err.print(f"{STOPPING} {STOP_AT_ONCE}")
        embedded.pause(sweep_id)
        for line in embedded.wait_for_jobs(sweep_id):
            err.print(line)


def wait_for_files(embedded: Embedded, sweep_id: str) -> None:
    """Until the report is drawn and MLflow has the sweep, or until a signal comes."""
    from depthsweep.service.cli import display

    if embedded.interrupted.is_set():
        return
    waiting = err.status("Drawing the report, and copying the sweep to MLflow")
    with waiting if err.is_terminal else nullcontext():
        cause = embedded.wait_for_mirror(sweep_id)
    if cause:
        display.print_warnings([f"MLflow does not have all of the sweep yet: {cause}"])
    embedded.supervisor.call_webhooks()


def _print_outcome(embedded: Embedded, sweep_id: str) -> list[str]:
    """Returns what to type next, which is printed last, when the user can type it."""
    from depthsweep.service.cli import display
    from depthsweep.service.presentation import schemas
    from depthsweep.sweeps.analysis.validity import why_no_winner
    from depthsweep.sweeps.ledger import reading
    from depthsweep.sweeps.report.wording import finding_as_list

    sweep, db = embedded.show(sweep_id), embedded.db
    out.print(display.status_text(sweep), style="bold")
    if not sweep.state.ended:
        return []
    display.print_tables(sweep, standings := schemas.Standings.read(db, sweep.id))
    finding, advice = standings.conclusion, []
    display.print_finding(replace(finding, next=None, settled=finding.settled and not finding.next))
    out.print()
    if sweep.best and not why_no_winner(reading.sweep(db, sweep.id), reading.trials(db, sweep.id)):
        advice.append(f"Winner: `depthsweep best {sweep.id}` gives its command and its files")
    if finding.next:
        advice += ["", finding_as_list(replace(finding, headline="", claims=[], caveats=[]))]
    return advice


def _print_files(sweep: schemas.Sweep, settings: Settings) -> None:
    for label, pattern in _FILES.items():
        for path in sorted((settings.home / "results" / sweep.id).glob(pattern)):
            if path.name != "overview.png":  # It only repeats the plots, for MLflow.
                out.print(f"{label}: {path}")
    print_mlflow_link(sweep, settings)


def print_mlflow_link(sweep: schemas.Sweep, settings: Settings | None) -> None:
    """`settings` are those of the sweep's home, unless a service was asked."""
    if not sweep.mlflow_url:
        return
    start = ""
    if settings and settings.mlflow_tracking_uri is None:
        from depthsweep.service.home.serving import is_served

        if not is_served(settings.home):
            start = f"run `depthsweep serve --home {shlex.quote(str(settings.home))}`, then open "
    out.print(f"MLflow: {start}{sweep.mlflow_curves_url or sweep.mlflow_url}")
