"""A running sweep's progress: a live board on a terminal, and plain lines in a log."""

from collections.abc import Iterator
from contextlib import nullcontext

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from depthsweep.service.cli.common import err
from depthsweep.service.cli.display import estimate, params_text, status_text
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.parameters import flatten
from depthsweep.sweeps.domain.pace import trials_done

_RUNNING_ROWS = 12
_QUIET_SECONDS = 60


class _Board:
    """The latest word on a sweep and its running trials."""

    def __init__(self, sweep: schemas.Sweep) -> None:
        self.sweep = sweep
        self.running: dict[int, schemas.Trial] = {}

    def describe(self, trial: schemas.Trial) -> str:
        metric = self.sweep.metric_name
        # What the spec gives one value is the same in every trial.
        given = self.sweep.spec["parameters"]
        varied = {k: v for k, v in trial.params.items() if "value" not in given.get(k, ["value"])}
        score = f"  {metric} {estimate(trial.metrics[metric])}" if metric in trial.metrics else ""
        what = params_text(flatten(varied))
        rerun = "" if trial.confirms is None else f" (a rerun of trial {trial.confirms})"
        names = self.sweep.arm_names
        variant = f" ({names[trial.group.arm]})" if names and trial.group else ""
        head = f"trial {trial.number}{variant}{rerun} {trial.state}  {what}".rstrip()
        return f"{head}  epoch {trial.epochs_done}{score}{self._seeds_shown(trial)}"

    def _seeds_shown(self, trial: schemas.Trial) -> str:
        """The epoch and score are the first seeds', so they stand still while later seeds train."""
        summary = trial.metrics.get(self.sweep.metric_name)
        summary = summary or next(iter(trial.metrics.values()), None)
        if summary is None or (total := len(trial.seeds)) == 1:
            return ""
        share = summary.n if summary.n == total else f"{summary.n} of {total}"
        return f" over {share} {self.sweep.replication.noun}"

    def __rich__(self) -> RenderableType:
        sweep = self.sweep
        left = f", about {_duration(sweep.seconds_left)} left" if sweep.seconds_left else ""
        running = sorted(self.running.items())[:_RUNNING_ROWS]
        return Group(
            Text(status_text(sweep) + left, style="bold"),
            *(Text(self.describe(trial)) for _, trial in running),
            ProgressBar(total=sweep.total, completed=trials_done(sweep.counts), width=60),
        )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def follow(sweep: schemas.Sweep, events: Iterator[schemas.Sweep | schemas.Trial]) -> schemas.Sweep:
    """Show progress on stderr until the sweep has ended or is paused. Returns it as it is then."""
    board, told = _Board(sweep), set()
    last_line: dict[int, float] = {}
    live = Live(board, console=err, transient=True, refresh_per_second=2, redirect_stdout=False)
    with live if err.is_terminal else nullcontext():
        for event in events:
            if isinstance(event, schemas.Sweep):
                changed = (event.state, event.reason) != (board.sweep.state, board.sweep.reason)
                board.sweep = event
                if not event.state.active:
                    break
                if changed and not err.is_terminal:
                    err.print(status_text(event))
                continue
            # Replaced, not changed: another thread draws the board.
            running = {k: t for k, t in board.running.items() if k != event.number}
            board.running = running | ({event.number: event} if event.state == "running" else {})
            outcome = event.number, event.state, len(event.seeds)
            if event.state.ended and outcome not in told:
                told.add(outcome)
                why = f"  ({event.reason})" if event.reason else ""
                err.print(board.describe(event) + why)
            due = event.seconds >= last_line.get(event.number, 0) + _QUIET_SECONDS
            if due and event.state == "running" and not err.is_terminal:
                last_line[event.number] = event.seconds
                err.print(board.describe(event))
    return board.sweep
