"""The reproduction's page, its recorded results and the presets must tell one story."""

import pytest

from benchmarks.paper import page, recorded, tables
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.report.tables import replicate_table
from depthsweep.sweeps.spec.plan import make_plan
from depthsweep.trainers.data.named import NAMED
from tests.sweeps.analysis.made_up import grid

PAPER = [name for name in presets() if name.startswith("paper-")]
RECORDED = [file.stem for file in recorded.FOLDER.glob("*.csv")]
ARCHS = ["sresnet", "resnet"]
CURVES = {data: [f"{data}-depth", f"{data}-ps"] for data in ("usps", "mnist")}


def trials_of(preset):
    text = presets()[preset].encode()
    return make_plan(text, datasets=lambda name: NAMED[name].info, samples=100).samples


def test_the_pages_tables_are_those_of_the_recorded_results():
    text = page.FILE.read_text()
    assert "<!-- table: usps -->" in text
    assert page.with_tables(text) == text


@pytest.mark.parametrize("name", [name for name in RECORDED if name in PAPER])
def test_what_was_recorded_is_what_the_preset_runs(name):
    planned = trials_of(name)
    for trial in recorded.load(name):
        assert trial.params in planned


@pytest.mark.parametrize("name", PAPER)
def test_the_claims_are_tested_with_no_regulariser_but_the_papers(name):
    for params in trials_of(name):
        assert params["augment"] is False
        if not name.endswith("-best"):
            assert params["label_smoothing"] == params["weight_decay"] == 0


@pytest.mark.parametrize(
    ("search", "arch", "preset"),
    [
        *[(f"usps-claims-{arch}", arch, preset) for arch in ARCHS for preset in CURVES["usps"]],
        *[("mnist-claims", arch, preset) for arch in ARCHS for preset in CURVES["mnist"]],
        ("usps-best", "sresnet", "usps-best"),
        ("mnist-best", "sresnet", "mnist-best"),
    ],
)
def test_each_recipe_won_its_search_on_validation_data(search, arch, preset):
    trials = [t for t in recorded.load(f"search-{search}") if t.params["arch"] == arch]
    assert not any(name.startswith("test") for trial in trials for name in trial.metrics)
    best = Objective().best_first(trials)[0].params
    for params in trials_of(f"paper-{preset}"):
        # The searches drew learning rates that the presets round.
        assert params["lr"] == pytest.approx(best["lr"], rel=0.01)
        differing = {name for name in params.keys() & best.keys() if params[name] != best[name]}
        assert differing <= {"lr", "arch", "depth", "p_s", "epochs"}


def test_a_table_shows_what_a_file_holds_and_marks_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    trials = grid(depth=[54], p_s=[0.8], seeds=2)
    trials[0].metrics["test_error"] = [2.0, 2.2]
    (tmp_path / "paper-usps-depth.csv").write_bytes(replicate_table(trials).csv())
    rows = tables.beside_the_paper("usps").splitlines()
    assert "| S-ResNet-54, p_s 0.8 | 2.69 | 2.10 ± 1.27 | 2 |" in rows
    assert "| S-ResNet-54, p_s 0.2 | 2.69 | not measured |  |" in rows
