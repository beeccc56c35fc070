"""Runs a call's sweep in this process's runtime."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from depthsweep.service.config.settings import load_settings
from depthsweep.service.presentation import schemas
from depthsweep.service.python_api.results import Result, concluded, follow, say
from depthsweep.service.python_api.runtime import runtime_for
from depthsweep.service.submission import submission
from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.ledger import reading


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
        say(*notices)
        follow(lambda: runtime.events(sweep_id), lambda: runtime.pause(sweep_id))
    finally:
        runtime.let_go()
    runtime.supervisor.call_webhooks()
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
    return concluded(Result(shown, finding(sweep, trials), rows))
