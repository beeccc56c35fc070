"""What a call of `depthsweep.run` shows while it waits, and what it returns."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.python_values import tidy_table
from depthsweep.sweeps.analysis.validity import took_no_parameters
from depthsweep.sweeps.domain.pace import trials_done
from depthsweep.trainers.interface import UNSOUND

if TYPE_CHECKING:
    import pandas as pd

Events = Iterator[schemas.Sweep | schemas.Trial]


@dataclass(frozen=True)
class Result:
    sweep: schemas.Sweep
    finding: str
    _rows: list[tuple[schemas.Trial, list[schemas.Replicate]]] = field(repr=False)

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

    def __repr__(self) -> str:
        return f"<sweep {self.sweep.id}, {self.sweep.state}: {self.finding}>"


def follow(events: Callable[[], Events], pause: Callable[[], object]) -> None:
    try:
        _show_progress(events())
    except KeyboardInterrupt:
        say("Pausing: running trials save first. Ctrl-C again returns at once.")
        pause()
        with suppress(KeyboardInterrupt):
            next(e for e in events() if isinstance(e, schemas.Sweep) and not e.state.active)


def _show_progress(events: Events) -> None:
    with tqdm(unit="trial", file=sys.stderr, smoothing=0) as bar:
        for sweep in (event for event in events if isinstance(event, schemas.Sweep)):
            metric, bar.total = sweep.spec["metric"]["name"], sweep.total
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
    say(result.finding)
    return result


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
