"""What a call of `depthsweep.run` shows while it waits, and what it returns."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import httpx
from tqdm import tqdm

from depthsweep.service.client import Client
from depthsweep.service.places.choosing import home_option
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.python_values import tidy_table
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.validity import took_no_parameters
from depthsweep.sweeps.domain.advice import with_option
from depthsweep.sweeps.domain.pace import trials_done
from depthsweep.sweeps.domain.waiting_for_jobs import STOPPING, new_reasons
from depthsweep.sweeps.report.wording import finding_as_list
from depthsweep.trainers.interface import UNSOUND

if TYPE_CHECKING:
    import pandas as pd

Events = Iterator[schemas.Sweep | schemas.Trial]
Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Result:
    sweep: schemas.Sweep
    conclusion: Finding
    _rows: list[tuple[schemas.Trial, list[schemas.Replicate]]] = field(repr=False)
    home: Path | None = None
    url: str | None = None
    """The sweep is in `home`, or on this service."""

    @classmethod
    def of(cls, client: Client, sweep_id: str, home: Path | None = None) -> Self:
        """`home` is the client's, if it is not a service's."""
        trials = client.trials(sweep_id)
        rows = [(trial, client.replicates(sweep_id, trial.number)) for trial in trials]
        url = None if home else client.url
        return cls(client.sweep(sweep_id), client.finding(sweep_id), rows, home, url)

    @property
    def finding(self) -> str:
        """The conclusion as text."""
        return str(self.conclusion)

    @property
    def best(self) -> schemas.Trial | None:
        """None if no trial is complete, or what was recorded is known not to be what ran."""
        trials: list[Any] = [trial for trial, _ in self._rows]
        causes = (trial.details[UNSOUND] for trial in trials if UNSOUND in trial.details)
        is_unsound = any(cause in self.finding for cause in causes)  # A retry can clear one.
        return None if is_unsound or took_no_parameters(trials) else self.sweep.best

    def dataframe(self) -> "pd.DataFrame":
        """A row for each replicate, and a column for each parameter and metric."""
        return tidy_table(self._rows)

    def extend(self, **changes: float | str) -> "Result":
        """Run it on to new totals of `seeds`, `run_cap`, `time_budget` or `patience`."""
        from depthsweep.service.python_api.stored import extend

        return extend(self, changes)

    def __repr__(self) -> str:
        return f"<sweep {self.sweep.id}, {self.sweep.state}: {self.finding}>"


def follow(events: Callable[[], Events], pause: Callable[..., object]) -> None:
    """`pause` takes the keyword `now`."""
    try:
        _show_progress(events())
    except KeyboardInterrupt:
        say(f"{STOPPING} Ctrl-C again stops them at once.")
        try:
            pause(now=False)
            _wait_for_pause(events())
        except KeyboardInterrupt:
            pause(now=True)


def _wait_for_pause(events: Events) -> None:
    said: set[str] = set()
    for sweep in (event for event in events if isinstance(event, schemas.Sweep)):
        if not sweep.state.active:
            return
        say(*new_reasons([(sweep.id, sweep.reason)], said))


def _show_progress(events: Events) -> None:
    with tqdm(unit="trial", file=sys.stderr, smoothing=0) as bar:
        for sweep in (event for event in events if isinstance(event, schemas.Sweep)):
            metric, bar.total = sweep.metric_name, sweep.total
            best = sweep.best and sweep.best.metrics.get(metric)
            bar.n = trials_done(sweep.counts)
            bar.set_postfix_str(f"best {metric} {best.mean:.4g}" if best else sweep.reason or "")
            if not sweep.state.active:
                return


def concluded(result: Result) -> Result:
    sweep = result.sweep
    failed = [trial for trial, _ in result._rows if trial.state == "failed"]
    if sweep.state != "finished":
        say(f"Sweep {sweep.id} is {sweep.state}" + (f": {sweep.reason}" if sweep.reason else ""))
    elif failed:
        say(f"{len(failed)} failed, such as trial {failed[0].number}: {failed[0].reason}")
    say(with_option(finding_as_list(result.conclusion), sweep.id, _option(result)))
    return result


def _option(result: Result) -> str:
    """What a command needs to reach the sweep from this folder."""
    if result.home is None:
        return f"--url {shlex.quote(str(httpx.URL(result.url or '').copy_with(userinfo=b'')))}"
    default = Path(os.environ.get("DEPTHSWEEP_HOME") or "depthsweep-home").absolute()
    return home_option(None if result.home == default else result.home, result.home)


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
