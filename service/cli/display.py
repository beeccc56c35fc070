"""Sweeps and trials as a terminal shows them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rich.table import Table
from rich.text import Text

from depthsweep.service.cli.common import err, out
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.ranking import Ranked, other_columns
from depthsweep.sweeps.domain.summary import Summary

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
    if summary is None:
        return ""
    # Error counts often coincide, and "± 0" would claim certainty.
    margin = f" ± {summary.ci95[1] - summary.mean:.2g}" if summary.ci95 and summary.sd else ""
    return f"{summary.mean:.4g}{margin}"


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
    metric = sweep.spec["metric"]["name"]
    rest = "The other trials," if standings.confirmation else "Ranking"
    tables = {"Confirmed": standings.confirmation, rest: standings.unconfirmed}
    if standings.front:
        front = [replace(r, tied=None) for r in standings.ranking if r.trial in standings.front]
        tables = {"Confirmed": standings.confirmation, "The Pareto front,": front}
    over = "folds" if sweep.spec.get("folds") else "seeds"
    if sweep.spec.get("versus") and standings.confirmation:
        # Each repeat has seeds of its own, so its winners are not tested against the others'.
        tables = {"Each search's winner,": [replace(r, tied=None) for r in standings.confirmation]}
    for title, ranked in tables.items():
        if ranked:
            out.print(f"\n{title} by {metric} (mean ± 95% interval over {over})", style="bold")
            out.print(_ranking(metric, ranked[:_RANKED_ROWS]), soft_wrap=False)
            if len(ranked) > _RANKED_ROWS:
                out.print(f"and {len(ranked) - _RANKED_ROWS} more")
            if any(row.tied and row.rank > 1 for row in ranked):
                out.print("= cannot be told from the best")
            for row in (row for row in ranked[:_RANKED_ROWS] if row.flaw):
                out.print(f"! trial {row.trial}: {row.flaw}")
    out.print("\n" + standings.finding.replace(". ", ".\n"))
    for warning in standings.warnings:
        out.print(warning, style="yellow")


def _ranking(metric: str, ranked: list[Ranked]) -> Table:
    tested = any(row.test_error for row in ranked)
    others = other_columns(ranked, _OTHER_METRICS)
    rows = (
        (
            f"{row.rank}{' =' if row.tied and row.rank > 1 else ''}{' !' * bool(row.flaw)}",
            row.trial,
            params_text(row.params),
            estimate(row.score),
            *[estimate(row.test_error)] * tested,
            *(estimate(row.metrics.get(name)) for name in others),
        )
        for row in ranked
    )
    return table(("rank", "trial", "parameters", metric, *["test_error"] * tested, *others), rows)
