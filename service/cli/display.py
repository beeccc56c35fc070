"""Sweeps and trials as a terminal shows them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from rich.table import Table
from rich.text import Text

from depthsweep.service.cli.common import err, out
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.ranking import Ranked, other_columns
from depthsweep.sweeps.domain.summary import Summary
from depthsweep.sweeps.report import wording
from depthsweep.sweeps.report.marks import MAY_BE_BEST, OTHER_EPOCH, PICKED, Marks

_RANKED_ROWS, _OTHER_METRICS = 15, 3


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
    return wording.estimate(summary.mean, summary.ci95) if summary else ""


def counts_text(sweep: schemas.Sweep) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in sweep.counts.items() if count)
    return (counts or "no trials yet") + (f" of {sweep.total}" if sweep.total else "")


def status_text(sweep: schemas.Sweep) -> str:
    reason = f" ({sweep.reason})" if sweep.reason else ""
    return f"{sweep.name} [{sweep.id}] is {sweep.state}{reason}: {counts_text(sweep)}"


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        err.print(f"warning: {warning}", style="yellow")


def print_standings(sweep: schemas.Sweep, standings: schemas.Standings) -> None:
    print_tables(sweep, standings)
    print_finding(standings.conclusion)


def print_finding(finding: Finding) -> None:
    headline, *rest = wording.finding_as_list(finding).split("\n")
    out.print(f"\n{headline}", style="bold")
    for line in rest:
        out.print(line)


def print_tables(sweep: schemas.Sweep, standings: schemas.Standings) -> None:
    metric = sweep.metric_name
    rest = "The other trials," if standings.confirmation else "Ranking"
    tables = {"Confirmed": standings.confirmation, rest: standings.unconfirmed}
    if standings.front:
        front = [replace(r, tied=None) for r in standings.ranking if r.trial in standings.front]
        tables = {"Confirmed": standings.confirmation, "The Pareto front,": front}
    over = sweep.replication.noun
    if not standings.comparable and standings.tables:
        tables = {}  # Trials of separate searches are not tested against each other.
    for title, ranked in tables.items():
        if ranked:
            out.print(f"\n{title} by {metric} (mean ± 95% interval over {over})", style="bold")
            out.print(_ranking(metric, ranked[:_RANKED_ROWS], standings.marks), soft_wrap=False)
            if len(ranked) > _RANKED_ROWS:
                out.print(f"and {len(ranked) - _RANKED_ROWS} more")
            for line in _legend(ranked[:_RANKED_ROWS], standings.marks):
                out.print(line)
    for own in standings.tables:
        out.print(f"\n{own.title}", style="bold")
        _print_study_table(own.header, own.rows[:_RANKED_ROWS])
        if len(own.rows) > _RANKED_ROWS:
            out.print(f"and {len(own.rows) - _RANKED_ROWS} more")


def _print_study_table(header: list[str], rows: list[list[str]]) -> None:
    """A long last column gets a table of its own, where it need not break its words."""
    if all(len(row[-1]) <= out.width / 3 for row in rows):
        out.print(table(header, rows), soft_wrap=False)
        return
    out.print(table(header[:-1], (row[:-1] for row in rows)), soft_wrap=False)
    out.print()
    out.print(table((header[0], header[-1]), ((row[0], row[-1]) for row in rows)), soft_wrap=False)


def _legend(ranked: list[Ranked], marks: Marks) -> Iterator[str]:
    if any(row.tied and row.rank > 1 for row in ranked):
        yield f"= {MAY_BE_BEST}"
    if any(row.trial == marks.picked for row in ranked):
        yield f"* {PICKED}"
    shown = {marks.held_out, *other_columns(ranked, _OTHER_METRICS)}
    if any(shown.intersection(marks.other_epoch.get(row.trial, ())) for row in ranked):
        yield f"† {OTHER_EPOCH}"
    yield from (f"! trial {row.trial}: {row.flaw}" for row in ranked if row.flaw)


def _ranking(metric: str, ranked: list[Ranked], marks: Marks) -> Table:
    is_tested = metric != marks.held_out and any(row.test_error for row in ranked)
    names = [*[marks.held_out] * is_tested, *other_columns(ranked, _OTHER_METRICS)]

    def cell(row: Ranked, name: str) -> str:
        text = estimate(row.test_error if name == marks.held_out else row.metrics.get(name))
        return f"{text} †" if name in marks.other_epoch.get(row.trial, ()) else text

    rows = (
        (
            f"{row.rank}{' =' if row.tied and row.rank > 1 else ''}{' !' if row.flaw else ''}",
            row.trial,
            params_text(row.params),
            f"{estimate(row.score).split()[0]} *"
            if row.trial == marks.picked
            else estimate(row.score),
            *(cell(row, name) for name in names),
        )
        for row in ranked
    )
    return table(("rank", "trial", "parameters", metric, *names), rows)
