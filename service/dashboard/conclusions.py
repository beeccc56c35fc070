"""The table of a sweep's conclusions as its tab shows it: the effects, or the study's own."""

from typing import Any

from depthsweep.service.dashboard.tabs import conclusion_view
from depthsweep.sweeps.analysis.effect_claims import level_in_words
from depthsweep.sweeps.analysis.effects import Effects
from depthsweep.sweeps.analysis.parameters import describe, show
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.report.effect_rows import EffectRow, effect_rows, margin_in_words
from depthsweep.sweeps.report.exports import Results, make_view
from depthsweep.sweeps.studies.kinds import study_of


def conclusions(results: Results, metric: str | None) -> dict[str, Any]:
    """`figure` names the export that goes with the table. Without one, `differences` are drawn.

    Unless a metric is asked for, it is the finding's. `metric` is None if the table is of none.
    """
    study = study_of(results.sweep)
    if (name := conclusion_view(study)) not in study.views:
        return _of_effects(study.effects(results.sweep, results.trials, metric, results.histories))
    view = make_view(name, results, metric=metric)
    return {
        "metric": getattr(view.data, "metric", None),
        "title": view.title,
        "note": view.caption if view.draw_function else f"{view.title}. {view.caption}",
        "header": view.table.header,
        "rows": view.table.texts(),
        "figure": name if view.draw_function else None,
        "differences": [],
    }


def _of_effects(found: Effects) -> dict[str, Any]:
    rows = effect_rows(found)
    return {
        "metric": found.metric,
        "note": " ".join(filter(None, [found.note, margin_in_words(found)])) or None,
        "header": ["Of", "Difference", "95% interval", "p", "Verdict"],
        "rows": [
            [
                _label(row),
                show(row.effect.difference, 3),
                " to ".join(show(end, 3) for end in row.effect.ci95 or ()),
                "" if row.effect.p_value is None else show(row.effect.p_value, 2),
                _verdict(row, found),
            ]
            for row in rows
        ],
        "differences": [
            {
                "label": _label(row),
                "difference": row.effect.difference,
                "ci95": row.effect.ci95,
                "verdict": _verdict(row, found),
            }
            for row in rows
        ],
    }


def _label(row: EffectRow) -> str:
    effect = row.effect
    label = f"{effect.parameter}: {level_in_words(effect.a)} minus {level_in_words(effect.b)}"
    if effect.among:
        return f"{label}, at {describe(effect.among)}"
    return f"{label}, as a trend" if row.kind == "trend" else label


def _verdict(row: EffectRow, found: Effects) -> str:
    """With the value in the place of "a" or "b"."""
    effect = row.effect
    side, _, rest = effect.verdict.partition(" ")
    values = {"a": effect.a, "b": effect.b}
    parts = [f"{show(values[side])} {rest}" if side in values else effect.verdict]
    if effect.parameter in found.negligible:
        parts = ["equal within the margin"]
    marks = {
        "depends on": row.marks.depends_on,
        "may depend on": row.marks.may_depend_on,
        "on average over": row.marks.averaged_over,
    }
    parts += [f"{words} {listed(names)}" for words, names in marks.items() if names]
    if effect.basis == "model":
        parts.append("by a model of the search")
    return "; ".join(parts)
