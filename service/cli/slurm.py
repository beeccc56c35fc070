"""`run --slurm`, and the commands that its job runs."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import (
    Home,
    err,
    out,
    point_commands_at,
    print_json,
    reporting,
    transfer_bar,
)

if TYPE_CHECKING:
    from depthsweep.service.config.settings import Settings
    from depthsweep.service.slurm.mailbox import Answerer
    from depthsweep.sweeps.ledger.database import Database

app = typer.Typer()

SlurmOptions = Annotated[
    str | None,
    typer.Option(
        "--slurm", metavar="OPTIONS", help="Submit it to Slurm with these options of sbatch's."
    ),
]


def submit(
    spec: str, overrides: list[str], options: str, home: Path | None, *, fresh: bool, as_json: bool
) -> None:
    from depthsweep.service.cli import display
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.loans import Loan
    from depthsweep.service.places.choosing import home_option
    from depthsweep.service.places.slurm_home import SlurmHomeClient
    from depthsweep.service.runtime.slurm_submitting import submit_plan
    from depthsweep.service.slurm.commands import parse_options
    from depthsweep.service.submission import submission
    from depthsweep.service.submission.spec_files import read_spec, script_folders

    with reporting(as_json):
        settings, parsed = load_settings(home=home), parse_options(options)
        plan = submission.plan(
            settings, read_spec(spec), overrides, own_folders=script_folders(spec)
        )
        display.print_warnings(plan.warnings)
        with transfer_bar() as progress:  # Compute nodes often have no internet.
            plan = submission.with_data(settings, plan, progress)
        sweep_id, headline = submit_plan(settings, plan, parsed, err.print, fresh=fresh)
        point_commands_at(sweep_id, home_option(home, settings.home))
        if as_json:
            with SlurmHomeClient(settings) as client:
                print_json(client.sweep(sweep_id))
    console = err if as_json else out
    console.print(headline, style="bold")
    console.print(f"`depthsweep watch {sweep_id}` follows it.")
    console.print(f"Log: {Loan(settings, sweep_id).log}")


def _say(text: str) -> None:
    print(time.strftime("%Y-%m-%d %X"), text, flush=True)


@app.command(hidden=True)
def slurm_job(sweep_id: str, home: Home = None) -> None:
    """What the job of `run --slurm` runs on its first node."""
    from depthsweep.sweeps.processes.imports import quick_imports

    with quick_imports():
        from depthsweep.service.config.settings import load_settings
        from depthsweep.service.places.home_client import HomeClient
        from depthsweep.service.places.slurm_home import answer
        from depthsweep.service.runtime.slurm_job import run_job

    @contextmanager
    def open_api(settings: Settings, db: Database) -> Iterator[Answerer]:
        client = HomeClient(settings, db)
        with closing(client.transport):
            yield partial(answer, client)

    with reporting(as_json=False):
        run_job(load_settings(home=home), sweep_id, open_api, _say)


@app.command(hidden=True)
def slurm_node(address: str, logs: Path) -> None:
    """What that job runs on each of its nodes, until its input ends."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.nodes import keep_node
    from depthsweep.service.slurm import allocation

    def leave_with_the_job() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    variables = allocation.hide_from_trials()
    name, (cpus, gpus) = variables["SLURMD_NODENAME"], allocation.own_share(variables)
    threading.Thread(target=leave_with_the_job, daemon=True).start()
    with reporting(as_json=False):
        settings = load_settings(home=logs / name, ray_address=address)
        share = {"cpus": min(cpus, settings.cpus or cpus)}
        share |= {} if gpus is None or settings.gpus is not None else {"gpus": gpus}
        keep_node(settings.model_copy(update=share), lambda text: _say(f"{name}: {text}"), None)
