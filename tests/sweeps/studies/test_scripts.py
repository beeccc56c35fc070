"""The studies' rules for results and files, where a script keeps those itself."""

import zipfile
from unittest.mock import Mock

import pytest

from depthsweep.service.home.written_files import WrittenFiles
from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.driver.kept_outputs import KeptOutputs
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage
from tests.support import script_rig

RISING = """
import json, os
from pathlib import Path
params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
state = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "epoch")
for epoch in range(int(state.read_text()) + 1 if state.exists() else 1, params["epochs"] + 1):
    state.write_text(str(epoch))
    print(f"epoch={epoch} loss={epoch + params['x']!r}")
"""
OVERTAKEN = """
import json, os
from pathlib import Path
name, seed = json.loads(os.environ["DEPTHSWEEP_PARAMS"])["name"], os.environ["DEPTHSWEEP_SEED"]
if seed == "FIRST" and Path("BROKEN").exists():
    Path("weights.txt").write_text("half")
    raise OSError
Path("weights.txt").write_text(f"{name} {seed}")
print("loss=%s" % {"steady": [2, 3], "lucky": [1, 9]}[name][seed != "FIRST"])
"""


@pytest.mark.parametrize("summary", [{"summary": "best"}, {"summary": "mean", "window": 4}])
def test_a_fork_is_credited_only_with_its_own_epochs(rig, tmp_path, summary):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(RISING)
    spec = {"program": "train.py", "method": "pbt", "pbt": {"population": 2, "every": 2}}
    spec |= {"metric": {"name": "loss"} | summary}
    spec |= {"parameters": {"x": {"min": 0.0, "max": 0.5}, "epochs": 4}}
    *_, fork = script_rig.run(rig, script_rig.plan(rig, spec, project))[0]
    own = {"best": 3, "mean": 3.5}[summary["summary"]] + fork.params["x"]
    assert (fork.role, fork.metrics["loss"]) == ("fork", [pytest.approx(own)])


@pytest.mark.parametrize("fails_once", [False, True])
def test_the_winners_outputs_come_back(rig, tmp_path, fails_once):
    (project := tmp_path / "project").mkdir()
    first, broken = replicate_seeds(0, 1)[0], tmp_path / "broken"
    script = OVERTAKEN.replace("FIRST", str(first)).replace("BROKEN", str(broken))
    (project / "train.py").write_text(script)
    spec = {"program": "train.py", "metric": "loss", "keep_models": 1}
    spec["parameters"] = {"name": ["steady", "lucky"]}
    with script_rig.submitted(rig, script_rig.plan(rig, spec, project)) as sweep_id:
        rig.run(sweep_id, slots=1)
        rig.change(sweep_id, seeds=2)
        files = WrittenFiles(rig.db, rig.settings.storage_url, sweep_id)
        if fails_once:
            broken.touch()
            rig.run(sweep_id, slots=1)
            with pytest.raises(SweepError):  # The failed run's files are not the winner's.
                files.archive(0, 0)
            broken.unlink()
            control.retry(rig.db, sweep_id)
        assert rig.run(sweep_id, slots=1).best.number == 0
    with zipfile.ZipFile(files.archive(0, 0)) as written:
        assert written.read("weights.txt").decode() == f"steady {first}"


def test_the_outputs_of_failed_trials_are_not_looked_at_again_after_each_trial(
    rig, trainer, monkeypatch
):
    trainer(lambda params, seed, state: {"loss": 1 / (params["x"] // 3)})
    spec = {"trainer": "calling", "metric": "loss", "parameters": {"x": [0, 1, 2, 3], "epochs": 1}}
    sweep = rig.run(rig.submit(spec))
    storage, objective = Storage(rig.settings.storage_url, sweep.id), spec_of(sweep).objective
    for number in range(4):
        storage.write(f"outputs/{JobId(number, 0).stem}.zip", b"")
    kept = KeptOutputs(rig.db, sweep.id, storage)
    kept.drop_unwanted(objective, keep=1, changed=3)
    monkeypatch.setattr(reading, "trial", read := Mock(wraps=reading.trial))
    kept.drop_unwanted(objective, keep=1, changed=1)
    assert sorted(call.args[2] for call in read.call_args_list) == [1, 3]
    assert len(outputs.kept(storage)) == 4
