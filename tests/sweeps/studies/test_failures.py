"""When a sweep with failing trials gives up, and what it says of them."""

import pytest

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.interface import Diverged

FIVE = [1, 2, 3, 4, 5]


@pytest.fixture
def swept(rig, trainer):
    def run(fails, parameters, slots=1, error=MemoryError, **keys):
        def epoch(params, seed, state):
            if fails(params | {"seed": seed}):
                raise error("too large")
            return {"loss": params["x"]}

        trainer(epoch)
        spec = {"trainer": "calling", "metric": "loss", "parameters": {"epochs": 1} | parameters}
        return rig.run(rig.submit(spec | keys), slots)

    return run


@pytest.mark.parametrize("slots", [1, 4])
def test_a_grid_whose_longest_trials_fail_runs_the_rest(rig, swept, slots):
    sweep = swept(lambda p: p["epochs"] == 4, {"epochs": [4, 2, 1], "x": FIVE}, slots)
    assert (sweep.state, sweep.counts["complete"], sweep.counts["failed"]) == ("finished", 10, 5)
    assert "All 5 trials with epochs=4 failed (trial 0: " in finding(sweep, rig.trials(sweep.id))


def test_a_grid_in_which_only_the_smallest_point_fits_finds_it(swept):
    sweep = swept(lambda p: p["x"] * p["width"] > 1, {"x": FIVE[::-1], "width": FIVE[::-1]})
    assert (sweep.state, sweep.best.params["x"], sweep.searched) == ("finished", 1, 25)


def test_a_search_goes_on_until_it_has_tried_every_part_of_a_range(swept):
    for seed in range(5):
        keys = {"method": "random", "run_cap": 30, "seed": seed}
        sweep = swept(lambda p: p["x"] > 0.25, {"x": {"min": 0.0, "max": 1.0}}, **keys)
        assert (sweep.state, sweep.searched) == ("finished", 30)


def test_a_search_in_which_only_the_smallest_depths_fit_finds_them(swept):
    parameters = {"depth": {"min": 1, "max": 200}, "x": {"min": 0.0, "max": 1.0}}
    sweep = swept(lambda p: p["depth"] > 2, parameters, method="random", run_cap=25)
    assert (sweep.state, sweep.searched, sweep.best.params["depth"]) == ("finished", 25, 1)


def test_a_large_grid_that_fails_everywhere_gives_up_soon_also_after_steering(rig, swept):
    parameters = {"epochs": FIVE, "x": list(range(40)), "arch": ["a", "b", "c"], "batch": 64}
    sweep = swept(lambda p: True, parameters)
    assert sweep.state == "failed" and 5 < sweep.searched <= 12
    rig.change(sweep.id, parameters={"batch": 32})
    steered = rig.run(sweep.id, slots=1)
    assert steered.state == "failed" and 5 <= steered.searched - sweep.searched <= 12


@pytest.mark.parametrize("change", [{"parameters": {"width": 1}}, {"try_first": [{"width": 1}]}])
def test_a_failed_sweep_can_be_steered(rig, swept, change):
    sweep = swept(lambda p: p["width"] > 1, {"x": [*FIVE, 6], "width": 8})
    assert sweep.state == "failed"
    with pytest.raises(Conflict, match="retry it, or steer it"):
        rig.change(sweep.id, run_cap=20)
    rig.change(sweep.id, **change)
    steered = rig.run(sweep.id, slots=1)
    assert (steered.state, steered.best.params["width"]) == ("finished", 1)
    assert steered.counts["complete"] == (6 if "parameters" in change else 1)


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(("error", "state"), [(OSError, "failed"), (Diverged, "diverged")])
def test_a_trial_that_lost_a_seed_names_it_and_has_no_mean(rig, swept, place, error, state):
    seed = replicate_seeds(0, 3)[place]
    sweep = swept(lambda p: p["seed"] == seed, {"x": 1}, error=error, seeds=3)
    (trial,) = rig.trials(sweep.id)
    assert (trial.state, trial.metrics) == (state, {})
    assert trial.reason.endswith(f"too large, with the seed {seed}")
