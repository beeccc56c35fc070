"""`depthsweep.run`, from a script of its own and from a notebook."""

import json
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import depthsweep
from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.ledger import reading
from tests.support.rig import Rig
from tests.support.stack import environment, eventually, marked_processes
from tests.support.winners import assert_reproduced

NOTEBOOK = Path(__file__).parents[2] / "examples" / "notebook" / "sweep.ipynb"
CALLS = """
    import json, logging, os, pathlib, time
    import numpy, psutil, depthsweep, helper

    SIGNS = pathlib.Path(os.environ["STACK_MARK"])

    def make(offset):
        def train(params, seed):
            for epoch in (1, 2):
                depthsweep.report(epoch=epoch, val_loss=helper.loss(params["lr"]) + offset / epoch)
            return {"test_loss": seed % 7}
        return train

    def ray():
        return [p.pid for p in psutil.Process().children(True) if p.name() == "raylet"]

    def slow(params):
        (SIGNS / f"started-{params['x']}").open("a").write("x")
        while params["x"] and not (SIGNS / "go").exists():
            time.sleep(0.1)
        return params["x"]

    parameters = {"lr": numpy.logspace(-2, 0, 3), "seed": numpy.int64(4)}
    first = depthsweep.run(make(2), parameters=parameters, metric="val_loss", seeds=2)
    before = ray()
    os.environ["DIVISOR"] = "0"
    failed = depthsweep.run(lambda params: 1 / int(os.getenv("DIVISOR", 1)), metric="loss")
    keys = {"parameters": {"x": range(2)}, "metric": "loss", "max_concurrent": 1}
    paused = depthsweep.run(slow, **keys)
    resumed = depthsweep.run(slow, **keys)
    print(json.dumps({
        "best": first.best.params, "finding": first.finding,
        "table": first.dataframe().to_dict("list"), "reused": ray() == before != [],
        "failed": [failed.best, failed.sweep.reason], "root_handlers": len(logging.root.handlers),
        "paused": [paused.sweep.id, paused.sweep.state, list(paused.dataframe().state)],
        "resumed": [resumed.sweep.id, resumed.sweep.state, list(resumed.dataframe().loss)],
    }))
"""


def test_functions_are_swept_in_one_runtime_and_ctrl_c_keeps_what_was_done(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "calls.py").write_text(textwrap.dedent(CALLS))
    (project / "helper.py").write_text("def loss(lr):\n    return abs(lr - 0.1)\n")
    variables = environment(gpus=0) | {"STACK_MARK": str(tmp_path)}
    said = tmp_path / "stderr"
    streams = {"stdout": subprocess.PIPE, "stderr": said.open("w")}
    command = [sys.executable, "calls.py"]
    with (
        streams["stderr"],
        subprocess.Popen(command, cwd=project, env=variables, **streams) as process,
    ):
        try:
            eventually(
                lambda: process.poll() or (tmp_path / "started-1").exists(), "the slow trial"
            )
            process.send_signal(signal.SIGINT)
            eventually(lambda: "waiting for trial 1 to finish" in said.read_text(), "the pause")
            (tmp_path / "go").touch()
            found = json.loads(process.communicate(timeout=300)[0])
        finally:
            process.kill()
    assert found["best"] == {"lr": 0.1, "seed": 4}
    assert found["finding"].startswith("Trial 1 (lr=0.1) is the best")
    table = found["table"]
    assert (table["trial"], table["replicate"]) == ([0, 0, 1, 1, 2, 2], [0, 1] * 3)
    assert table["val_loss"] == pytest.approx([1.09, 1.09, 1, 1, 1.9, 1.9])
    assert table["test_loss"] == [seed % 7 for seed in table["seed"]]
    assert table["params.seed"] == [4] * 6
    assert found["reused"] and not found["root_handlers"]
    assert found["failed"][0] is None and "ZeroDivisionError" in found["failed"][1]
    sweep_id = found["paused"][0]
    assert found["paused"] == [sweep_id, "paused", ["complete", "complete"]]
    assert found["resumed"] == [sweep_id, "finished", [0, 1]]
    assert [(tmp_path / f"started-{x}").read_text() for x in (0, 1)] == ["x", "x"]
    assert len(list(project.glob("depthsweep-home/results/*/report.html"))) == 3
    eventually(lambda: not marked_processes(str(tmp_path)), "all processes to end", timeout=30)


def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    kernel = {"argv": [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]}
    (folder := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (folder / "kernel.json").write_text(
        json.dumps(kernel | {"display_name": "", "language": "python"})
    )
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    sweeping, tabling = (cell.outputs for cell in notebook.cells if cell.get("outputs"))
    assert sweeping[-1].data["text/plain"] == "{'alpha': 0.001}"
    assert "3/3" in "".join(output.get("text", "") for output in sweeping)
    assert len(tabling[0].data["text/plain"].splitlines()) == 2 + 3
    with closing((rig := Rig(tmp_path / "home")).db):
        assert_reproduced(rig, reading.sweeps(rig.db)[0][0].id)


def test_a_spec_runs_on_a_service_and_the_client_has_the_same_table(service, monkeypatch):
    monkeypatch.setenv("DEPTHSWEEP_TOKEN", service.token)
    parameters = {"x": np.array([0.0, 0.3]), "epochs": np.int32(2)}
    result = depthsweep.run({"trainer": "toy"}, parameters=parameters, seeds=2, url=service.url)
    assert result.best.params["x"] == 0.3
    table = service.client.dataframe(result.sweep.id)
    assert table.equals(result.dataframe())
    assert list(table[table.trial == 1].val_error) == result.best.metrics["val_error"].values


def test_a_function_gets_no_warning_that_is_meant_for_scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = functions.spec_for(train := lambda params: 1, {"metric": "loss", "parameters": {"x": 1}})
    assert submission.plan(Settings(), json.dumps(spec).encode(), function=train).warnings == []


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda params: 1, {"code": "."}, "so it needs url"),
        (lambda lr, width: 1, {}, "as one argument"),
        (lambda lr, width=3: 1, {"parameters": {"lr": 1}}, "named like the parameter lr"),
        (lambda params, lock=LOCK: 1, {}, "cannot be sent to a worker .*lock"),
        (lambda params: 1, {"program": "train.py"}, "cannot go with a function"),
        (lambda params: 1, {"paramters": {}}, "^paramters: .*did you mean"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(function, keys, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        depthsweep.run(function, **keys)
    assert list(tmp_path.iterdir()) == []
