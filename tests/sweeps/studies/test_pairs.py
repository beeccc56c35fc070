"""Every pair of features is refused with its reason, or runs to a true result through kills."""

from itertools import combinations, count
from types import SimpleNamespace

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.driver import conductor, running_time
from depthsweep.sweeps.spec.model import ADAPTIVE
from depthsweep.sweeps.studies.combinations import FEATURES, INCOMPATIBLE
from tests.sweeps.spec.planning import plan
from tests.sweeps.studies.known_problem import (
    ARMS,
    assert_true,
    epoch_of,
    run_through_kills,
    spec_with,
)


def earlier_results(*, mirrored=False):
    """A `warm_start` with the known problem's results, or with each put at 1 - x."""
    xs = [k / 20 for k in range(21)]
    rows = (f"{1 - x if mirrored else x},{2 + abs(x - 0.3)},{1 - x}\n" for x in xs)
    return {"warm_start": [{"table": "x,loss,cost\n" + "".join(rows)}]}


EXAMPLES = {
    "method: pbt": {
        "method": "pbt",
        "pbt": {"population": 3, "every": 1},
        "parameters": {"epochs": 3},
    },
    "method: cmaes": {"method": "cmaes"},
    "method: auto": {"method": "auto"},
    "method: grid": {"method": "grid", "parameters": {"x": [0.9, 0.35, 0.6]}},
    "early_terminate": {"early_terminate": {"type": "hyperband", "min_iter": 1, "eta": 2}},
    "metrics": {"metrics": [{"name": "cost", "goal": "minimize"}]},
    "constraints": {"constraints": {"cost": {"max": 0.8}}},
    "patience": {"patience": 1},
    "confirm": {"confirm": {"top": 2, "seeds": 2}},
    "versus": ARMS | {"versus": {"parameter": "arm", "repeats": 2}},
    "variants": {"variants": {"a": {}, "b": {"set": {"arm": "b"}}}},
    "seeds: auto": {"seeds": {"min": 2, "max": 3}},
    "seeds": {"seeds": 2},
    "folds": {"folds": 3},
    "metric.target": {"metric": {"target": 2.1}},
    "metric.summary: best": {"metric": {"summary": "best"}},
    "run_cap": {"run_cap": 2},
    "time_budget": {"time_budget": "90m"},
    "try_first": {"try_first": [{"x": 0.5}]},
    "warm_start": earlier_results(),
}
PAIRS = [
    (first, second)
    for first, second in combinations(EXAMPLES, 2)
    if first.partition(":")[0] != second.partition(":")[0]  # One key has only one value.
]


@pytest.fixture
def slow_trials(monkeypatch, trainer):
    """On the driver's clock, each x takes an hour when it first trains, and nothing else any."""
    trained = set()

    def train(params, seed, state):
        trained.add(params["x"])
        return epoch_of(params, seed, state)

    trainer(train)
    for module in (conductor, running_time):
        monkeypatch.setattr(module, "clock", SimpleNamespace(now=lambda: 3600.0 * len(trained)))


def assert_time_ran_out(sweep):
    """The third of its trials would have started after two hours."""
    assert (sweep.searched, sweep.seconds) == (2, 7200)
    assert sweep.reason == "the time budget of 5400 s is spent"


def assert_warm_start_acted(rig, sweep, spec):
    """The first proposal goes where the table says that the best x is, whichever side that is."""
    if spec["method"] not in ADAPTIVE:
        warnings = plan(spec).warnings
        assert f"warm_start: {spec['method']} learns nothing from results; use bayes" in warnings
        return
    first = len(spec.get("try_first", ()))
    misled = rig.submit(spec | earlier_results(mirrored=True))
    rig.driver(misled, slots=first + 1).start_jobs().die()
    x, misled_x = (rig.trials(id)[first].params["x"] for id in (sweep.id, misled))
    if "metrics" in spec:  # Every x from 0.3 up is on the front.
        assert x != misled_x and min(x, 1 - misled_x) > 0.2
    else:
        assert (x, misled_x) == pytest.approx((0.3, 0.7), abs=0.15)


def test_every_feature_has_an_example():
    assert FEATURES.keys() <= EXAMPLES.keys()
    assert {frozenset(pair[:2]) for pair in INCOMPATIBLE} <= set(map(frozenset, PAIRS))


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_pair_is_refused_with_its_reason_or_gives_the_true_result(
    rig, slow_trials, first, second
):
    spec = spec_with(EXAMPLES[first], EXAMPLES[second])
    if "warm_start" in spec and spec["method"] == "random":
        spec["method"] = "bayes"
    if refusals := [pair.message for pair in INCOMPATIBLE if {first, second} == {*pair[:2]}]:
        with pytest.raises(BadInput) as caught:
            rig.submit(spec)
        assert [mistake.message for mistake in caught.value.mistakes] == refusals
    else:
        assert_true(rig, sweep := run_through_kills(rig, spec, rounds=count(3, 4)))
        assert (rig.trials(sweep.id)[0].params["x"] == 0.5) == ("try_first" in spec)
        if "time_budget" in spec and "target" in spec.get(
            "metric", ()
        ):  # The first limit met counts.
            assert sweep.searched == 1 and "reached the target" in sweep.reason
        elif "time_budget" in spec:
            assert_time_ran_out(sweep)
        if "warm_start" in spec:
            assert_warm_start_acted(rig, sweep, spec)
