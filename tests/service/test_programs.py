"""Which scripts are taken, what is copied of them, and how their trials go."""

import json
import shutil
import subprocess
import time
import zipfile
from io import BytesIO

import pytest

from depthsweep.service.submission import snapshot, submission
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.driver import runner
from depthsweep.sweeps.ledger import control, reading
from depthsweep.trainers.script import training
from tests.support.script_rig import log_of, plan, run, submitted
from tests.trainers.script.scripts import FAMILY, WALKER, assert_ended, pids_in, write_script

TRAIN = {"program": "train.py"}


@pytest.fixture
def project(tmp_path):
    return write_script(tmp_path / "project" / "train.py", WALKER).parent.resolve()


@pytest.fixture
def server(rig, project):
    rig.settings.programs_dir = project
    return rig


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def packed(planned):
    names = zipfile.ZipFile(BytesIO(planned.code.archive)).namelist()
    return {name.partition("/")[2] for name in names} - {""}


@pytest.mark.parametrize("spec", [TRAIN, {"command": ["true"]}])
def test_scripts_are_refused_until_the_operator_names_a_folder(rig, project, monkeypatch, spec):
    monkeypatch.chdir(project)
    with pytest.raises(BadInput, match="DEPTHSWEEP_PROGRAMS_DIR"):
        plan(rig, spec)


@pytest.mark.parametrize(
    "program", ["../outside.py", "{outside}", "link.py", "up/outside.py", "env/tool.py", "no.py"]
)
def test_only_the_folders_own_files_run(server, project, program):
    outside = write_script(project.parent / "outside.py", "")
    (project / "link.py").symlink_to(outside)
    (project / "up").symlink_to(project.parent)
    put(project, {"env/pyvenv.cfg": "", "env/tool.py": ""})
    with pytest.raises(BadInput, match="has no program"):
        plan(server, {"program": program.format(outside=outside)})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sh", "${program}"], "nothing but the program"),
        (["${env}"], "starts no program"),
        (["${env}", "A=1", "${interpreter}", "${program}"], "nothing but the program"),
        (["${interpreter}", "-c", "pass", "${program}"], "nothing but the program"),
        (["python", "${args}", "${program}"], "nothing but the program"),
        (["${interpreter}", "${program}/../other.py"], "nothing but the program"),
        (["${interpreter}", "${program}", "--a=${envvar:HOME}"], "refused over HTTP"),
        (["${program}"], "not executable"),
    ],
)
def test_a_command_over_http_starts_nothing_else(server, command, message):
    with pytest.raises(BadInput, match=message):
        plan(server, TRAIN | {"command": command})


def test_an_executable_runs_by_itself_and_gets_values_as_they_are(server, project):
    put(project, {"a=b.sh": '#!/bin/sh\necho "got $1"\necho val_error=$#\n'})
    (project / "a=b.sh").chmod(0o755)
    spec = {"program": "a=b.sh", "command": ["${env}", "${program}", "${args}"]}
    (trial,), log = run(server, plan(server, spec | {"parameters": {"x": "a b; $(echo c) *"}}))
    assert trial.metrics == {"val_error": [1]}
    assert "got --x=a b; $(echo c) *\n" in log


@pytest.mark.parametrize("own", [False, True])
def test_a_script_inherits_no_secret_of_the_service(server, project, monkeypatch, own):
    for name in ("DEPTHSWEEP_TOKEN", "RAY_AUTH_TOKEN", "MY_SETTING", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, f"value-of-{name}")
    write_script(project / "train.py", "print(*os.environ.values(), '\\nval_error=1')")
    _, log = run(server, plan(server, TRAIN, *[project] * own))
    assert [word for word in log.split() if "value-of" in word] == ["value-of-MY_SETTING"] * own


def test_keys_are_the_services_when_its_storage_needs_them(rig, project, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "key")
    spec = TRAIN | {"command": ["${program}", "${envvar:AWS_SECRET_ACCESS_KEY}"]}
    assert plan(rig, spec, project).trials == 1
    rig.settings = type(rig.settings)(home=rig.settings.home, storage="s3://bucket")
    with pytest.raises(BadInput, match="the service's own"):
        plan(rig, spec, project)


def test_a_variable_reaches_the_script_and_is_never_stored(rig, project, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-hunter2")
    write_script(project / "train.py", "sys.exit(f'{len(sys.argv[1])} in {sys.argv[1]}')")
    command = ["${interpreter}", "${program}", "${envvar:KEY}"]
    (trial,), _ = run(rig, plan(rig, TRAIN | {"command": command}, project))
    assert trial.reason == "the script exited with status 1: 15 in ${envvar:KEY}"
    stored = [path for path in rig.settings.home.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"program": "trian.py"}, "no file 'trian.py' in"),
        ({"command": ["python train.py"]}, "an item of its own"),
        (TRAIN | {"command": ["${program}", "${envvar:NO_SUCH}"]}, "NO_SUCH is not set"),
        (TRAIN | {"command": ["${program}", "${arsg}"]}, "no macro"),
    ],
)
def test_a_script_that_cannot_start_is_refused_at_once(rig, project, spec, message):
    with pytest.raises(BadInput, match=message):
        plan(rig, spec, project)


@pytest.mark.parametrize(
    "spec",
    [
        TRAIN,
        {"command": ["${interpreter}", "train.py"]},
        {"program": "train", "command": ["${interpreter}", "-m", "${program}"]},
    ],
)
def test_code_is_as_submitted_and_outputs_are_the_runs_own(rig, project, spec):
    body = """
        import helper
        beside = Path(__file__).with_name(".data").read_text()
        print(f"val_error={helper.VALUE} here={open('.data').read()} beside={beside}")
        Path("result.txt").write_text("done")
    """
    write_script(project / "train.py", body)
    put(project, {"helper.py": "VALUE = 1", ".data": "7", "random_notes.txt": ""})
    planned = plan(rig, spec, project)
    put(project, {"helper.py": "VALUE = 2", "train.py": "broken("})
    (trial,), _ = run(rig, planned)
    assert trial.metrics == {"val_error": [1], "here": [7], "beside": [7]}
    assert not (project / "result.txt").exists()


def test_only_changed_code_makes_another_sweep(rig, project):
    before = submission.digest(plan(rig, TRAIN, project))
    put(project, {"results.json": "{}", "runs/hparams.yaml": ""})
    assert submission.digest(plan(rig, TRAIN, project)) == before
    put(project, {"lib/layers.py": ""})
    assert submission.digest(plan(rig, TRAIN, project)) != before


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((f"a.{end}", True) for end in ("yml", "toml", "ini", "cfg", "gin")),
        ("conf/config.yaml", True),
        ("conf/logs/quiet.yaml", True),
        ("outputs/day/time/config.yaml", False),
        ("lightning_logs/version_0/config.yaml", False),
        ("mine/version_0/hparams.yaml", False),
        ("job/config.yaml", False),
        ("wandb/run/files/config.yaml", False),
        ("mlruns/0/meta.yaml", False),
    ],
)
def test_configuration_makes_another_sweep_and_output_does_not(rig, project, name, counts):
    put(project, {name: "a: 1", "job/.hydra/config.yaml": ""})
    before = submission.digest(plan(rig, TRAIN, project))
    put(project, {name: "a: 2"})
    assert (submission.digest(plan(rig, TRAIN, project)) != before) == counts


def test_neither_another_spec_nor_output_that_fills_the_copy_is_a_change(rig, project, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    put(project, {"config.yaml": ""})
    before = submission.digest(plan(rig, TRAIN, project))
    put(project, {"other.yaml": "program: train.py\nparameters: {}", "result.txt": ""})
    planned = plan(rig, TRAIN, project)
    assert (submission.digest(planned), packed(planned)) == (before, {"train.py", "config.yaml"})


@pytest.mark.parametrize("original", ["edited", "gone"])
def test_a_script_beside_its_spec_imports_from_the_project_above(rig, project, original):
    body = """
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        from lib import VALUE
        print(f"val_error={VALUE} here={open('data.txt').read()}")
    """
    write_script(project / "scripts/fit.py", body)
    put(project, {"lib/__init__.py": "VALUE = 1", "scripts/data.txt": "7"})
    planned = plan(rig, {"program": "fit.py"}, project, project / "scripts")
    put(project, {"lib/__init__.py": "VALUE = 2"})
    if original == "gone":
        shutil.rmtree(project)
    (trial,), _ = run(rig, planned)
    assert trial.metrics == {"val_error": [1], "here": [7]}


@pytest.mark.parametrize("why", ["home", "above home", "large"])
def test_a_current_folder_that_is_no_project_is_not_copied(rig, project, monkeypatch, why):
    write_script(project / "scripts/fit.py", "")
    if why == "large":
        monkeypatch.setattr(snapshot, "MAX_FILES", 1)
    else:
        monkeypatch.setenv("HOME", str(project if why == "home" else project / "me"))
    assert packed(plan(rig, {"program": "fit.py"}, project, project / "scripts")) == {"fit.py"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_what_the_copy_leaves_out(rig, project, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_DATA_FILE_BYTES", 100)
    subprocess.run(["git", "init", "--quiet", project], check=True)
    rig.settings.home = project / "home"
    junk = ["env/pyvenv.cfg", "home/ledger.db", "data/a.py", "keys.txt", ".env", "__pycache__/a"]
    put(project, dict.fromkeys([*junk, "conf/a.yaml"], ""))
    put(project, {".gitignore": "data/\nkeys.*", "big.npy": "x" * 101})
    planned = plan(rig, TRAIN, project)
    assert packed(planned) == {"train.py", "conf/a.yaml"}
    assert "no room for big.npy, which" in planned.warnings[-1]

    monkeypatch.setattr(snapshot, "MAX_FILES", 1)
    assert packed(plan(rig, TRAIN, project)) == {"train.py"}
    put(project, {"more.py": ""})
    with pytest.raises(BadInput, match="a folder of its own"):
        plan(rig, TRAIN, project)


def test_a_script_outside_the_working_folder_brings_its_own(rig, project, tmp_path):
    put(tmp_path, {"here/notes.txt": ""})
    assert packed(plan(rig, {"program": "../project/train.py"}, tmp_path / "here")) == {"train.py"}
    assert packed(plan(rig, TRAIN, tmp_path / "here", project)) == {"train.py"}


def test_a_repeated_request_stores_the_code_once(server):
    ids = {submission.submit(server.db, plan(server, TRAIN), "key").id for _ in range(2)}
    assert {path.name for path in (server.settings.home / "sweeps").iterdir()} == ids
    assert len(ids) == 1


def results(rig, sweep_id):
    epochs = [(epoch.epoch, epoch.metrics) for epoch in reading.epochs(rig.db, sweep_id)]
    return epochs, [(trial.state, trial.metrics) for trial in rig.trials(sweep_id)]


@pytest.fixture
def epoch_by_epoch(monkeypatch):
    """Or these quick scripts would be over in a step or two."""
    monkeypatch.setattr(training, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(runner, "_MOST_EPOCHS", 0)


@pytest.mark.parametrize("saves", [True, False])
@pytest.mark.parametrize("how", ["crash", "pause"])
def test_a_break_changes_no_point(server, epoch_by_epoch, saves, how):
    parameters = {"epochs": 5, "sleep": 0.03, "saves": saves}
    planned = plan(server, TRAIN | {"parameters": parameters, "seeds": 2})
    with submitted(server, planned) as whole:
        server.run(whole)
    with submitted(server, planned) as broken:
        driver = server.driver(broken).rounds(3)
        if how == "pause":
            control.pause(server.db, broken, now=True)
            driver.finish()
            control.resume(server.db, broken)
        else:
            driver.die()
        server.run(broken)
    epochs, ((state, metrics),) = results(server, broken)
    assert (epochs, [(state, metrics)]) == results(server, whole)
    assert (len(epochs), state, len(set(metrics["test_error"]))) == (5, "complete", 2)
    assert ("going on from the checkpoint" in log_of(server, broken)) == saves


@pytest.mark.parametrize(("saves", "state"), [(True, "pending"), (False, "complete")])
def test_only_a_script_with_a_checkpoint_is_displaced(server, epoch_by_epoch, saves, state):
    parameters = {"epochs": 4, "sleep": 0.03, "saves": saves}
    with submitted(server, plan(server, TRAIN | {"parameters": parameters})) as sweep_id:
        driver = server.driver(sweep_id).rounds(2)
        control.grant(server.db, sweep_id, 0)
        driver.rounds(4).die()
    assert server.trials(sweep_id)[0].state == state


def test_epochs_that_were_saved_together_and_never_recorded_are_not_lost(server):
    planned = plan(server, TRAIN | {"parameters": {"epochs": 150, "sleep": 0.01}})
    with submitted(server, planned) as whole:
        server.run(whole)
    with submitted(server, planned) as broken:
        driver = server.driver(broken).rounds(1)
        assert driver.runners[0, 0].step().earlier
        driver.die()
        server.run(broken)
    assert results(server, broken) == results(server, whole)


def test_a_scripts_time_includes_that_between_its_reports(server):
    parameters = {"epochs": 3, "sleep": 0.5}
    with submitted(server, plan(server, TRAIN | {"parameters": parameters})) as sweep_id:
        driver = server.driver(sweep_id).rounds(1)
        time.sleep(1)
        driver.finish()
    assert server.trials(sweep_id)[0].seconds >= 1.5


def test_a_script_that_outlives_its_timeout_is_ended(server, project):
    write_script(project / "train.py", FAMILY.replace("signal.SIG_IGN", "signal.SIG_DFL"))
    (trial,), log = run(server, plan(server, TRAIN | {"trial_timeout": "2s"}))
    assert (trial.state, trial.reason) == ("failed", "the trial outlived its trial_timeout of 2 s")
    assert_ended(pids_in(log))


def test_the_parameters_come_as_a_file_too(server, project):
    write_script(project / "train.py", "print(open(sys.argv[1]).read(), '\\nval_error=1')")
    spec = TRAIN | {"command": ["python3", "-u", "train.py", "${args_json_file}"]}
    (trial,), log = run(server, plan(server, spec | {"parameters": {"a": {"value": ["b"]}}}))
    assert trial.state == "complete"
    assert json.dumps({"a": ["b"]}) in log
