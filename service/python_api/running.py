"""Runs one sweep to its end, in this process's runtime or on a service."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from depthsweep.service.client import Client
from depthsweep.service.config.settings import load_settings
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.python_values import spec_json, tidy_table
from depthsweep.service.python_api.runtime import runtime_for
from depthsweep.service.submission import functions, submission
from depthsweep.service.submission.spec_files import read_spec, script_folders
from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.analysis.validity import took_no_parameters
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.pace import trials_done
from depthsweep.sweeps.ledger import reading

if TYPE_CHECKING:
    import pandas as pd

Target = Callable[..., Any] | Mapping[str, Any] | str | os.PathLike[str] | None
Events = Iterator[schemas.Sweep | schemas.Trial]


@dataclass(frozen=True)
class Result:
    sweep: schemas.Sweep
    finding: str
    _rows: list[tuple[schemas.Trial, list[schemas.Replicate]]] = field(repr=False)

    @property
    def best(self) -> schemas.Trial | None:
        """None if no trial is complete, or the script is known to have ignored its parameters."""
        trials: list[Any] = [trial for trial, _ in self._rows]
        return None if took_no_parameters(trials) else self.sweep.best

    def dataframe(self) -> "pd.DataFrame":
        """A row for each replicate, and a column for each parameter and metric."""
        return tidy_table(self._rows)

    def __repr__(self) -> str:
        return f"<sweep {self.sweep.id}, {self.sweep.state}: {self.finding}>"


def run(
    target: Target = None,
    /,
    *,
    home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    fresh: bool = False,
    **keys: Any,
) -> Result:
    """Sweep a function, or run a spec: a mapping, a file or a preset. `keys` are the spec's.

    Ctrl-C pauses the sweep and returns what is done. The same call then continues it, unless
    `fresh` is set. Raises `BadInput` for a mistake in the spec, or with a `url`, `ApiError`.
    """
    function, overrides, folders = target if callable(target) else None, [], [Path.cwd()]
    if url and home:
        raise BadInput(Mistake("home", "cannot go with url, whose service has its own"))
    if url and function:
        why = "a function is code, which the service does not take over HTTP; leave url out"
        raise BadInput(Mistake("url", why))
    if isinstance(target, str | os.PathLike):
        raw, folders = read_spec(os.fspath(target)), script_folders(os.fspath(target))
        overrides = [f"{key}={spec_json(value)}" for key, value in keys.items()]
    elif function:
        raw = spec_json(functions.spec_for(function, keys)).encode()
    else:
        raw = spec_json(dict(target or {}) | keys).encode()  # type: ignore[arg-type]
    if url:
        return _on_a_service(url, raw, overrides)
    settings = load_settings(home=home)
    try:
        plan = submission.plan(settings, raw, overrides, own_folders=folders, function=function)
    except BadInput as error:
        if isinstance(target, str | os.PathLike):
            raise
        raise error.without_lines() from None
    _say(*(f"warning: {warning}" for warning in plan.warnings))
    runtime = runtime_for(settings)
    sweep_id, continued = runtime.start_sweep(submission.with_data(settings, plan), fresh=fresh)
    if continued:
        _say(f"Continuing sweep {sweep_id}; fresh=True would start another.")
    _follow(lambda: runtime.events(sweep_id), lambda: runtime.pause(sweep_id))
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
    return _concluded(Result(shown, finding(sweep, trials), rows))


def _on_a_service(url: str, raw: bytes, overrides: list[str]) -> Result:
    with Client(url) as client:
        id = (sweep := client.submit(raw, overrides)).id
        _say(*(f"warning: {warning}" for warning in sweep.warnings))
        _follow(lambda: client.events(id), lambda: client.pause(id))
        rows = [(trial, client.replicates(id, trial.number)) for trial in client.trials(id)]
        return _concluded(Result(client.sweep(id), client.ranking(id).finding, rows))


def _follow(events: Callable[[], Events], pause: Callable[[], object]) -> None:
    try:
        _show_progress(events())
    except KeyboardInterrupt:
        _say("Pausing: running trials save first. Ctrl-C again returns at once.")
        pause()
        with suppress(KeyboardInterrupt):
            next(e for e in events() if isinstance(e, schemas.Sweep) and not e.state.active)


def _show_progress(events: Events) -> None:
    with tqdm(unit="trial", file=sys.stderr, smoothing=0) as bar:
        for sweep in (event for event in events if isinstance(event, schemas.Sweep)):
            metric, bar.total = sweep.spec["metric"]["name"], sweep.total
            best = sweep.best and sweep.best.metrics.get(metric)
            bar.n = trials_done(sweep.counts)
            bar.set_postfix_str(f"best {metric} {best.mean:.4g}" if best else "")
            if not sweep.state.active:
                return


def _concluded(result: Result) -> Result:
    sweep = result.sweep
    failed = [trial for trial, _ in result._rows if trial.state == "failed"]
    if sweep.state != "finished":
        _say(f"Sweep {sweep.id} is {sweep.state}" + (f": {sweep.reason}" if sweep.reason else ""))
    elif failed:
        _say(f"{len(failed)} failed, such as trial {failed[0].number}: {failed[0].reason}")
    _say(result.finding)
    return result


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
