"""Results as rows, written as CSV or LaTeX in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depthsweep.sweeps.analysis.curves import Curve, Measurement
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.front import Front, Tradeoff
from depthsweep.sweeps.analysis.heatmap import Cell, HeatMap
from depthsweep.sweeps.analysis.learning import Learning
from depthsweep.sweeps.analysis.parameters import Setting, flatten, is_number, names_in, show
from depthsweep.sweeps.analysis.ranking import Ranked, other_columns
from depthsweep.sweeps.analysis.scope import TEST_ERROR, differing, final_values, searched
from depthsweep.sweeps.analysis.versus import Difference, Versus
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.lineage import Stage
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial

_TEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, LaTeX would take these as arguments of the line break before.
    "[": "{[}",
    "*": "{*}",
}
_ESTIMATE = ["mean", "ci95_low", "ci95_high", "n"]
_TESTED = ["ci95_low", "ci95_high", "p_value", "verdict"]
_OUTCOME = [*_ESTIMATE, "trial", "state", "reason"]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """JSON values. None is an empty cell."""

    def csv(self) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(map(_csv_cell, row) for row in [self.header, *self.rows])
        return text.getvalue().encode(errors="replace")

    def tex(self) -> bytes:
        """A `tabular` for the booktabs package, without the columns that are empty."""
        columns = [
            column
            for column in zip(self.header, *self.rows, strict=True)
            if not self.rows or any(cell is not None for cell in column[1:])
        ]
        align = "".join("r" if any(map(is_number, column)) else "l" for column in columns)
        head, *body = (
            " & ".join(map(_tex_cell, row)) + r" \\" for row in zip(*columns, strict=True)
        )
        lines = [rf"\begin{{tabular}}{{{align}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")


def _csv_cell(value: Any) -> Any:
    if value is None or is_number(value):
        return value
    text = show(value)
    # A spreadsheet would run these as formulas.
    return "'" + text if re.match(r"\s*[=+\-@]|[\t\r\n]", text) else text


def _tex_cell(value: Any) -> str:
    text = "" if value is None else show(value)
    return "".join(_TEX.get(char, char) if char.isprintable() else " " for char in text)


def _estimate(one: Measurement | Cell | Tradeoff) -> list[Any]:
    return [one.mean, *(one.ci95 or (None, None)), one.n]


def curve_table(curve: Curve) -> Table:
    """A row for each point, baseline (with no x) and missing value (with no mean)."""
    measured: list[tuple[str, Any, Measurement]] = [
        *((series.label, point.x, point) for series in curve.series for point in series.points),
        *((baseline.label, None, baseline) for baseline in curve.baselines),
    ]
    rows = [[label, x, *_estimate(one), one.trial, "complete", None] for label, x, one in measured]
    rows += [[m.label, m.x, None, None, None, 0, m.trial, m.state, m.reason] for m in curve.missing]
    return Table(["series", curve.x, *_OUTCOME, "metric"], [[*row, curve.metric] for row in rows])


def effects_table(found: Effects) -> Table:
    header = ["parameter", "a", "b", f"{found.metric}, a minus b", *_TESTED, "depends_on"]
    rows = [
        [one.parameter, one.a, one.b, *_tested(one), ", ".join(one.depends_on) or None]
        for one in found.effects
    ]
    return Table(header, rows)


def versus_table(found: Versus) -> Table:
    """A row for each group, then one for each difference."""
    rows = [[g.value, g.mean, *(g.ci95 or (None, None)), None, None, g.n] for g in found.groups]
    rows += [[f"{show(d.a)} minus {show(d.b)}", *_tested(d), None] for d in found.differences]
    return Table([found.parameter, found.metric, *_TESTED, "searches"], rows)


def _tested(one: Effect | Difference) -> list[Any]:
    return [one.difference, *(one.ci95 or (None, None)), one.p_value, one.verdict]


def budget_table(curve: Curve) -> Table:
    rows = [[series.label, p.x, *_estimate(p)] for series in curve.series for p in series.points]
    return Table(["series", curve.x, *_ESTIMATE], rows)


def heatmap_table(heat: HeatMap) -> Table:
    rows = [
        [heat.columns[c.column], heat.rows[c.row], *_estimate(c), c.trial, c.state, c.reason]
        for c in heat.cells
    ]
    return Table([heat.x, heat.y, *_OUTCOME], rows)


def front_table(front: Front) -> Table:
    rows = [[p.trial, p.cost, *_estimate(p), p.on_front] for p in front.points]
    return Table(["trial", front.cost, *_ESTIMATE, "on_front"], rows)


def pareto_table(objective: Objective, trials: Sequence[Trial]) -> Table:
    names, metrics = differing(search := searched(trials)), objective.needs
    rows = [
        [one.number, *map(flatten(one.params).get, names), *(measure(one, m) for m in metrics)]
        for one in objective.front(search)
    ]
    return Table(["trial", *names, *metrics], rows)


def schedule_table(stages: Sequence[tuple[Stage, Setting]]) -> Table:
    names = names_in(setting for _, setting in stages)
    rows = [[*one[:2], one.trial.number, *map(own.get, names)] for one, own in stages]
    return Table(["first_epoch", "last_epoch", "trial", *names], rows)


def learning_table(learning: Learning) -> Table:
    rows = [
        [one.trial, epoch, mean]
        for one in learning.trials
        for epoch, mean in zip(one.epochs, one.means, strict=True)
    ]
    return Table(["trial", "epoch", learning.metric], rows)


def ranking_table(metric: str, ranked: Sequence[Ranked]) -> Table:
    names = names_in(one.params for one in ranked)
    others = other_columns(ranked)
    flawed = any(one.flaw for one in ranked)
    reruns = any(one.confirms is not None for one in ranked)
    tested = metric != TEST_ERROR and any(one.test_error for one in ranked)
    header = ["rank", "trial", *["confirms"] * reruns, *names]
    for name in [metric, *[TEST_ERROR] * tested]:
        header += [name, f"{name}_low", f"{name}_high"]
    rows = []
    for one in ranked:
        row = [one.rank, one.trial, *[one.confirms] * reruns, *map(one.params.get, names)]
        for summary in [one.score, *[one.test_error] * tested]:
            row += [summary.mean, *(summary.ci95 or (None, None))] if summary else [None] * 3
        means = [one.metrics[name].mean if name in one.metrics else None for name in others]
        rows.append([*row, one.score.n, one.tied, one.p_value, *means, *[one.flaw] * flawed])
    return Table([*header, "n", "tied_with_best", "p_value", *others, *["flaw"] * flawed], rows)


def trial_table(objective: Objective, trials: Sequence[Trial]) -> Table:
    """Every trial, the best first. One that is not complete has its last epoch's means."""
    names = differing(trials)
    others = [name for name in names_in(flatten(t.params) for t in trials) if name not in names]
    reported = dict.fromkeys(name for trial in trials for name in trial.metrics)
    goals = list(dict.fromkeys([*objective.needs, *[TEST_ERROR] * (TEST_ERROR in reported)]))
    rest = [name for name in reported if name not in goals]
    rows = [
        [
            *(t.number, t.state, *map((setting := flatten(t.params)).get, names)),
            *(measure(t, name) for name in goals),
            *(len(t.seeds), t.epochs_done, t.seconds, t.confirms, t.reason),
            *(measure(t, name) for name in rest),
            *map(setting.get, others),
        ]
        for t in {t.number: t for t in [*objective.best_first(trials), *trials]}.values()
    ]
    facts = ["seeds", "epochs_done", "seconds", "confirms", "reason"]
    return Table(["trial", "state", *names, *goals, *facts, *rest, *others], rows)


def replicate_table(trials: Sequence[Trial]) -> Table:
    """A row for each seed of each trial. Only a complete trial has values."""
    settings = [flatten(trial.params) for trial in trials]
    names = names_in(settings)
    metrics = list(dict.fromkeys(m for t in trials for m in t.metrics if final_values(t, m)))
    rows = []
    for trial, setting in zip(trials, settings, strict=True):
        columns = [dict(enumerate(final_values(trial, metric) or ())) for metric in metrics]
        start = [trial.number, trial.state, *map(setting.get, names)]
        rows += [
            [*start, seed, trial.seconds / len(trial.seeds), *(values.get(k) for values in columns)]
            for k, seed in enumerate(trial.seeds)
        ]
    return Table(["trial", "state", *names, "seed", "seconds", *metrics], rows)
