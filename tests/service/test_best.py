"""`best` gives a command that reproduces the winner, and `outputs` what the runs wrote."""

import json
import zipfile
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.client.unpacking import unpack
from depthsweep.service.home import winner as winners
from depthsweep.service.runtime.claiming import claim
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.storage.files import Storage
from tests.support.projects import project, write
from tests.support.script_rig import plan
from tests.support.stack import toy_spec
from tests.support.winners import assert_reproduced, best, cli, in_a_shell

EXACT = 0.0123456789012345
SEEDED = """
    import argparse, os, random
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float), parser.add_argument("--note")
    options = parser.parse_args()
    random.seed(int(os.environ["DEPTHSWEEP_SEED"]))
    assert os.listdir(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"]) == []
    open(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"] + "/last", "w")
    noise = random.random() + len(options.note or "")
    print(f"loss={float(os.environ['SCALE']) * options.x + noise}")
"""
WRITING = """
    import os, sys
    x, seed = sys.argv[1][4:], os.environ["DEPTHSWEEP_SEED"]
    os.makedirs("model", exist_ok=True)
    for name in ("model/best.pt", "a <b>\\n.json", os.environ["DEPTHSWEEP_MODEL_DIR"] + "/w.txt"):
        open(name, "w").write(f"{x} {seed}")
    print(f"loss={int(x) + int(seed) % 7 / 10}")
"""


@pytest.fixture
def swept(rig, tmp_path, monkeypatch):
    """As `run` would sweep it. The variable SCALE is gone afterwards."""

    def sweep(script, files={}, **keys):  # noqa: B006
        spec = project(tmp_path / "project", script, files, **keys)
        with monkeypatch.context() as shell:
            shell.setenv("SCALE", "100")
            planned = plan(rig, spec.read_bytes(), spec.parent)
            with claim(rig.settings, rig.db, planned, fresh=True) as (sweep_id, *_):
                storage = Storage(rig.settings.storage_url, sweep_id)
                storage.read_folder(CODE_ARCHIVE, place := tmp_path / sweep_id)
                shell.chdir(place)
                rig.run(sweep_id)
        return sweep_id

    return sweep


def test_a_plain_command_gives_the_script_all_that_it_read(rig, swept, tmp_path):
    note = "it's $HOME `x`"
    sweep_id = swept(SEEDED, parameters={"x": [0.5, EXACT], "note": note}, seeds=3)
    for _ in range(2):
        winner = assert_reproduced(rig, sweep_id, tmp_path / "project")
    assert winner["params"] == {"x": EXACT, "note": note}
    assert "replay" not in winner["command"] and "THREADS" not in winner["command"]
    over_http = winners.best(rig.settings, rig.db, sweep_id, "python", "http://service").command
    assert over_http.startswith("depthsweep replay") and "SCALE" not in over_http
    runs = rig.replicates(sweep_id, 1)
    assert (winner["value"], winner["seed"]) == min((r.metrics["loss"], r.seed) for r in runs)
    told = cli(rig, "best", sweep_id).stdout
    assert f"x: {EXACT}\n" in told and told.endswith(f"project:\n{winner['command']}\n")


def test_a_plain_command_fills_in_the_specs_macros_and_variables(rig, swept, tmp_path):
    script = """
        import json, os, sys
        out, scale, offset = sys.argv[1:]
        os.mkdir(out)
        x = json.loads(os.environ["DEPTHSWEEP_PARAMS"])["x"]
        print(f"loss={x * float(scale) + float(offset) + float(os.environ['OFFSET'])}")
    """
    words = ["${model_dir}/a b", "${envvar:SCALE}", "${envvar:OFFSET}"]
    keys = {"environment": {"variables": {"OFFSET": "3"}}, "parameters": {"x": [1, 2]}}
    sweep_id = swept(script, command=["${interpreter}", "${program}", *words], **keys)
    winner = assert_reproduced(rig, sweep_id, tmp_path / "project")
    assert winner["value"] == 106 and "replay" not in winner["command"]


def test_a_script_that_needs_depthsweep_is_replayed_as_it_was_submitted(rig, swept, tmp_path):
    script = """
        import os, wandb
        run = wandb.init()
        print("training")
        for factor in (3, 1, 2):
            wandb.log({"loss": factor * run.config.x * float(os.environ["SCALE"])})
    """
    metric = {"name": "loss", "summary": "best"}
    sweep_id = swept(script, parameters={"x": [0.5, EXACT]}, metric=metric)
    write(tmp_path / "project", {"train.py": "raise SystemExit"})
    output = in_a_shell(best(rig, sweep_id)["command"], tmp_path / "project")
    assert "\ntraining\n" in output and output.endswith(f"\nloss={EXACT * 100}\n")
    other = cli(rig, "replay", sweep_id, "--trial", 0)
    assert other.stdout.endswith("loss=50.0\n") and "recorded the same" in other.stderr
    assert "no replicate 1" in cli(rig, "replay", sweep_id, "--trial", 0, "--replicate", 1).stderr


def test_a_first_run_that_had_the_scripts_own_seed_is_repeated_with_it(rig, swept, tmp_path):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=int), parser.add_argument("--seed", type=int, default=1)
        options = parser.parse_args()
        print(f"loss={options.x * options.seed}")
    """
    sweep_id = swept(script, parameters={"x": [1, 2]})
    rig.change(sweep_id, seeds=2)
    with chdir(tmp_path / sweep_id):
        rig.run(sweep_id)
    winner = assert_reproduced(rig, sweep_id, tmp_path / "project")
    assert (winner["replicate"], winner["value"]) == (0, 1)


def test_a_trainers_winner_is_replayed(rig):
    assert_reproduced(rig, rig.run(rig.submit(toy_spec(x=[0, 0.3], top={"seeds": 2}))).id)


@pytest.mark.parametrize(
    ("script", "why"), [("print('loss=1')", "There is no winner"), ("1 / 0", "No trial completed")]
)
def test_best_refuses_when_the_finding_names_no_winner(rig, swept, script, why):
    done = cli(rig, "best", swept(script, parameters={"x": [1, 2]}))
    assert (done.exit_code, done.stdout) == (2, "") and why in done.stderr


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_the_winners_files_are_copied_and_nothing_is_overwritten(rig, swept, tmp_path, monkeypatch):
    sweep_id = swept(WRITING, parameters={"x": [2, 1]}, seeds=2, keep_models=1)
    for _ in range(2):
        seed = best(rig, sweep_id, "--output", tmp_path / "won")["seed"]
    names = ["model/best.pt", "a <b>\n.json", "kept-model/w.txt"]
    assert texts(tmp_path / "won") == dict.fromkeys(names, f"1 {seed}")
    for place, mine in enumerate([{"kept-model/w.txt": "mine"}, {"model": "mine"}]):
        done = cli(rig, "best", sweep_id, "-o", folder := write(tmp_path / str(place), mine))
        assert done.exit_code == 2 and "exists and differs" in done.stderr
        assert texts(folder) == mine

    monkeypatch.setenv("DEPTHSWEEP_HOME", str(rig.settings.home))
    listed = CliRunner().invoke(app, ["outputs", sweep_id, "-o", str(tmp_path / "all")])
    assert listed.stdout.count('"a <b>\\n.json"') == 2 and "Trial 0" not in listed.stdout
    assert len({texts(tmp_path / "all")[f"trial-1/replicate-{k}/{names[0]}"] for k in (0, 1)}) == 2
    dropped = cli(rig, "outputs", sweep_id, "--trial", 0, "-o", tmp_path / "none")
    assert dropped.exit_code == 1 and "outside the best 1 (keep_models)" in dropped.stdout


def test_a_sweep_that_is_not_in_the_home_is_named(rig, tmp_path):
    assert (
        "there is no sweep 'abc'" in json.loads(cli(rig, "best", "abc", "--json").stdout)["detail"]
    )
    done = CliRunner().invoke(app, ["outputs", "abc", "--home", str(tmp_path / "typo")])
    assert "there are no sweeps in" in done.stderr and not (tmp_path / "typo").exists()


@pytest.mark.parametrize("name", ["../out", "/out"])
def test_an_archive_writes_only_within_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.replace("/out", str(tmp_path / "out")), "")
    with pytest.raises(Conflict, match="would lie outside"):
        unpack({tmp_path / "a.zip": tmp_path / "within"})
