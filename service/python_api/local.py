"""Runs a call's sweep in this process's runtime."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from depthsweep.service.config.settings import Settings, load_settings
from depthsweep.service.presentation import schemas
from depthsweep.service.python_api.results import Result, concluded, follow, say
from depthsweep.service.python_api.runtime import runtime_for
from depthsweep.service.runtime.embedded import Embedded
from depthsweep.service.submission import submission
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.report.results import finding_of
from depthsweep.sweeps.spec.model import Spec


def run_here(
    raw: bytes,
    overrides: Sequence[str],
    folders: Sequence[Path],
    function: Callable[..., Any] | None,
    home: str | os.PathLike[str] | None,
    fresh: bool,
) -> Result:
    settings = load_settings(home=home)
    plan = submission.plan(settings, raw, overrides, own_folders=folders, function=function)
    say(*(f"warning: {warning}" for warning in plan.warnings))
    runtime = runtime_for(settings, runs_a_script=plan.spec.is_script)
    plan = submission.with_data(settings, plan)
    try:
        sweep_id, continued, notices = runtime.start_sweep(plan, fresh=fresh, same_variables=True)
        if continued:
            say(f"Continuing sweep {sweep_id}; fresh=True would start another.")
        _see_through(runtime, sweep_id, notices)
    finally:
        runtime.let_go()
    db = runtime.db
    sweep, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
    rows = [
        (
            schemas.Trial.of(trial),
            [schemas.Replicate(**vars(r)) for r in reading.replicates(db, sweep_id, trial.number)],
        )
        for trial in trials
    ]
    shown = schemas.Sweep.of(sweep, runtime.supervisor.mlflow_url)
    return concluded(Result(shown, finding_of(db, sweep, trials), rows, settings.home))


def take_up(settings: Settings, sweep: schemas.Sweep) -> None:
    """Run a sweep that has been given more work."""
    runtime = runtime_for(settings, runs_a_script=Spec.from_json(sweep.spec).is_script)
    try:
        _see_through(runtime, sweep.id, runtime.take_up(sweep.id).notices)
    finally:
        runtime.let_go()


def _see_through(runtime: Embedded, sweep_id: str, notices: Sequence[str]) -> None:
    say(*notices)
    follow(lambda: runtime.events(sweep_id), partial(runtime.pause, sweep_id))
    runtime.supervisor.call_webhooks()
