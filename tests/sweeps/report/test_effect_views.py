"""The effects as tables show them, and the curves that follow from them."""

import csv
import io
import itertools

import numpy as np

from depthsweep.service.dashboard.conclusions import conclusions
from depthsweep.sweeps.report.exports import Results, export, telling_curves
from tests.sweeps.analysis.made_up import sweep, trial

VALUES = {"depth": [8, 14, 20], "norm": [0, 1], "wd": [0, 0.01]}


def grid(state="finished"):
    """Only with `norm` does depth help, and `wd` does nothing."""
    rng, points = np.random.default_rng(0), itertools.product(*VALUES.values())
    trials = [
        trial(
            k, {"depth": depth, "norm": norm, "wd": wd}, list(rng.normal(30 - norm * depth, 0.3, 8))
        )
        for k, (depth, norm, wd) in enumerate(points)
    ]
    parameters = {name: {"values": values} for name, values in VALUES.items()}
    return Results(sweep(trials, state=state, data=None, seeds=8, parameters=parameters), trials)


def rows(view, results, **options):
    return list(csv.DictReader(io.StringIO(export(view, "csv", results, **options)[0].decode())))


def test_the_table_has_the_trend_and_the_levels_that_the_finding_gives():
    found = rows("effects", results := grid())
    assert "The effect of norm depends on depth" in str(results.finding())
    assert [
        (row["kind"], row["among"], row["depends_on"])
        for row in found
        if row["parameter"] == "norm"
    ] == [
        ("average", "", "depth"),
        *(("at one level", f"depth={depth}", "") for depth in (8, 14, 20)),
    ]
    assert [row["parameter"] for row in found if row["kind"] == "trend"] == ["depth"]
    tab = conclusions(results, None)
    assert "norm: 0 minus 1, at depth=8" in [row[0] for row in tab["rows"]]
    assert len(tab["rows"]) == len(found) and "The margin is one run's" in tab["note"]
    assert tab["rows"][-1][-1] == "equal within the margin"


def test_curves_average_over_what_does_not_matter_unless_every_line_is_asked_for():
    results = grid()
    assert {
        (row["series"], row["averaged_over"]) for row in rows("curves", results, x="depth")
    } == {
        ("norm=0", "wd"),
        ("norm=1", "wd"),
    }
    assert len({row["series"] for row in rows("curves", results, x="depth", every_line=True)}) == 4
    assert "Averaged over wd" in telling_curves(results)[0].caption
    assert b"averaged over wd" in export("curves", "svg", results, x="depth")[0]


def test_a_running_sweeps_curves_average_over_nothing():
    assert len({row["series"] for row in rows("curves", grid("running"), x="depth")}) == 4


def test_the_finding_names_every_interaction_that_the_table_marks():
    rng, values = np.random.default_rng(0), {"a": [0, 1], "b": [1, 2, 3], "c": [1, 2, 3]}
    points = [dict(zip(values, one, strict=True)) for one in itertools.product(*values.values())]
    trials = [
        trial(k, point, list(rng.normal(30 - point["a"] * (point["b"] + point["c"]), 0.1, 8)))
        for k, point in enumerate(points)
    ]
    parameters = {name: {"values": own} for name, own in values.items()}
    results = Results(sweep(trials, data=None, seeds=8, parameters=parameters), trials)
    marked = {
        (r["parameter"], r["depends_on"]) for r in rows("effects", results) if r["depends_on"]
    }
    assert marked == {("a", "b, c")}
    assert "The effect of a depends on b" in (said := str(results.finding()))
    assert "It also depends on c." in said
