"""The defaults that are read from a script, its config file, a function or a trainer."""

import json
from dataclasses import replace

import pytest

from depthsweep.service.config.settings import Settings
from depthsweep.service.runtime.claiming import claim
from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.analysis.gain import over_defaults
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.spec.model import spec_of

PARAMETERS = {"lr": {"min": 0.0001, "max": 1.0}, "batch_size": [16, 32], "fast": [True, False]}
ALL = {"lr": 0.01, "batch_size": 32, "fast": False}
ARGPARSE = """
RATE = 0.01
parser.add_argument("-l", "--lr", type=float, default=RATE)
parser.add_argument("--batch-size", type=int, default="32")
parser.add_argument("--fast", action="store_true")
"""
YAML = "lr: 1e-2\nbatch_size: 32\nfast: false\n"
HYDRA = "@hydra.main(config_path='conf', config_name='all')\ndef main(cfg): ..."
OWN_PARSER = "parser = argparse.ArgumentParser()\n"
LIBRARY = "HfArgumentParser(TrainingArguments).parse_args()\n"
FIELDS = "lr: float = field(default=0.01)\n  batch_size: int = 32\n  fast: bool = False"


@pytest.fixture
def planned(tmp_path):
    def plan(source, files=None, **keys):
        for name, text in ({"train.py": source} | (files or {})).items():
            (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        spec = {"program": "train.py", "metric": "loss", "parameters": PARAMETERS, "run_cap": 9}
        raw, settings = json.dumps(spec | keys).encode(), Settings(home=tmp_path / "home")
        return submission.plan(settings, raw, own_folders=[tmp_path / "project"])

    return plan


@pytest.mark.parametrize(
    ("source", "files"),
    [
        (ARGPARSE, {}),
        ("from lib import options", {"lib/options.py": "from . import a", "lib/a.py": ARGPARSE}),
        (
            "@click.command()\n@click.option('--lr', default=0.01)\n"
            "@click.option('--batch-size', default=32)\n"
            "@click.option('--fast/--slow', default=False)\ndef main(lr, batch_size, fast): ...",
            {},
        ),
        (
            "flags.DEFINE_float('lr', 0.01, '')\nflags.DEFINE_integer('batch_size', 32, '')\n"
            "flags.DEFINE_bool('fast', default=False, help='')",
            {},
        ),
        ("def main(data, lr=0.01, batch_size=32, *, fast=False): ...\nfire.Fire(main)", {}),
        ("@app.command()\ndef go(lr=typer.Option(0.01), batch_size=32, fast=False): ...", {}),
        (f"class Args:\n  {FIELDS}\ntyro.cli(Args)", {}),
        ("own = dict(lr=0.01, batch_size=32, fast=False)\nwandb.init(config=own)", {}),
        (HYDRA, {"conf/all.yaml": f"defaults: [{{net: small}}, _self_]\n{YAML}"}),
    ],
)
def test_a_scripts_own_defaults_are_tried_first(planned, source, files):
    plan = planned(source, files)
    assert repr(plan.samples[0]) == repr(plan.spec.found_defaults) == repr(ALL)


@pytest.mark.parametrize(
    ("source", "keys", "known"),
    [
        (ARGPARSE + "RATE = 0.1", {}, {"batch_size", "fast"}),
        (ARGPARSE.replace("=RATE", "=RATE * 2"), {}, {"batch_size", "fast"}),
        (ARGPARSE.replace("=RATE", "=1e999"), {}, {"batch_size", "fast"}),
        (ARGPARSE.replace("=RATE", "=5"), {}, {"batch_size", "fast"}),
        (ARGPARSE + "other.add_argument('--lr', default=0.5)", {}, {"batch_size", "fast"}),
        (ARGPARSE + "parser.set_defaults(fast=True)", {}, {"lr", "batch_size"}),
        (ARGPARSE + "parser.set_defaults(**loaded)", {}, set()),
        (ARGPARSE + "parser.parse_args(namespace=loaded)", {}, set()),
        (ARGPARSE + "parser.add_argument('--config', default='base.yaml')", {}, set()),
        (ARGPARSE + "import net", {"files": {"net.py": "def add(p): p.set_defaults(lr=0.5)"}},
            {"batch_size", "fast"}),
        (ARGPARSE + "import net", {"files": {"net.py": "def add(p): p.set_defaults(**own)"}},
            set()),
        (ARGPARSE + "import net", {"files": {"net.py": "p.add_argument('--lr', default=0.5)"}},
            set(ALL)),
        (LIBRARY + "import tool", {"files": {"tool.py": ARGPARSE}}, set()),
        ("import tool, cli", {"files": {"tool.py": ARGPARSE, "cli.py": LIBRARY}}, set()),
        (OWN_PARSER + "import tool", {"files": {"tool.py": OWN_PARSER + ARGPARSE}}, set()),
        (OWN_PARSER + "import net", {"files": {"net.py": ARGPARSE}}, set(ALL)),
        ("import cli", {"files": {"cli.py": OWN_PARSER + ARGPARSE}}, set(ALL)),
        (ARGPARSE + "parser.add_argument('--from', default='base.json')", {}, set()),
        (ARGPARSE + "parser.add_argument('--from', default=Path('base.json'))", {}, set()),
        (ARGPARSE + "load(f'presets/{name}.yaml')", {}, set()),
        (ARGPARSE + "load('config.json')", {}, set()),
        (ARGPARSE + "load('base.json')", {"files": {"base.json": "{}"}}, set()),
        (ARGPARSE + "save('state.json', 'See sweep.yaml')", {}, set(ALL)),
        (HYDRA.replace("'all'", "'all.yaml'"), {"files": {"conf/all.yaml": YAML}}, set(ALL)),
        (ARGPARSE, {"command": ["python", "-u", "train.py", "-l", "0.5"]}, {"batch_size", "fast"}),
        (ARGPARSE, {"command": ["python", "${program}", "-l0.5", "${args}"]}, set()),
        (ARGPARSE, {"command": ["python", "train.py", "--batch", "8", "--no-fast"]}, {"lr"}),
        (ARGPARSE + "(", {}, set()),
        (ARGPARSE, {"command": ["python", "train.py", "--lr=0.5"]}, {"batch_size", "fast"}),
        (ARGPARSE, {"command": ["python", "train.py", "--preset=big.yaml"]}, set()),
        (ARGPARSE, {"find_defaults": False}, set()),
        (ARGPARSE, {"versus": "fast"}, set()),
        ("", {"found_defaults": ALL}, set()),
        ("def helper(lr=0.01): ...", {}, set()),
        ("import tool", {"files": {"tool.py": "if __name__ == '__main__':\n"
            "  parser.add_argument('--lr', default=0.5)"}}, set()),
        (HYDRA, {"files": {"conf/all.yaml": f"defaults: [_self_, {{net: a}}]\n{YAML}"}}, set()),
        (ARGPARSE, {"files": {"p.yaml": YAML}, "config": "p.yaml"}, set(ALL)),
    ],
)  # fmt: skip
def test_a_default_in_doubt_is_not_used(planned, source, keys, known):
    assert planned(source, **keys).spec.parameter_defaults() == {name: ALL[name] for name in known}


def test_a_written_default_wins_and_validate_says_what_is_known(planned):
    parameters = PARAMETERS | {"batch_size": {"values": [16, 32], "default": 16}, "new": [1, 2]}
    said = submission.plan_view(planned(ARGPARSE, parameters=parameters)).picked
    assert said.endswith(
        "Defaults: lr=0.01, batch_size=16, fast=false; read from the script for lr and fast. "
        "For the gain over the defaults, give new a `default`."
    )


def test_the_gain_names_the_values_that_were_read(rig, planned):
    sweep = submission.submit(rig.db, plan := planned(ARGPARSE))
    first = Trial(number=0, state=TrialState.DIVERGED, params=plan.samples[0])
    other = Trial(number=1, state=TrialState.COMPLETE, params=plan.samples[1])
    (said,) = over_defaults(replace(sweep, best=other), [first, other], list, is_picked=False)
    assert "the defaults (trial 0: lr=0.01, batch_size=32, fast=false)" in said


def test_a_function_and_a_trainer_have_defaults_too(tmp_path, monkeypatch):
    def train(params):
        return params.get("lr", 0.01) + params["batch_size"]

    monkeypatch.chdir(tmp_path)
    settings, keys = Settings(home=tmp_path), {"parameters": PARAMETERS, "run_cap": 9}
    raw = json.dumps(functions.spec_for(train, keys | {"metric": "loss"})).encode()
    assert submission.plan(settings, raw, function=train).spec.found_defaults == {"lr": 0.01}
    raw = b"dataset: digits\nrun_cap: 9\nparameters: {lr: {min: 0.001, max: 1.0}}"
    plan = submission.plan(settings, raw)
    assert plan.samples[0] == plan.spec.make_trainer().resolve({}, plan.data)


def test_they_are_stored_and_outlast_a_change(rig, planned):
    sweep = submission.submit(rig.db, plan := planned(ARGPARSE))
    rig.change(sweep.id, run_cap=12, parameters={"lr": {"min": 0.1}})
    assert spec_of(rig.sweep(sweep.id)).found_defaults == ALL
    assert spec_of(rig.sweep(sweep.id)).parameter_defaults() == {"batch_size": 32, "fast": False}
    plan.given_spec.found_defaults = {}
    assert submission.digest(plan) == submission.digest(planned(ARGPARSE))


@pytest.mark.parametrize("is_released", [True, False])
def test_run_continues_a_released_grid_that_had_a_cap_and_no_method(rig, planned, is_released):
    keys = {"parameters": {"x": [1, 2, 3]}, "run_cap": 2}
    grid = planned("", method="grid", **keys)
    grid.spec.found_defaults = None if is_released else {}
    control.pause(rig.db, submission.submit(rig.db, grid).id)
    with claim(rig.settings, rig.db, planned("", **keys), fresh=False) as claimed:
        assert claimed.continued == is_released
