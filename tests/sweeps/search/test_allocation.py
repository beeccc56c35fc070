"""The allocator's contract, over each one, and then what each adds to it."""

from dataclasses import replace

import pytest

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.sweeps.search.allocation import ConfirmLeaders, EqualSeeds, make_allocators
from depthsweep.sweeps.spec.model import Spec


def trial(number, value, state=State.COMPLETE, seeds=(1,), **more):
    metrics = {"val_error": [value] * len(seeds)}
    return Trial(number=number, state=state, params={}, seeds=list(seeds), metrics=metrics, **more)


TRIALS = [trial(0, 3.0), trial(1, 1.0), trial(2, 2.0)]


def granted(trials, requests):
    trials = list(trials)
    for number, seeds, rerun, _ in requests:
        value = trials[number].metrics["val_error"][0]
        if rerun:
            trials.append(trial(len(trials), value - 5, seeds=seeds, confirms=number))
        else:
            trials[number] = trial(number, value, seeds=seeds)
    return trials


@pytest.mark.parametrize("allocator", [EqualSeeds([1, 2]), ConfirmLeaders(Objective(), 2, [8, 9])])
class TestAllocatorContract:
    def test_what_was_granted_is_not_asked_for_again(self, allocator):
        requests = allocator.allocate(TRIALS)
        assert len({request.trial for request in requests}) == len(requests) > 1
        assert allocator.allocate(granted(TRIALS, requests)) == []

    def test_after_a_break_it_asks_for_the_rest(self, allocator):
        first, *rest = allocator.allocate(TRIALS)
        assert allocator.allocate(granted(TRIALS, [first])) == rest

    @pytest.mark.parametrize("state", [state for state in State if state != "complete"])
    def test_only_complete_trials_get_seeds(self, allocator, state):
        assert allocator.allocate([replace(one, state=state) for one in TRIALS]) == []

    def test_a_confirmation_gets_none(self, allocator):
        assert allocator.allocate([trial(0, 1.0, confirms=5)]) == []

    def test_all_get_the_same_seeds_so_that_they_can_be_paired(self, allocator):
        assert len({tuple(request.seeds) for request in allocator.allocate(TRIALS)}) == 1


@pytest.mark.parametrize(("goal", "leaders"), [("minimize", [1, 2]), ("maximize", [0, 2])])
def test_the_leaders_are_confirmed_last_and_on_seeds_that_did_not_pick_them(goal, leaders):
    spec = Spec.from_json({"seeds": 3, "confirm": {"top": 2}, "metric": {"goal": goal}})
    equal, confirm = (allocator.allocate(TRIALS) for allocator in make_allocators(spec))
    assert [request.trial for request in confirm] == leaders
    assert not set(equal[0].seeds) & set(confirm[0].seeds)
