"""The heat map, the front and the learning curves."""

import pytest

from depthsweep.sweeps.analysis.front import front
from depthsweep.sweeps.analysis.heatmap import heatmap
from depthsweep.sweeps.analysis.learning import learning
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.records import Epoch
from tests.sweeps.analysis.made_up import search, sweep, trial


def test_a_cell_shows_its_best_by_validation_or_why_it_is_empty():
    trials = [
        trial(0, {"arch": "s", "depth": 10, "p_s": 0.5, "lr": 1}, [2], [1]),
        trial(1, {"arch": "s", "depth": 10, "p_s": 0.5, "lr": 2}, [1], [9]),
        trial(2, {"arch": "s", "depth": 20, "p_s": 0.5, "lr": 1}, [0], state="diverged"),
        trial(3, {"arch": "r", "depth": 20, "lr": 1}, [3], [4]),
    ]
    heat = heatmap(sweep(), trials, "depth", "p_s")
    assert {
        (heat.columns[c.column], heat.rows[c.row]): (c.mean, c.state, c.best) for c in heat.cells
    } == {
        ("10", "0.5"): (9, "complete", True),
        ("20", "0.5"): (None, "diverged", False),
        ("20", "arch=r"): (4, "complete", False),
    }


def test_continuous_parameters_are_binned_without_losing_a_trial():
    trials = search(100)
    heat = heatmap(sweep(method="bayes"), trials, "lr", "depth")
    assert (len(heat.columns), sum(cell.trials for cell in heat.cells)) == (6, 100)
    for cell in heat.cells:
        low, high = map(float, heat.columns[cell.column].split(" to "))
        assert 0.99 * low <= trials[cell.trial].params["lr"] <= 1.01 * high
        assert 2.5 < high / low < 3.5  # Even in the logarithm: three decades in six steps.


@pytest.mark.parametrize(
    ("cost", "goal", "expected"),
    [
        ("seconds", "minimize", [0, 2]),
        ("seconds", "maximize", [0, 1]),
        ("model_size", "minimize", [2]),
    ],
)
def test_the_front_is_picked_by_the_goal_whatever_is_shown(cost, goal, expected):
    trials = [
        trial(0, {}, [5, 5], [5, 5], seconds=4, details={"model_size": 10}),
        trial(1, {}, [6], [0], seconds=3),
        trial(2, {}, [1], [9], seconds=8, details={"model_size": 10}),
        trial(3, {}, [0], [0], seconds=1, state="pruned", details={"model_size": 1}),
    ]
    made = front(sweep(metric={"name": "val_error", "goal": goal}), trials, cost, "test_error")
    assert [point.trial for point in made.points if point.on_front] == expected


def test_learning_curves_are_means_in_epoch_order_with_the_best_first():
    trials = [trial(0, state="pruned"), trial(1, val=[1]), trial(2, val=[0], confirms=1)]
    epochs = [
        Epoch(trial=number, epoch=epoch, metrics={"val_error": [epoch, epoch + 2]})
        for number, epoch in [(0, 1), (1, 2), (1, 1), (2, 1)]
    ]
    lines = learning(sweep(), trials, epochs).trials
    assert [(one.trial, one.means) for one in lines] == [(1, [2, 3]), (0, [2])]
    with pytest.raises(BadInput, match="no per-epoch metric 'test_error'"):
        learning(sweep(), trials, epochs, "test_error")
