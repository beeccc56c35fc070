"""Curves average over what does not matter, and keep groups that were tuned apart on own lines."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.domain.records import SearchId
from tests.sweeps.analysis.made_up import sweep, trial

POINTS = [
    {"depth": depth, "wd": wd} | arch
    for depth, wd in itertools.product([8, 14], [0, 0.01])
    for arch in ({"arch": "resnet"}, {"arch": "s", "p_s": 0.2}, {"arch": "s", "p_s": 1.0})
]


def demo(seed=0):
    """Each seed moves all of its runs alike, by far more than their own noise."""
    rng = np.random.default_rng(seed)
    luck = rng.normal(0, 0.5, 4)
    values = [p["depth"] + 5 * p.get("p_s", 0) + luck + rng.normal(0, 0.1, 4) for p in POINTS]
    return [trial(k, POINTS[k], own.tolist()) for k, own in enumerate(values)]


def averaged(trials, x="depth", names=("wd",)):
    return curve(sweep(trials), trials, x, negligible=lambda metric: names)


def test_three_lines_stand_for_six():
    found = averaged(trials := demo())
    assert (len(found.series), found.averaged_over) == (3, ["wd"])
    point = found.series[0].points[0]
    assert (point.averaged, point.n) == ([0, 3], 4)
    assert point.mean == pytest.approx(np.mean([trials[k].metrics["val_error"] for k in (0, 3)]))
    assert len(averaged(trials, "p_s").baselines) == 2
    assert averaged(trials, "wd").averaged_over == []


def test_the_interval_holds_when_trials_share_their_seeds_luck():
    intervals = [averaged(demo(seed)).series[0].points[0].ci95 for seed in range(200)]
    assert np.mean([low < 8 < high for low, high in intervals]) > 0.92


@pytest.mark.parametrize(
    "damage",
    [
        lambda first: [replace(first, state=type(first.state).DIVERGED)],
        lambda first: [replace(first, seeds=[0, 1, 2, 9])],
        lambda first: [],
    ],
    ids=["lost", "other seeds", "excluded"],
)
def test_nothing_is_averaged_where_one_value_is_missing(damage):
    first, *rest = demo()
    found = averaged([*damage(first), *rest])
    assert (len(found.series), found.averaged_over) == (6, [])


def searched(rates):
    points = itertools.product(range(2), enumerate(["sgd", "adamw"]), range(3))
    return [
        trial(k, {"opt": opt, "lr": rates(k, i)}, [arm + k / 99], group=SearchId(arm, r), seeds=[r])
        for k, (r, (arm, opt), i) in enumerate(points)
    ]


def test_groups_that_were_searched_apart_each_have_a_line():
    trials = searched(lambda number, _: number / 10)
    lines = curve(sweep(trials, method="random"), trials, "lr").series[1:]
    assert [line.setting for line in lines] == [{"opt": "adamw"}, {"opt": "sgd"}]
    assert [{int(point.mean) for point in line.points} for line in lines] == [{1}, {0}]
    assert len(curve(sweep(trials, method="random"), trials, "opt").series) == 2


def test_a_repeated_grid_has_one_point_for_each_value():
    trials = searched(lambda _, place: place / 10)
    lines = curve(sweep(trials), trials, "lr").series
    assert [[point.n for point in line.points] for line in lines] == [[2, 2, 2]] * 2
