import json

from benchmarks.paper import image_sampling, recorded, tables, without_ray
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.studies.results import finding
from depthsweep.sweeps.studies.variants.study import variants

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


def test_the_ablation_is_recorded_with_its_images_and_becomes_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    name = recorded.ABLATION
    assert tables.TABLES["ablation"]() == "Not measured.\n"
    sizes = "parameters={depth: 8, epochs: 1, width: 2, fc_units: 8, batch_size: 256}"
    tiny = ["dataset=digits", "seeds={min: 5, max: 7}", sizes]
    without_ray.run(tmp_path / "home", [name], tiny, seconds=600)
    assert recorded.record(tmp_path / "home") == [name]

    db = Database(f"sqlite:///{tmp_path}/home/ledger.db")
    (sweep,), _ = reading.sweeps(db)
    trials = reading.trials(db, sweep.id)
    found = variants(sweep, trials)
    assert variants(recorded.sweep_of(name), recorded.load(name)) == found
    _, _, *rows = (line.split(" | ") for line in tables.TABLES["ablation"]().splitlines())
    for row, trial, result in zip(rows, trials, found.variants, strict=True):
        assert row[0] == f"| `{result.name}`" and row[-1] == f"{result.verdict or ''} |"
        assert row[3] == str(image_sampling.of_error([trial], 360)) and row[3].startswith("±")
    assert all(row[5].startswith("±") for row in rows[1:])
