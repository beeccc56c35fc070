"""The reproduction's page, its recorded results and the presets must tell one story."""

import random
import re
from dataclasses import replace

import pandas
import pytest
from scipy.stats import ttest_rel

from benchmarks.paper import claims, page, recorded, tables
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.report.tables import replicate_table
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.studies.equal_searches import with_constants
from depthsweep.sweeps.studies.plan import make_plan
from depthsweep.trainers.data.named import NAMED
from tests.sweeps.analysis import made_up

PAPER = [name for name in presets() if name.startswith("paper-")]
RECORDED = [file.stem for file in recorded.FOLDER.glob("*.csv")]
DESIGNS = {file.stem: file for file in recorded.FOLDER.with_name("search").glob("*.yaml")}
ARCHS = ["sresnet", "resnet"]
CURVES = {data: [f"{data}-depth", f"{data}-ps"] for data in ("usps", "mnist")}


SHORTENED = {
    "paper-mnist-depth": ["parameters.width=8", "parameters.p_s=0.8", "seeds=3"],
    "paper-mnist-ps": ["parameters.width=8", "parameters.p_s=[0.2,0.5,0.8,1.0]"],
}


def plan_of(preset, overrides=()):
    text = (presets()[preset] if preset in presets() else DESIGNS[preset].read_text()).encode()
    return make_plan(text, overrides=overrides, datasets=lambda name: NAMED[name].info, samples=100)


def trials_of(preset):
    return plan_of(preset).samples


def test_the_pages_tables_are_those_of_the_recorded_results():
    text = page.FILE.read_text()
    assert "<!-- table: usps -->" in text
    assert page.with_tables(text) == text


@pytest.mark.parametrize("name", [name for name in RECORDED if name in [*PAPER, recorded.ABLATION]])
def test_what_was_recorded_is_what_the_preset_runs(name):
    plan, trials = plan_of(name, SHORTENED.get(name, ())), recorded.load(name)
    assert all(override in page.FILE.read_text() for override in SHORTENED.get(name, ()))
    if plan.spec.method == "grid" and not plan.spec.variants:
        assert len(trials) == len(plan.samples)
        assert all(t.params in plan.samples and len(t.seeds) == plan.spec.seeds for t in trials)
    else:
        as_written = recorded.sweep_of(name).spec | {"found_defaults": None}  # The service sets it.
        assert Spec.from_json(as_written) == plan.spec


@pytest.mark.parametrize("name", PAPER)
def test_the_claims_are_tested_with_no_regulariser_but_the_papers(name):
    for params in trials_of(name):
        assert params["augment"] is False
        if not name.endswith("-best"):
            assert params["label_smoothing"] == 0
            # Both networks tune it in the one, and have the first author's in the other.
            assert params["weight_decay"] == 0 or name.endswith(("-versus", "-sgd"))


@pytest.mark.parametrize(
    ("search", "arch", "preset"),
    [
        *[(f"usps-claims-{arch}", arch, preset) for arch in ARCHS for preset in CURVES["usps"]],
        *[("mnist-claims", arch, preset) for arch in ARCHS for preset in CURVES["mnist"]],
        ("usps-averaged", "sresnet", "usps-best"),
        ("mnist-averaged", "sresnet", "mnist-best"),
    ],
)
def test_each_recipe_won_its_search_on_validation_data(search, arch, preset):
    trials = [t for t in recorded.load(f"search-{search}") if t.params["arch"] == arch]
    assert not any(name.startswith("test") for trial in trials for name in trial.metrics)
    reruns = [trial for trial in trials if trial.confirms is not None]  # Of a race's winner.
    best = Objective().best_first(reruns or trials)[0].params
    for params in trials_of(f"paper-{preset}"):
        free = {"epochs"} if preset.endswith("-best") else {"epochs", "arch", "depth", "p_s"}
        for name in (params.keys() & best.keys()) - free:
            # The searches drew numbers that the presets round.
            drawn = name == "lr" or (preset.endswith("-best") and isinstance(best[name], float))
            assert params[name] == (pytest.approx(best[name], rel=0.01) if drawn else best[name])


def test_the_tuned_comparison_is_that_of_a_paired_t_test_on_the_recorded_file():
    runs = pandas.read_csv(recorded.FOLDER / "paper-usps-versus.csv")
    repeat_of = runs.dropna(subset="search").set_index("trial").search.str.extract(r"(\d+)\]")[0]
    reruns = runs.dropna(subset="confirms")
    errors = reruns.groupby([reruns.confirms.map(repeat_of), "arch"]).test_error.mean().unstack()
    low, high = ttest_rel(errors.sresnet, errors.resnet).confidence_interval()
    assert f"resnet is {(low + high) / 2:.2f} ± {(high - low) / 2:.2f} " in tables.verdicts()
    row = tables.of_versus("paper-usps-versus").splitlines()[2]
    assert re.findall(r"(\S+) ±", row) == [f"{errors[arch].mean():.2f}" for arch in ARCHS]


def test_a_table_shows_what_a_file_holds_and_marks_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    trials = made_up.grid(depth=[54], p_s=[0.8], seeds=2)
    trials[0].metrics["test_error"] = [2.0, 2.2]
    (tmp_path / "paper-usps-depth.csv").write_bytes(replicate_table(trials).csv())
    rows = tables.beside_the_paper("usps").splitlines()
    assert "| S-ResNet-54, p_s 0.8 | 2.69 | 2.10 ± 1.27 | 2 | at most ± 0.63 |" in rows
    assert "| S-ResNet-54, p_s 0.2 | 2.69 | not measured |  |  |" in rows


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ({0.2: 5, 0.8: 3, 1.0: 4}, "**Reproduced**: 0.8 minus 0.2 is -2.0"),
        ({0.2: 5, 0.8: 3, 1.0: 3}, "**In part**: 0.8 minus 0.2 is -2.0"),
        ({0.2: 9, 0.8: 3, 1.0: 2}, "**Contradicted**: 0.8 minus 1.0 is 1.0"),
        ({0.2: 3, 0.8: 3, 1.0: 3}, "**Cannot tell**: 0.8 minus"),
        ({0.2: 5, 0.4: 5, 0.8: 3, 1.0: 2}, "**In part**"),  # 1.0 has no spread to judge by.
        ({}, "Not measured"),
    ],
)
def test_a_claims_verdict_follows_the_sweeps_effects(errors, verdict, monkeypatch):
    noise = [[0.01, -0.01, 0, 0.02, -0.02], [0, 0.02, -0.02, 0.01, -0.01], [0] * 5, [0] * 5]
    trials = [
        made_up.trial(i, {"p_s": p_s}, test=[error + luck for luck in noise[i]])
        for i, (p_s, error) in enumerate(errors.items())
    ]
    monkeypatch.setattr(claims, "load", lambda _: trials)
    monkeypatch.setattr(claims, "image_count", lambda _: 2007)
    monkeypatch.setattr(claims, "sweep_of", lambda _: made_up.sweep(parameters={"p_s": None}))
    assert claims.of("usps", "", 20)["`p_s` = 0.8 is best"].verdict().startswith(verdict)


@pytest.mark.parametrize(
    ("gaps", "verdict"),
    [
        ({10: -1, 20: -1, 54: 2}, ("Contradicted", 2)),
        ({10: 1, 20: 1, 54: -2}, ("Reproduced", -2)),
        ({10: 1, 20: 1, 54: 1}, ("Contradicted", 1)),
    ],
)
def test_a_claim_at_depth_54_is_judged_there_and_not_on_an_average(gaps, verdict, monkeypatch):
    noise, trials = random.Random(0), []
    for depth, gap in gaps.items():
        for arch, error in [("sresnet", 5 + gap), ("resnet", 5)]:
            test = [noise.gauss(error, 0.03) for _ in range(4)]
            trials.append(made_up.trial(len(trials), {"arch": arch, "depth": depth}, test=test))
    sweep = made_up.sweep(parameters={"arch": None, "depth": None})
    monkeypatch.setattr(claims, "load", lambda _: trials)
    monkeypatch.setattr(claims, "sweep_of", lambda _: sweep)
    monkeypatch.setattr(claims, "image_count", lambda _: 2007)
    said = claims.of("mnist", "", 20)["S-ResNet beats ResNet at depth 54"].verdict()
    word, gap = re.match(r"\*\*(.+)\*\*: sresnet minus resnet is (\S+) ", said).groups()
    assert (word, round(float(gap))) == verdict and "(test set: at most ± " in said


@pytest.mark.parametrize(
    "name", ["paper-usps-sgd", "paper-usps-versus", "usps-averaged", "mnist-averaged"]
)
def test_each_design_is_a_sound_spec(name):
    assert plan_of(name).warnings == []


def test_sgd_and_adamw_are_tuned_in_one_search_with_their_own_ranges():
    plan = plan_of("paper-usps-versus")
    search, seen = Search(with_constants(plan.spec, {"arch": "sresnet"}), plan.data, []), set()
    for number in range(plan.spec.run_cap):
        trial = Trial(number=number, state=TrialState.COMPLETE, params=search.propose().params)
        own = trial.params
        search.observe(replace(trial, metrics={"val_error": [own["p_h"]]}))
        ranges = own["lr"] > 0.02, own["weight_decay"] < 1e-3
        seen.add((own["optimizer"], *ranges, own["schedule"], own["batch_size"]))
    assert seen == {("sgd", True, True, "one_cycle", 64), ("adamw", False, False, "one_cycle", 64)}
