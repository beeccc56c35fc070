"""Sweeps and trials as a terminal shows them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from depthsweep.service import views
from depthsweep.service.cli.common import err, out
from depthsweep.sweeps.analysis.parameters import flatten
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.analysis.summary import Summary
from depthsweep.sweeps.states import TrialState

_RANKED_ROWS = 15
_RUNNING_ROWS = 12


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    made = Table(box=None, pad_edge=False)
    for column in columns:
        made.add_column(Text(column), overflow="fold")
    for row in rows:
        made.add_row(*(Text(str(cell)) for cell in row))
    return made


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)


def params_text(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in params.items())


def estimate(summary: Summary | None) -> str:
    if summary is None:
        return ""
    margin = f" ± {summary.ci95[1] - summary.mean:.2g}" if summary.ci95 else ""
    return f"{summary.mean:.4g}{margin}"


def counts_text(sweep: views.Sweep) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in sweep.counts.items() if count)
    return (counts or "no trials yet") + (f" of {sweep.total}" if sweep.total else "")


def status_text(sweep: views.Sweep) -> str:
    reason = f" ({sweep.reason})" if sweep.reason else ""
    return f"{sweep.name} [{sweep.id}] is {sweep.state}{reason}: {counts_text(sweep)}"


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        err.print(f"warning: {warning}", style="yellow")


def print_standings(sweep: views.Sweep, standings: views.Standings) -> None:
    metric = sweep.spec["metric"]["name"]
    for title, ranked in (("Ranking", standings.ranking), ("Confirmed", standings.confirmation)):
        if ranked:
            out.print(f"\n{title} by {metric} (mean ± 95% interval over seeds)", style="bold")
            out.print(_ranking(metric, ranked[:_RANKED_ROWS]), soft_wrap=False)
            if len(ranked) > _RANKED_ROWS:
                out.print(f"and {len(ranked) - _RANKED_ROWS} more")
            if any(row.tied for row in ranked[1:]):
                out.print("= cannot be told from the best")
    out.print(f"\n{standings.finding}")


def _ranking(metric: str, ranked: list[Ranked]) -> Table:
    tested = any(row.test_error for row in ranked)
    rows = (
        (
            f"{row.rank}{' =' if row.tied and row.rank > 1 else ''}",
            row.trial,
            params_text(row.params),
            estimate(row.score),
            estimate(row.test_error),
        )
        for row in ranked
    )
    return table(("rank", "trial", "parameters", metric, "test_error" if tested else ""), rows)


class _Board:
    """The latest word on a sweep and its running trials."""

    def __init__(self, sweep: views.Sweep) -> None:
        self.sweep = sweep
        self.running: dict[int, views.Trial] = {}

    def describe(self, trial: views.Trial) -> str:
        metric = self.sweep.spec["metric"]["name"]
        # What the spec gives one value is the same in every trial.
        given = self.sweep.spec["parameters"]
        varied = {k: v for k, v in trial.params.items() if "value" not in given.get(k, ["value"])}
        score = f"  {metric} {estimate(trial.metrics[metric])}" if metric in trial.metrics else ""
        return f"{params_text(flatten(varied))}  epoch {trial.epochs_done}{score}"

    def __rich__(self) -> RenderableType:
        sweep = self.sweep
        left = f", about {duration(sweep.seconds_left)} left" if sweep.seconds_left else ""
        ended = sum(count for state, count in sweep.counts.items() if TrialState(state).ended)
        running = sorted(self.running.items())[:_RUNNING_ROWS]
        return Group(
            Text(status_text(sweep) + left, style="bold"),
            *(Text(f"trial {number} running  {self.describe(t)}") for number, t in running),
            ProgressBar(total=sweep.total, completed=ended, width=60),
        )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def follow(sweep: views.Sweep, events: Iterator[views.Sweep | views.Trial]) -> views.Sweep:
    """Show progress on stderr until the sweep has ended or is paused. Returns it as it is then."""
    board, told = _Board(sweep), set()
    live = Live(board, console=err, transient=True, refresh_per_second=2, redirect_stdout=False)
    with live if err.is_terminal else nullcontext():
        for event in events:
            if isinstance(event, views.Sweep):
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
            if event.state.ended and (event.number, event.state) not in told:
                told.add((event.number, event.state))
                why = f"  ({event.reason})" if event.reason else ""
                err.print(f"trial {event.number} {event.state}  {board.describe(event)}{why}")
    return board.sweep
