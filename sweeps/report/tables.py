"""Results as rows, written as CSV, LaTeX or Markdown in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from depthsweep.sweeps.analysis.curves import Curve, Measurement
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.front import Front, Tradeoff
from depthsweep.sweeps.analysis.groups import Rows
from depthsweep.sweeps.analysis.heatmap import Cell, HeatMap
from depthsweep.sweeps.analysis.learning import Learning
from depthsweep.sweeps.analysis.parameters import describe, flatten, is_number, names_in, show
from depthsweep.sweeps.analysis.ranking import Ranked, other_columns
from depthsweep.sweeps.analysis.scope import differing, final_values, searched
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.report.effect_rows import effect_rows
from depthsweep.sweeps.report.marks import Marks
from depthsweep.sweeps.report.wording import markdown

_TEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, LaTeX would take these as arguments of the line break before.
    "[": "{[}",
    "*": "{*}",
}
_LONGEST_TEX_LINE = 45
"""In characters. A column with longer cells wraps, so that the table fits a page."""
_PLUS_MINUS = re.compile(r"[-+.\de]+ ± [-+.\de]+")
_ESTIMATE = ["mean", "ci95_low", "ci95_high", "n"]
_TESTED = ["ci95_low", "ci95_high", "p_value", "verdict"]
_OUTCOME = [*_ESTIMATE, "trial", "state", "reason"]


class Table(Rows):
    def without_empty_columns(self) -> "Table":
        columns = [
            column
            for column in zip(self.header, *self.rows, strict=True)
            if not self.rows or any(cell is not None for cell in column[1:])
        ]
        header, *rows = zip(*columns, strict=True)
        return Table(header, rows)

    def texts(self) -> list[list[str]]:
        """The rows as a reader sees them."""
        return [["" if cell is None else show(cell) for cell in row] for row in self.rows]

    def csv(self) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(map(_csv_cell, row) for row in [self.header, *self.rows])
        return text.getvalue().encode(errors="replace")

    def tex(self) -> bytes:
        """A `tabular` for the booktabs package, without the columns that are empty."""
        shown = self.without_empty_columns()
        columns = zip(shown.header, *shown.texts(), strict=True)
        widths = [max(map(len, column)) for column in columns]
        align = "".join(
            "r" if is_numeric else r"p{0.35\linewidth}" if width > _LONGEST_TEX_LINE else "l"
            for is_numeric, width in zip(shown._numeric(), widths, strict=True)
        )
        head, *body = (
            " & ".join(map(_tex_cell, row)) + r" \\" for row in [shown.header, *shown.texts()]
        )
        lines = [rf"\begin{{tabular}}{{{align}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")

    def md(self) -> bytes:
        """A table in GitHub's Markdown, without the columns that are empty."""
        shown = self.without_empty_columns()
        head, *body = (list(map(markdown, row)) for row in [shown.header, *shown.texts()])
        rule = ["---:" if is_numeric else "---" for is_numeric in shown._numeric()]
        lines = (f"| {' | '.join(row)} |\n" for row in [head, rule, *body])
        return "".join(lines).encode(errors="replace")

    def _numeric(self) -> list[bool]:
        """For each column, whether it holds numbers or estimates, which align to the right."""
        return [
            any(is_number(cell) or _PLUS_MINUS.fullmatch(str(cell)) for cell in column[1:])
            for column in zip(self.header, *self.rows, strict=True)
        ]


def _csv_cell(value: Any) -> Any:
    if value is None or is_number(value):
        return value
    text = show(value)
    # A spreadsheet would run these as formulas.
    return "'" + text if re.match(r"\s*[=+\-@]|[\t\r\n]", text) else text


def _tex_cell(text: str) -> str:
    text = "".join(_TEX.get(char, char) if char.isprintable() else " " for char in text)
    return re.sub(r"^-(?=\d)", "$-$", text)


def _estimate(one: Measurement | Cell | Tradeoff) -> list[Any]:
    return [one.mean, *(one.ci95 or (None, None)), one.n]


def curve_table(curve: Curve) -> Table:
    """A row for each point, baseline (with no x), missing value (with no mean) and prediction."""
    measured: list[tuple[str, Any, Measurement]] = [
        *((series.label, point.x, point) for series in curve.series for point in series.points),
        *((baseline.label, None, baseline) for baseline in curve.baselines),
    ]
    rows = [
        [label, x, *_estimate(one), " ".join(map(str, one.averaged)) or one.trial, "complete", None]
        for label, x, one in measured
    ]
    rows += [[m.label, m.x, None, None, None, 0, m.trial, m.state, m.reason] for m in curve.missing]
    predicted = curve.model.points if curve.model else []
    rows += [["model", p.x, p.mean, *p.ci95, None, None, None, None] for p in predicted]
    facts = {"metric": curve.metric}
    if curve.averaged_over:
        facts["averaged_over"] = ", ".join(curve.averaged_over)
    return Table(["series", curve.x, *_OUTCOME, *facts], [[*row, *facts.values()] for row in rows])


def effects_table(found: Effects) -> Table:
    header = ["parameter", "a", "b", f"{found.metric}, a minus b", *_TESTED, "depends_on"]
    rows = [
        [
            *(effect.parameter, effect.a, effect.b, *_tested(effect)),
            *(", ".join(names) or None for names in (marks.depends_on, marks.may_depend_on)),
            *(kind, describe(effect.among) or None, ", ".join(marks.averaged_over) or None),
        ]
        for effect, kind, marks in effect_rows(found)
    ]
    return Table([*header, "may_depend_on", "kind", "among", "averaged_over"], rows)


def _tested(one: Effect) -> list[Any]:
    return [one.difference, *(one.ci95 or (None, None)), one.p_value, one.verdict]


def series_table(curve: Curve) -> Table:
    """For a curve whose points are not single trials."""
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


def learning_table(learning: Learning) -> Table:
    rows = [
        [one.trial, epoch, mean]
        for one in learning.trials
        for epoch, mean in zip(one.epochs, one.means, strict=True)
    ]
    return Table(["trial", "epoch", learning.metric], rows)


def ranking_table(metric: str, ranked: Sequence[Ranked], marks: Marks) -> Table:
    names = names_in(one.params for one in ranked)
    others = other_columns(ranked)
    flawed = any(one.flaw for one in ranked)
    reruns = any(one.confirms is not None for one in ranked)
    tested = metric != marks.held_out and any(one.test_error for one in ranked)
    header = ["rank", "trial", *["confirms"] * reruns, *names]
    for name in [metric, *[marks.held_out] * tested]:
        header += [name, f"{name}_low", f"{name}_high"]
    rows = []
    for one in ranked:
        row = [one.rank, one.trial, *[one.confirms] * reruns, *map(one.params.get, names)]
        for summary in [one.score, *[one.test_error] * tested]:
            row += [summary.mean, *(summary.ci95 or (None, None))] if summary else [None] * 3
        means = [one.metrics[name].mean if name in one.metrics else None for name in others]
        rows.append([*row, one.score.n, one.tied, one.p_value, *means, *[one.flaw] * flawed])
    header += ["n", "tied_with_best", "p_value", *others, *["flaw"] * flawed]
    return _with_other_epochs(Table(header, rows), [one.trial for one in ranked], marks)


def _with_other_epochs(table: Table, numbers: Sequence[int], marks: Marks) -> Table:
    """`numbers` are the rows' trials."""
    if not marks.other_epoch:
        return table
    names = (", ".join(marks.other_epoch.get(number, ())) or None for number in numbers)
    rows = [[*row, cell] for row, cell in zip(table.rows, names, strict=True)]
    return Table([*table.header, "not_of_best_epoch"], rows)


def trial_table(objective: Objective, trials: Sequence[Trial], marks: Marks) -> Table:
    """Every trial, the best first. One that is not complete has its last epoch's means."""
    names = differing(trials)
    others = [name for name in names_in(flatten(t.params) for t in trials) if name not in names]
    reported = dict.fromkeys(name for trial in trials for name in trial.metrics)
    goals = list(dict.fromkeys([*objective.needs, *reported.keys() & {marks.held_out}]))
    rest = [name for name in reported if name not in goals]
    rows: list[list[Any]] = [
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
    table = Table(["trial", "state", *names, *goals, *facts, *rest, *others], rows)
    return _with_other_epochs(table, [row[0] for row in rows], marks)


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
