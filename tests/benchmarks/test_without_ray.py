import json

from benchmarks.paper import recorded, without_ray
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.studies.results import finding

SPEC = {
    "name": "paper-tiny",
    "dataset": "digits",
    "method": "random",
    "run_cap": 2,
    "versus": {"parameter": "arch", "repeats": 2},
    "confirm": {"seeds": 1},
    "keep_models": 0,
    "parameters": {
        "arch": ["sresnet", "resnet"],
        "lr": {"min": 1e-3, "max": 1e-2},
        **{"depth": 5, "width": 2, "fc_units": 8, "epochs": 1, "batch_size": 256},
    },
}


def test_a_stopped_run_goes_on_and_its_record_gives_the_ledgers_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    (spec := tmp_path / "spec.json").write_text(json.dumps(SPEC))
    without_ray.run(tmp_path / "home", [str(spec)], [], seconds=0)
    assert recorded.record(tmp_path / "home") == []

    without_ray.run(tmp_path / "home", [str(spec)], [], seconds=600)
    assert recorded.record(tmp_path / "home") == ["paper-tiny"]
    db = Database(f"sqlite:///{tmp_path}/home/ledger.db")
    (sweep,), _ = reading.sweeps(db)
    said = finding(sweep, reading.trials(db, sweep.id))
    assert "over 2 searches of each" in said
    assert finding(recorded.sweep_of("paper-tiny"), recorded.load("paper-tiny")) == said
