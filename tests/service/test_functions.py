"""A swept function gives what it gives when it is called by hand."""

import json
import pickle
import sys
import textwrap
from pathlib import Path

import cloudpickle
import pytest

from depthsweep.service.home.training_runs import Axis, TrainingRuns
from depthsweep.service.submission import functions, module_state, submission
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.trainers.script import function as runner
from tests.support.projects import write
from tests.support.script_rig import run, submitted

SETTINGS = """
    import dataclasses, os, random, tempfile, threading, time
    from argparse import Namespace
    from os import environ
    from pathlib import Path

    TARGET = 0.1
    SMALL, LARGE = {"width": 1}, {"width": 2}
    ACTIVE = SMALL
    OPTIONS = Namespace(nested={"rate": 0, "started": time.time(), "lock": threading.Lock()})
    ALSO_OPTIONS = OPTIONS
    EXTRA = {"penalty": 1}
    NAMES = {"a", "b", "c"}
    HERE, GENERATOR, LOCK = Path(__file__).parent, random.Random(), threading.Lock()

    class Defaults:
        depth = 1

    @dataclasses.dataclass(frozen=True)
    class Config:
        size: int = 1

    CONFIG = Config()

    def loss(): return 1
    def rate(options=OPTIONS): return options.nested["rate"]
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Runs a cell in a folder of modules, and gives the `train` that it defines."""
    files = {"settings.py": SETTINGS, "model.py": "from settings import TARGET"}
    folder = write(tmp_path / "project", files)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    names = {"__name__": "__main__"}
    yield lambda cell: exec(textwrap.dedent(cell), names) or names["train"]
    for name in ("settings", "model"):
        sys.modules.pop(name, None)


def planned(rig, train, **parameters):
    spec = functions.spec_for(train, {"metric": "val_loss", "parameters": parameters})
    return submission.plan(rig.settings, json.dumps(spec).encode(), function=train)


def results(rig, plan):
    trials, log = run(rig, plan)
    assert {trial.state for trial in trials} == {"complete"}, log
    return [{name: values[0] for name, values in trial.metrics.items()} for trial in trials]


def test_a_modules_changed_setting_reaches_the_workers(rig, notebook, capsys):
    train = notebook("""
        import settings
        settings.TARGET = 0.3
        def train(params): return abs(params["lr"] - settings.TARGET)
    """)
    losses = [one["val_loss"] for one in results(rig, planned(rig, train, lr=[0.1, 0.3]))]
    assert losses == [pytest.approx(0.2), 0]
    assert "sent as it is now: settings.TARGET.\n" in capsys.readouterr().err


def test_what_it_reports_is_drawn_at_the_steps_that_it_gave(rig, notebook):
    train = notebook("""
        import depthsweep
        def train(params):
            depthsweep.report(step=1, acc=0.25)
            for step in range(2, 9):
                validated = {"val_loss": 1 / step} if step in (2, 5, 8) else {}
                depthsweep.report(step=step, loss=10 - step, **validated)
    """)
    with submitted(rig, planned(rig, train, lr=[0.1])) as sweep_id:
        (trial,) = rig.trials(rig.run(sweep_id).id)
    (logged,) = TrainingRuns(rig.db, rig.settings.storage_url, sweep_id, ()).of(trial)

    def drawn(name):
        found = logged.values(name)
        return list(zip(found.places[Axis.STEP], found.values, strict=True))

    assert drawn("loss") == [(step, 10 - step) for step in range(2, 9)]
    assert drawn("val_loss") == [(step, 1 / step) for step in (2, 5, 8)]
    assert drawn("acc") == [(1, 0.25)]


def test_every_kind_of_change_arrives(rig, notebook):
    train = notebook("""
        import settings as s
        s.TARGET, s.ADDED, s.ACTIVE, s.CONFIG = 2, 3, s.LARGE, s.Config(4)
        s.OPTIONS.nested["rate"], s.Defaults.depth, s.loss = 5, 6, lambda: 7
        s.NAMES.add("d")
        del s.EXTRA["penalty"]
        import model

        def train(params):
            import model
            return dict(
                val_loss=model.TARGET, added=s.ADDED, size=s.CONFIG.size, rate=s.rate(),
                widths=100 * s.ACTIVE["width"] + 10 * s.SMALL["width"] + s.LARGE["width"],
                depth=s.Defaults().depth, patched=s.loss(), names=len(s.NAMES), extra=len(s.EXTRA),
                alias=s.ALSO_OPTIONS.nested["rate"],
            )
    """)
    assert results(rig, planned(rig, train)) == [train({})]


def test_what_an_import_makes_anew_is_left_to_each_run(notebook):
    train = notebook("import settings\ndef train(params): return settings.TARGET")
    assert module_state.changes(cloudpickle.dumps(train), functions._users_modules()) == {}


def test_a_network_is_sent_with_the_weights_that_it_has_now(notebook):
    write(Path(), {"model.py": "import torch\nNET, SCALE = torch.nn.Linear(1, 1), torch.ones(2)"})
    train = notebook("import model\nmodel.NET.bias.data.fill_(3)\ntrain = lambda params: model.NET")
    changes = module_state.changes(cloudpickle.dumps(train), functions._users_modules())
    assert {place: net.bias.item() for place, net in changes.items()} == {("model", "NET"): 3}


def test_a_changed_setting_that_cannot_be_sent_is_named(rig, notebook):
    train = notebook("""
        import settings, threading
        settings.TARGET = threading.Lock()
        def train(params): return settings.TARGET
    """)
    with pytest.raises(BadInput, match=r"settings\.TARGET has been given a value that cannot"):
        planned(rig, train)


SPAWNING = """
    import functools, multiprocessing, settings
    settings.TARGET = 2

    class Scale:
        def of(self, lr): return lr * settings.TARGET

    def worker(scale, lr, out): out.value = scale.of(lr)

    def start(params, method):
        context = multiprocessing.get_context(method)
        out = context.Value("d", -1)
        child = context.Process(target=worker, args=(Scale(), params["lr"], out))
        child.start(), child.join()
        return out.value

    train = functools.partial(start, method={!r})
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_functions_child_finds_its_definitions_and_does_not_train_again(rig, notebook, method):
    train = notebook(SPAWNING.format(method))
    assert results(rig, planned(rig, train, lr=[0.1])) == [{"val_loss": 0.2}]


def test_a_function_of_the_first_format_still_runs(rig, notebook, monkeypatch):
    train = notebook("""
        import multiprocessing
        def double(x): return 2 * x
        def train(params):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(double, [params["lr"]])
    """)
    stored = pickle.dumps((1, "val_loss", [])) + cloudpickle.dumps(train)
    monkeypatch.setattr(functions, "_pickled", lambda *_, **__: stored)
    monkeypatch.setattr(runner, "PROGRAM", runner.PROGRAM.replace(", globals()", ""))
    assert results(rig, planned(rig, train, lr=[0.1])) == [{"val_loss": 0.2}]
