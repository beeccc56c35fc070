"""What a trial cost that went on from another's checkpoint."""

from depthsweep.sweeps.analysis.front import front
from depthsweep.sweeps.domain.records import FORKED_AT, Role
from tests.sweeps.analysis.made_up import sweep, trial


def test_a_fork_also_costs_the_epochs_that_it_took_over():
    def fork(number, at, seconds):
        origin = {"role": Role.FORK, "parent": number - 1, "details": {FORKED_AT: at}}
        return trial(number, {}, [3.0 - number], epochs_done=10, seconds=seconds, **origin)

    trials = [trial(0, {}, [3.0], epochs_done=10, seconds=10.0), fork(1, 2, 16.0), fork(2, 6, 12.0)]
    costs = {point.trial: point.cost for point in front(sweep(trials), trials).points}
    assert costs == {0: 10, 1: 2 + 16, 2: 2 + 8 + 12}
