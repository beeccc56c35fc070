"""What the adapters do to torch, in one process that has them, since torch is slow to import."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from depthsweep.trainers.script.adapters import handover

SCRIPT = """
import json, torch
from torch.optim import SGD, lr_scheduler

def build(lr, momentum, schedule):
    optimizer = SGD([torch.nn.Parameter(torch.ones(1))], lr * 4, momentum)
    return optimizer, schedule and schedule(optimizer)

got = []
for schedule in None, lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda k: 0.5**k):
    parent, fork = build(0.1, 0.5, schedule), build(0.3, 0.9, schedule)
    for saved, own in zip(filter(None, parent), fork):
        saved.step()
    for saved, own in zip(filter(None, parent), fork):
        own.load_state_dict(saved.state_dict())
    group = fork[0].param_groups[0]
    got.append(group["lr"])
    for own in filter(None, fork):
        own.step()
    got += group["lr"], group["momentum"]
torch.manual_seed(7)
print(json.dumps([got, torch.initial_seed()]))
"""


def test_a_fork_keeps_its_own_rates_and_reseed_shifts_torchs_seed(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    given = {"inherited": {"step_size": 0.1}, "seed": 100, "shifts_constants": True}
    variables = {
        "PYTHONPATH": str(Path(handover.__file__).with_name("startup")),
        "DEPTHSWEEP_PARAMS": json.dumps({"step_size": 0.3}),
        handover.VARIABLE: json.dumps(given | {"project": str(tmp_path)}),
    }
    said = subprocess.check_output(
        [sys.executable, tmp_path / "train.py"], env=os.environ | variables
    )
    assert json.loads(said) == [pytest.approx([1.2, 1.2, 0.9, 0.6, 0.3, 0.9]), 107]
