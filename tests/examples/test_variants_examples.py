"""The example of docs/variants.md, and the preset that takes S-ResNet apart."""

from depthsweep.service.submission.spec_files import read_spec
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.studies.results import finding
from depthsweep.sweeps.studies.variants.study import variants
from tests.examples.test_examples import EXAMPLES, run_on_its_data
from tests.support.script_rig import plan, run

FOLDER = EXAMPLES / "variants"


def test_the_ablation_ends_as_the_manual_shows(rig):
    planned = plan(rig, (FOLDER / "ablation.yaml").read_bytes(), FOLDER)
    assert planned.warnings == []
    trials, _ = run(rig, planned)
    (sweep,), _ = reading.sweeps(rig.db)
    said = finding(sweep, trials)
    assert said.partition(". ")[0] in (EXAMPLES.parent / "docs" / "variants.md").read_text()


def test_the_preset_takes_one_part_out_of_each_variant(rig, monkeypatch):
    sizes = "parameters={depth: 8, epochs: 1, width: 2, fc_units: 8}"
    tiny = ["dataset=digits", "seeds=2", sizes]
    planned = plan(rig, read_spec("sresnet-ablation"), overrides=tiny)
    sweep = run_on_its_data(rig, monkeypatch, planned)
    trials = rig.trials(sweep.id)
    parts = [(t.params["arch"], t.params.get("p_s"), t.params["p_h"]) for t in trials]
    assert parts == [
        ("sresnet", 0.8, 0.4),
        ("resnet", None, 0.4),
        ("sresnet", 1, 0.4),
        ("sresnet", 0.8, 0),
    ]
    found = variants(sweep, trials)
    assert found.metric == "test_error" and len({one.mean for one in found.variants}) > 1
