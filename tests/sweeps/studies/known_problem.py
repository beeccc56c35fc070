"""A problem whose every result can be worked out by hand, and a check of a sweep against that."""

import json
import random
import re
import zipfile
from statistics import fmean

import pytest

from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.results import finding

SPEC = {
    "trainer": "calling",
    "method": "random",
    "run_cap": 3,
    "metric": {"name": "loss"},
    "parameters": {"x": {"min": 0.0, "max": 1.0}, "arm": "a", "epochs": 2},
}
ARMS = {"parameters": {"arm": ["a", "b"]}}
"""It has no effect."""


def epoch_of(params, seed, state):
    """The best x is 0.3, each epoch depends on the earlier ones, and the last is the worst."""
    state["xs"] = [*state.get("xs", []), params["x"]]
    state["seed"], epoch = seed, len(state["xs"])
    noise = random.Random(f"{seed} {state['xs']}").gauss(0, 0.01)
    loss = fmean(abs(x - 0.3) for x in state["xs"]) + epoch + noise
    return {"loss": loss, "cost": 1 - params["x"]}


def spec_with(*features):
    spec = json.loads(json.dumps(SPEC))
    if any(keys.get("method") == "pbt" for keys in features):
        del spec["run_cap"]
    for keys in features:
        for key, value in keys.items():
            spec[key] = spec[key] | value if key in ("parameters", "metric") else value
    if "metrics" in spec:
        spec["metrics"] = [spec.pop("metric"), *spec["metrics"]]
    return spec


def run_through_kills(rig, spec, rounds):
    """Each driver is killed after the next number of `rounds`."""
    sweep_id = rig.submit(spec)
    while rig.sweep(sweep_id).state.active:
        driver = rig.driver(sweep_id, slots=1).rounds(next(rounds))
        if not driver.conductor.over:
            driver.conductor.poll()  # A real driver polls all along, and so stores its time.
        driver.die()
    return rig.sweep(sweep_id)


def xs_by_epoch(trial, trials):
    inherited = (
        xs_by_epoch(trials[trial.parent], trials)[: trial.forked_at] if trial.forked_at else []
    )
    return inherited + [trial.params["x"]] * (trial.params["epochs"] - len(inherited))


def by_hand(spec, trial, trials, seed):
    state = {}
    losses = [epoch_of({"x": x}, seed, state)["loss"] for x in xs_by_epoch(trial, trials)]
    return min(losses[trial.forked_at :]) if spec["metric"]["summary"] == "best" else losses[-1]


def assert_true(rig, sweep):
    """Its values are those of runs by hand, and its winner, model and finding follow from them."""
    spec, trials, best = sweep.spec, rig.trials(sweep.id), sweep.best
    searched = [trial for trial in trials if not trial.is_rerun]
    assert sweep.state == "finished" and {t.state for t in trials} <= {"complete", "pruned"}
    assert len(searched) == sweep.planned or sweep.reason
    assert len({(t.group, t.forked_at, t.params["x"]) for t in searched}) == len(searched)
    means = {}
    for trial in (trial for trial in trials if trial.state == "complete"):
        losses = [by_hand(spec, trial, trials, seed) for seed in trial.seeds]
        assert trial.metrics["loss"] == pytest.approx(losses) and len({*trial.seeds}) == len(losses)
        if 1 - trial.params["x"] <= spec["constraints"].get("cost", {}).get("max", 1):
            means[trial.number] = fmean(losses)
    reruns = [trial for trial in trials if trial.is_rerun]
    is_raced = isinstance(spec["seeds"], dict)
    assert bool(reruns) == bool(spec["confirm"] or spec["versus"] or spec["variants"] or is_raced)
    assert not {s for t in reruns for s in t.seeds} & {s for t in searched for s in t.seeds}
    for rerun in reruns:
        assert rerun.params == trials[rerun.parent].params
    # A second rerun only scores the winner, which its first rerun has picked.
    firsts = {trial.parent: trial for trial in reversed(reruns)}
    rivals = [trial.number for trial in firsts.values() or searched if trial.number in means]
    picked = firsts[best.parent] if reruns else best
    assert means[picked.number] == min(means[number] for number in rivals)
    if len(firsts) > 1 and not (spec["versus"] or spec["variants"] or is_raced):
        assert not {*best.seeds} & {*picked.seeds}
    if reruns:  # The noise is far smaller than the differences, so the true best must be rerun.
        nearest = min(abs(t.params["x"] - 0.3) for t in searched if t.number in means)
        assert abs(best.params["x"] - 0.3) <= nearest + 0.03

    with zipfile.ZipFile(
        Storage(rig.settings.storage_url, sweep.id).open_archive(best.model)
    ) as model:
        state = json.loads(model.read("state"))
    assert state["xs"] == xs_by_epoch(best, trials) and state["seed"] in best.seeds
    said = finding(sweep, trials)
    if spec["variants"]:
        assert "b equals a: they gave the same loss on every seed" in said
    elif spec["versus"]:
        assert "arm=a and arm=b differ in loss by 0" in said
    else:
        assert re.search(rf"{'alone, trial' if spec['metrics'] else 'Trial'} {best.number}\b", said)
