"""Which trials lose their other folds under several goals."""

import pytest

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.folds import FoldStopper

FRONT = [(0.1, 50), (0.5, 10)]
"""The loss and the cost of an accurate trial, and of a cheap one."""


def verdict(loss, cost, second_goal):
    stopper = FoldStopper(Objective("loss", others=((second_goal, "minimize"),)), None)
    is_detail = second_goal == "model_size"
    for number, (their_loss, their_cost) in enumerate([*FRONT, (loss, cost)]):
        metrics = {"loss": [their_loss + 0.01 * fold for fold in range(4)]}
        metrics |= {} if is_detail else {second_goal: [their_cost] * 4}
        state = TrialState.COMPLETE if number < len(FRONT) else TrialState.RUNNING
        details = {second_goal: their_cost} if is_detail else {}
        stopper.observe(
            Trial(number=number, state=state, params={}, metrics=metrics, details=details)
        )
    own = {"loss": loss} | ({} if is_detail else {second_goal: cost})
    done = {"state": TrialState.COMPLETE, "metrics": own}
    return stopper.judge_replicates(
        [Replicate(trial=2, index=k, seed=k, job=k, **(done if k < 2 else {})) for k in range(4)]
    )


@pytest.mark.parametrize("second_goal", ["latency", "model_size"])
def test_a_trial_loses_its_folds_only_to_one_that_beats_it_on_every_goal(second_goal):
    assert "behind trial 0's" in verdict(0.3, 60, second_goal)
    assert "behind trial 1's" in verdict(0.9, 20, second_goal)
    assert verdict(0.3, 20, second_goal) is None
    assert verdict(0.9, 5, second_goal) is None
