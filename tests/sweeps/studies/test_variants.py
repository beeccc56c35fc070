"""`variants`, through the real driver, on problems whose truth is known."""

import json
import random
from itertools import repeat
from statistics import fmean

import pytest

from depthsweep.service.dashboard import snapshots, trial_table
from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.report import exports, results
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.variants.study import variants
from depthsweep.trainers.interface import Diverged
from tests.support.projects import project
from tests.support.rig import outcome, undisturbed
from tests.support.script_rig import plan, submitted
from tests.sweeps.studies.known_problem import run_through_kills


def noisy(params, seed, state):
    """Each seed shifts all runs alike, by far more than the variants differ."""
    shift, own = params.get("shift", 0), random.Random(f"{seed} {params}").gauss(0, 0.1)
    if params.get("fate") == "diverges":
        raise Diverged("the loss is nan")
    if params.get("fate") == "fails":
        raise ValueError("no such layer")
    loss = 10 + shift + own + random.Random(seed).gauss(0, 3)
    return {"loss": loss + abs(params.get("x", 0) - params.get("best_x", 0)), "size": 1 + shift}


def spec_of(keys=None, /, **sets):
    return {
        "trainer": "calling",
        "metric": "loss",
        "parameters": {"epochs": 1},
        "variants": {"base": None} | {name: {"set": values} for name, values in sets.items()},
    } | (keys or {})


def ended(rig, sweep_id, metric=None):
    sweep = rig.run(sweep_id) if rig.sweep(sweep_id).state.active else rig.sweep(sweep_id)
    trials = rig.trials(sweep_id)
    by_name = {one.name: one for one in variants(sweep, trials, metric).variants}
    return by_name, study_of(sweep).conclude(sweep, trials)


@pytest.fixture(autouse=True)
def problem(trainer):
    trainer(noisy)


def test_seeds_go_only_where_the_verdict_is_open_whatever_is_killed(rig):
    keys = {"margin": 0.2, "seeds": {"max": 20}}
    spec = spec_of(keys, up={"shift": 2}, down={"shift": -2}, same={"shift": 0})
    sweep = run_through_kills(rig, spec, repeat(9))
    found, finding = ended(rig, sweep.id)
    assert [one.verdict for one in found.values()] == [None, "worse", "better", "equal"]
    assert found["up"].n == found["down"].n == 5 < found["same"].n == found["base"].n
    low, high = found["down"].difference_ci95
    assert low < -2 < high < -1.5
    assert finding.headline == (
        "Against base, down is better; up is worse; same is equal within the margin."
    )
    assert finding.settled and len(finding.claims) == 3
    assert outcome(rig, sweep.id) == undisturbed(rig, spec, slots=3)
    gathered = results.gather(rig.db, sweep)
    for format in ("tex", "md", "csv"):
        table = exports.export("variants", format, gathered)[0].decode()
        assert all(word in table for word in ("base", "down", "better", "worse", "equal"))


def test_a_goal_to_maximise_and_another_metric(rig):
    keys = {"metric": {"name": "loss", "goal": "maximize"}, "seeds": 4}
    found, _ = ended(rig, sweep_id := rig.submit(spec_of(keys, up={"shift": 2})))
    assert (found["up"].verdict, found["up"].n) == ("better", 4)
    assert found["up"].difference == pytest.approx(2, abs=0.3)
    size = ended(rig, sweep_id, "size")[0]["up"]
    assert (size.difference, size.difference_ci95, size.verdict) == (2, None, "undecided")


def test_an_open_verdict_is_settled_by_the_next_step_with_a_test_for_any_number_of_looks(rig):
    keys = {"margin": 0.01, "seeds": {"max": 3}}
    found, finding = ended(rig, sweep_id := rig.submit(spec_of(keys, near={"shift": 0.2})))
    assert found["near"].verdict == "undecided" and "cannot be told from base" in finding.headline
    while finding.next:
        rig.change(sweep_id, **finding.next.change)
        found, finding = ended(rig, sweep_id)
    assert found["near"].verdict == "worse" and finding.settled
    afresh = spec_of(keys | {"seeds": found["near"].n}, near={"shift": 0.2})
    planned = ended(rig, rig.submit(afresh))[0]["near"]
    assert planned.difference == found["near"].difference
    assert found["near"].difference_ci95[0] < planned.difference_ci95[0]


def test_to_diverge_fail_or_break_a_constraint_is_to_be_worse(rig):
    sets = {"wild": {"fate": "diverges"}, "broken": {"fate": "fails"}, "big": {"shift": 5}}
    spec = spec_of({"constraints": {"size": {"max": 2}}, "seeds": 3}, **sets)
    found, finding = ended(rig, sweep_id := rig.submit(spec))
    assert [found[name].verdict for name in sets] == ["worse"] * 3
    for words in ("it diverged in trial 1", "no such layer", "broke the constraint on size"):
        assert words in str(finding)
    assert finding.caveats == []
    assert finding.next.command == f"depthsweep retry {sweep_id}"


def test_runs_that_fail_later_are_not_left_out_of_a_win(rig, trainer):
    seen = []

    def fails_later(params, seed, state):
        seen.extend([seed] if seed not in seen else [])
        return noisy(
            params | {"fate": "fails"} if params.get("shift") and seed in seen[3:4] else params,
            seed,
            state,
        )

    trainer(fails_later)
    found, _ = ended(rig, rig.submit(spec_of(down={"shift": -2})))
    assert found["down"].verdict == "worse" and found["down"].outcome.startswith("failed in trial")


def test_nothing_wins_against_a_baseline_that_diverged(rig):
    spec = spec_of(other={"shift": 1})
    spec["variants"]["base"] = {"set": {"fate": "diverges"}}
    found, finding = ended(rig, rig.submit(spec))
    assert (found["other"].verdict, found["other"].n) == ("undecided", 3)
    assert finding.headline == "other cannot be compared with base: base diverged in trial 0."


def test_runs_that_ignore_their_seed_give_no_verdict_and_get_few_seeds(rig, trainer):
    trainer(lambda params, seed, state: {"loss": 1.0 + params.get("shift", 0)})
    found, finding = ended(rig, rig.submit(spec_of(up={"shift": 1})))
    assert (found["up"].verdict, found["up"].n, finding.next) == ("undecided", 5, None)
    assert "every seed gave the same result" in finding.headline


def test_a_baseline_is_not_beaten_for_being_untuned(rig):
    keys = {"parameters": {"epochs": 1, "x": [0, 4]}, "margin": 0.5, "seeds": {"max": 20}}
    spec = spec_of(keys, other={"best_x": 0}, good={"best_x": 4, "shift": -2})
    spec["variants"]["base"] = {"set": {"best_x": 4}}
    found, _ = ended(rig, sweep_id := rig.submit(spec))
    assert [(one.verdict, one.n) for one in found.values()] == [
        (None, 5),
        ("equal", 5),
        ("better", 5),
    ]
    trials = rig.trials(sweep_id)
    for name, best in (("base", 4), ("other", 0)):
        reruns = [trials[number] for number in found[name].trials]
        assert all(t.is_rerun and t.params["x"] == t.params["best_x"] == best for t in reruns)
        assert found[name].mean == pytest.approx(fmean(fmean(t.metrics["loss"]) for t in reruns))
    sweep = rig.sweep(sweep_id)
    rows = trial_table.table(sweep, trials, snapshots.snapshot(rig.db, sweep))["rows"]
    assert all(rows[n]["variant"] == name for name, one in found.items() for n in one.trials)
    with pytest.raises(BadInput, match="tuned on these seeds"):
        rig.change(sweep_id, seeds=40)


def test_a_function_has_variants(rig):
    def train(params):
        import os

        return params.get("shift", 0) + int(os.environ["DEPTHSWEEP_SEED"]) / 2**31

    keys = {"variants": {"base": {}, "up": {"set": {"shift": 1}}}, "seeds": 3}
    raw = json.dumps(functions.spec_for(train, keys | {"metric": "loss"})).encode()
    with submitted(rig, submission.plan(rig.settings, raw, function=train)) as sweep_id:
        found, _ = ended(rig, sweep_id)
    assert (found["up"].verdict, found["up"].difference) == ("worse", pytest.approx(1))


def test_a_variant_sets_a_nested_parameter_by_its_dotted_name(rig):
    keys = {"parameters": {"epochs": 1, "net": {"parameters": {"a": 1, "b": 2}}}, "seeds": 2}
    rig.run(sweep_id := rig.submit(spec_of(keys, wide={"net.a": 8})))
    assert [t.params["net"] for t in rig.trials(sweep_id)] == [{"a": 1, "b": 2}, {"a": 8, "b": 2}]
    with pytest.raises(BadInput, match=r"by dotted name, as net\.a"):
        rig.submit(spec_of(keys, wide={"net": {"a": 8}}))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("{a: {}}", "at least 2"),
        ("[a, b]", "should be a mapping"),
        ("{a: {}, b: {sett: {p_s: 1}}}", "did you mean 'set'"),
        ("{a: {}, b: {set: {dept: 8}}}", "did you mean 'depth'"),
        ("{a: {}, b: {set: {p_s: 7}}}", "variants.b.set.p_s"),
        ("{a: {}, b: {set: {batch_size: 1}}}", "at least 2"),
        ("{a: {}, b: {set: {arch: resnet, p_s: 0.5}}}", "has no effect in this variant"),
        ("{a: {}, b: {commit: 12e4567}}", "is for a script"),
    ],
)
def test_mistakes_are_named(rig, text, why):
    with pytest.raises(BadInput, match=why):
        plan(rig, f"dataset: digits\nvariants: {text}".encode())


def test_another_baseline_is_another_sweep(rig):
    orders = "{a: {}, b: {set: {p_s: 1}}}", "{b: {set: {p_s: 1}}, a: {}}"
    plans = [plan(rig, f"dataset: digits\nvariants: {text}".encode()) for text in orders]
    assert len({*map(submission.digest, plans)}) == 2


@pytest.mark.parametrize("failing_call", [2, 7, 10])
def test_a_run_that_fails_once_is_run_again(rig, trainer, failing_call):
    calls = []

    def flaky(params, seed, state):
        calls.append(seed)
        return noisy(
            params | {"fate": "fails"} if len(calls) == failing_call else params, seed, state
        )

    trainer(flaky)
    found, finding = ended(rig, rig.submit(spec_of(down={"shift": -2})))
    assert (found["down"].verdict, found["down"].n, found["base"].n) == ("better", 5, 5)
    (caveat,) = finding.caveats
    assert "no such layer" in caveat.text and "when it was run again" in caveat.text


def test_the_runs_that_are_left_win_nothing_though_the_baseline_fails_too(rig, trainer):
    seen = []

    def fails_later(params, seed, state):
        seen.extend([seed] if seed not in seen else [])
        return noisy(params | {"fate": "fails"} if seed in seen[5:6] else params, seed, state)

    trainer(fails_later)
    ended(rig, sweep_id := rig.submit(spec_of({"seeds": 5}, down={"shift": -2})))
    rig.change(sweep_id, seeds=6)
    found, finding = ended(rig, sweep_id)
    assert found["down"].verdict == "undecided" and "down failed in trial 1" in finding.headline


def test_a_setting_that_is_never_read_gets_no_more_seeds_and_no_advice_to_add_them(rig, tmp_path):
    sides = {"base": {}, "typo": {"set": {"warmpu": 0}}}
    script = "import random\nprint(f'loss={random.random()}')"
    spec = project(tmp_path / "project", script, parameters={}, variants=sides)
    with submitted(rig, plan(rig, spec.read_bytes(), spec.parent)) as sweep_id:
        found, finding = ended(rig, sweep_id)
    assert (found["typo"].verdict, found["typo"].n, finding.next) == ("undecided", 3, None)
    assert "never read warmpu" in str(finding)
