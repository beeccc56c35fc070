import json
import math
from pathlib import Path

import pytest

from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.scheduling.sharing import ResourceClaim, allocate, resolve_resources
from tests.support.script_rig import plan

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("example", "slots"), [("sklearn_script", 64), ("pytorch_script", 4)])
def test_slots_on_a_box_of_64_cores_and_one_gpu(rig, example, slots):
    folder, box = EXAMPLES / example, [Node(id="", name="", address="", cpus=64, gpus=1)]
    sweep = submission.submit(rig.db, plan(rig, (folder / "sweep.yaml").read_bytes(), folder))
    each = resolve_resources(**sweep.spec["resources"], demand=math.inf, nodes=box)
    claim = ResourceClaim(sweep_id="", resources=each, priority=1, demand=math.inf)
    assert allocate([claim], box) == {"": slots}


@pytest.mark.parametrize(
    ("files", "keys", "gpus"),
    [
        ({"train.py": "import sys, numpy.linalg", "other.py": "import torch"}, {}, 0),
        ({"train.py": "import data", "data.py": "import train, pandas"}, {}, 0),
        ({"train.py": "import numpy"}, {"command": ["python", "-u", "train.py"]}, 0),
        ({"train.py": "import numpy"}, {"resources": {"gpus": 1}}, 1),
        ({"train.py": "def main():\n  import jax"}, {}, "auto"),
        ({"train.py": "import an_unknown_library"}, {}, "auto"),
        ({"train.py": "import data", "data.py": "from torch import nn"}, {}, "auto"),
        (
            {"train.py": "from lib import a", "lib/a.py": "", "lib/deep/b.py": "import cupy"},
            {},
            "auto",
        ),
        ({"train.py": "import yaml", "yaml.py": "import torch"}, {}, "auto"),
        ({"train.py": "import os\nos.system('python other.py')"}, {}, "auto"),
        ({"train.py": "from subprocess import run"}, {}, "auto"),
        ({"train.py": "from depthsweep.trainers.model import kept"}, {}, "auto"),
        ({"train.py": "import lib.a", "lib/__init__.py": "", "lib/a.py": "import scipy"}, {}, 0),
        ({"train.py": "import lib", "lib/__init__.py": "", "lib/b.py": "import jax"}, {}, "auto"),
        ({"train.py": "import lib", "lib/__init__.py": "", "lib/_fast.so": ""}, {}, "auto"),
        ({"train.py": "import jax", "jax/notes.py": ""}, {}, "auto"),
        ({"train.py": "import os; os.execlp('other')"}, {}, "auto"),
        ({"train.py": "import joblib; joblib.load('network.pkl')"}, {}, "auto"),
        ({"train.py": "import mlflow.pytorch"}, {}, "auto"),
        ({"train.py": "print 'hello'"}, {}, "auto"),
        ({"train.py": ""}, {"command": ["sh", "-c", "python other.py"]}, "auto"),
    ],
)
def test_only_a_script_that_surely_uses_no_gpu_gives_it_up(rig, tmp_path, files, keys, gpus):
    for name, text in files.items():
        (path := tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert plan(rig, {"program": "train.py"} | keys, tmp_path / "code").spec.resources.gpus == gpus


def test_run_still_continues_a_sweep_that_was_submitted_with_auto(rig, monkeypatch):
    folder = EXAMPLES / "sklearn_script"
    now = plan(rig, (folder / "sweep.yaml").read_bytes(), folder)
    monkeypatch.setattr(submission.gpu_use, "cannot_use_a_gpu", lambda *_: False)
    before = plan(rig, (folder / "sweep.yaml").read_bytes(), folder)
    assert now.spec != before.spec and submission.digest(now) == submission.digest(before)


@pytest.mark.parametrize(
    ("source", "gpus"),
    [
        ("import numpy\ndef train(p): return numpy.sqrt(p['x'])", 0),
        ("def train(p):\n  import torch", "auto"),
        ("from torch import nn as n\ndef helper(): n.Linear\ndef train(p): helper()", "auto"),
    ],
)
def test_a_function_is_judged_by_what_it_refers_to(rig, tmp_path, monkeypatch, source, gpus):
    monkeypatch.chdir(tmp_path)
    exec(source, notebook := {"__name__": "__main__"})
    raw = json.dumps(functions.spec_for(notebook["train"], {"metric": "val_loss"})).encode()
    planned = submission.plan(rig.settings, raw, function=notebook["train"])
    assert planned.spec.resources.gpus == gpus
