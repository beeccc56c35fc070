"""Run by `make`, with the release's code: pauses a script's sweep, and queues a function's."""

import json
import os
import sys
from pathlib import Path

from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.ledger import control
from tests.support.rig import Rig
from tests.support.script_rig import plan, submitted

SCRIPT = """
import json, os, sys, time
from pathlib import Path

x, step = float(sys.argv[1].partition("=")[2]), float(Path(".step").read_text())
state = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "state")
done, total = json.loads(state.read_text()) if state.exists() else (0, 0.0)
print("starting after", done)
for epoch in range(done + 1, 5):
    total += x * step
    state.write_text(json.dumps([epoch, total]))
    print(f"epoch={epoch} val_acc={total}")
    if epoch == 2:
        time.sleep(600)
"""

(project := Path.cwd() / "project").mkdir()
(project / "train.py").write_text(SCRIPT)
(project / ".step").write_text("0.125")
rig = Rig(Path.cwd() / "home")
spec = {"program": "train.py", "metric": "val_acc", "parameters": {"x": [1, 2]}}
with submitted(rig, plan(rig, spec, project)) as sweep_id:
    driver = rig.driver(sweep_id)
    while [trial.epochs_done for trial in rig.trials(sweep_id)] != [2, 2]:
        driver.round()
    control.pause(rig.db, sweep_id)
    driver.finish()


def halved(value):
    return value / 2


def train(params):
    return halved(params["x"])


os.chdir(project)
raw = json.dumps(functions.spec_for(train, {"metric": "loss", "parameters": {"x": [1, 3]}}))
submission.plan(rig.settings, raw.encode(), function=train)  # This does the imports.
sys.path[:] = [str(project)]  # The pickle holds these folders.
submission.submit(rig.db, submission.plan(rig.settings, raw.encode(), function=train))
rig.db.close()
