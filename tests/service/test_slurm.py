"""What is decided about a sweep on Slurm, with a stand-in. `tests/slurm` has a real one."""

import json
import math
import os
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from typer.testing import CliRunner

from depthsweep.service.cli import predict, replaying
from depthsweep.service.cli.main import app
from depthsweep.service.client import ApiError
from depthsweep.service.home import ledger, turns
from depthsweep.service.home.loans import Loan
from depthsweep.service.places.home_client import HomeClient
from depthsweep.service.places.slurm_home import SlurmHomeClient, answer
from depthsweep.service.runtime import slurm_job
from depthsweep.service.runtime.embedded import Embedded
from depthsweep.service.slurm import allocation, commands, mailbox, requeuing, sharing
from depthsweep.service.slurm.allocation import Run
from depthsweep.service.slurm.commands import Job, JobStatus
from depthsweep.service.slurm.requeuing import Next
from depthsweep.service.submission import submission
from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.ledger import leases, lending, outbox, reading, schema
from depthsweep.trainers.model import files
from tests.support.rig import Driver, Rig, outcome, undisturbed
from tests.support.stack import eventually, toy_spec

SPEC = toy_spec(x=[0.1, 0.2, 0.4], epochs=6, top={"seeds": 2})


class StandIn:
    def __init__(self):
        self.jobs, self.submitted, self.refusal, self.is_down = {}, [], None, False
        self.cluster = "near"

    def call(self, command, folder=None):
        answer = partial(subprocess.CompletedProcess, command)
        if command == ["scontrol", "show", "config"]:
            return answer(0, f"CliFilterPlugins = (null)\nClusterName      = {self.cluster}\n", "")
        if command[0] == "sbatch":
            if self.refusal:
                return answer(1, "", f"sbatch: error: {self.refusal}\n")
            self.submitted.append(command)
            self.jobs[job := str(len(self.submitted))] = "PENDING 0 1:00:00 N/A Priority"
            return answer(0, f"{job}\n", "")
        if self.is_down:
            return answer(1, "", "slurm_load_jobs error: Unable to contact slurm controller")
        if command[0] == "scancel" and self.jobs.get(command[-1], "").startswith("PENDING"):
            self.jobs[command[-1]] = "CANCELLED 0 1:00:00 N/A None"
        job = next((part[7:] for part in command if part.startswith("--jobs=")), None)
        return answer(0, self.jobs.get(job, ""), "")


@pytest.fixture
def slurm(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(commands, "_call", stand_in.call)
    monkeypatch.setattr(commands, "_recent", {})
    monkeypatch.setattr(commands, "this_cluster", commands.this_cluster.__wrapped__)
    monkeypatch.setattr(commands.shutil, "which", lambda name, **_: name)
    monkeypatch.setattr(turns, "_STATUS_AGE", 0)
    monkeypatch.setattr(turns, "LAST_WRITES_SECONDS", 0)
    monkeypatch.setattr("depthsweep.service.home.loans._STATUS_AGE", 0)
    monkeypatch.setattr(ledger, "_TURN_SECONDS", 0)
    return stand_in


@pytest.fixture
def cli(rig, slurm, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEPTHSWEEP_HOME", str(rig.settings.home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(Embedded, "__enter__", lambda _: pytest.fail("it would train here"))
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def shown(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def submit(cli, spec=SPEC, options="--time=60"):
    Path("sweep.json").write_text(json.dumps(spec))
    return shown(cli("run", "sweep.json", "--slurm", options, "--json"))["id"]


@contextmanager
def job(rig, slurm, sweep_id, restarts=0):
    """As the job's process, with the rig in the place of Ray."""
    loan = Loan(rig.settings, sweep_id)
    run = Run(loan.job(), restarts)
    slurm.jobs[run.job.id] = f"RUNNING {restarts} 10:00 N/A None"
    with (
        loan.turn(0, run),
        loan.ledger() as db,
        HomeClient(loan.settings, db) as client,
        mailbox.serving(loan.mailbox, partial(answer, client)),
    ):
        own = SimpleNamespace(db=db, settings=rig.settings)
        yield SimpleNamespace(
            db=db,
            driver=lambda: Driver(own, sweep_id, 2, 0.0, 0),
            decide=partial(slurm_job._decide, loan, db, run, slurm_job._TIME_LIMIT),
        )


def test_a_sweep_over_two_runs_is_read_all_along_and_comes_home_whole(rig, slurm, cli, tmp_path):
    sweep_id = submit(cli, options="--time=60 --comment 'two words'")
    assert "two words" in slurm.submitted[0] and not rig.settings.home.stat().st_mode & 0o007
    assert shown(cli("show", "--json"))["reason"] == "waiting for Slurm job 1: Priority"
    with job(rig, slurm, sweep_id) as first:
        driver = first.driver().rounds(9)
        assert shown(cli("ls", "--state", "running", "--json"))["items"][0]["id"] == sweep_id
        assert shown(cli("best", "--json"))["params"]["x"] == 0.1
        assert "localhost" not in shown(cli("best", "--json"))["command"]
        assert cli("report").exit_code == 0 and Path(f"report-{sweep_id}.html").stat().st_size
        assert rig.trials(sweep_id) == []
        driver.die()
        assert first.decide(True)
    slurm.jobs["1"] = "PENDING 1 1:00:00 N/A BeginTime"
    waiting = shown(cli("show", "--json"))
    assert (waiting["state"], waiting["counts"]["complete"]) == ("queued", 1)
    with job(rig, slurm, sweep_id, restarts=1) as second:
        second.driver().finish()
        assert "is finished: 3 complete" in cli("watch").stdout
        assert not second.decide(True)
    assert shown(cli("show", "--json"))["state"] == "finished"
    assert outcome(rig, sweep_id) == undisturbed(Rig(tmp_path / "other"), SPEC)
    assert [sweep.id for sweep in outbox.unmirrored_sweeps(rig.db)] == [sweep_id]
    assert not lending.lent_sweeps(rig.db) and len(slurm.submitted) == 1


def test_nothing_else_runs_changes_mirrors_or_backs_up_a_lent_sweep(rig, slurm, cli):
    sweep_id = submit(cli)
    assert leases.held(rig.db)[leases.starter(sweep_id)] and not outbox.unmirrored_sweeps(rig.db)
    with HomeClient(rig.settings) as service, pytest.raises(ApiError, match="is with Slurm"):
        service.cancel(sweep_id)
    assert "is with Slurm" in cli("backup", "backup.zip").stderr
    assert "is with Slurm" in cli("delete", sweep_id).stderr
    assert submit(cli) == sweep_id and len(slurm.submitted) == 1
    assert shown(cli("cancel", "--json"))["state"] == "cancelled"
    assert cli("backup", "backup.zip").exit_code == 0 and cli("delete", sweep_id).exit_code == 0
    assert not Loan(rig.settings, sweep_id).folder.exists()


def test_a_pause_gives_up_the_job_and_more_work_goes_to_slurm_again(rig, slurm, cli):
    sweep_id = submit(cli, options="--partition=long")
    assert shown(cli("pause", "--json"))["state"] == "paused"
    assert slurm.jobs["1"].startswith("CANCELLED") and rig.sweep(sweep_id).state == "paused"
    assert "waiting for Slurm job 2" in cli("resume").stdout
    with job(rig, slurm, sweep_id) as running:
        running.driver().finish()
    assert "waiting for Slurm job 3" in cli("extend", "--seeds", 3).stdout
    assert all("--partition=long" in command for command in slurm.submitted)
    with job(rig, slurm, sweep_id) as running:
        driver = running.driver().rounds(2)
        assert shown(cli("pause", "--json"))["state"] == "pausing"
        driver.finish()
    assert shown(cli("show", "--json"))["state"] == "paused" and len(slurm.submitted) == 3


def test_a_plain_run_takes_the_sweep_off_slurm(rig, slurm, cli, monkeypatch):
    sweep_id = submit(cli)
    cli("pause")
    plan = submission.plan(rig.settings, json.dumps(SPEC).encode())
    here = Embedded(rig.settings)
    monkeypatch.setattr(here.supervisor, "fixed_nodes", lambda: None)
    monkeypatch.setattr(here.supervisor, "_every", lambda *_: None)
    with closing(here.db):
        assert here.start_sweep(plan, fresh=False).sweep_id == sweep_id
        here.let_go()
    assert not Loan(rig.settings, sweep_id).record()


def test_a_job_that_is_gone_leaves_its_sweep_paused_but_a_silent_slurm_does_not(rig, slurm, cli):
    sweep_id = submit(cli)
    with job(rig, slurm, sweep_id) as killed:
        killed.driver().rounds(3)
    slurm.is_down = True
    assert "cannot ask Slurm about job 1" in shown(cli("show", "--json"))["reason"]
    assert lending.lent_sweeps(rig.db) == [sweep_id]
    slurm.is_down, slurm.jobs["1"] = False, "NODE_FAIL 0 10:00 N/A None"
    sweep = shown(cli("show", "--json"))
    assert sweep["state"] == "paused" and "job 1 ended as NODE_FAIL" in sweep["reason"]
    assert [trial.epochs_done for trial in rig.trials(sweep_id)] == [3]


def test_a_refused_submission_loses_nothing(rig, slurm, cli):
    Path("sweep.json").write_text(json.dumps(SPEC))
    for options, cause in [("--array=1-4", "one job runs all"), ("'open", "no closing quot")]:
        assert cause in cli("run", "sweep.json", "--slurm", options).stderr
    assert not reading.sweeps(rig.db)[0]
    slurm.refusal = "invalid partition specified: none"
    refused = cli("run", "sweep.json", "--slurm", "-p none")
    assert refused.exit_code == 2 and f"refused the job: {slurm.refusal}" in refused.stderr
    assert "runs on Slurm, and is paused" in cli("resume").stderr
    [paused] = reading.sweeps(rig.db)[0]
    slurm.refusal = None
    assert paused.state == "paused" and submit(cli) == paused.id


def test_a_lent_search_still_has_the_sweep_that_it_starts_from(rig, slurm, cli):
    source = rig.run(rig.submit(SPEC)).id
    top = {"method": "bayes", "run_cap": 2, "warm_start": source}
    sweep_id = submit(cli, toy_spec(x={"min": 0.0, "max": 1.0}, top=top))
    with job(rig, slurm, sweep_id) as running:
        assert reading.trials(running.db, source) == rig.trials(source)
        assert not outbox.sweeps_to_clean_up(running.db, math.inf)


def test_two_runs_in_a_row_without_progress_pause_the_sweep(rig, slurm, cli):
    sweep_id = submit(cli)
    for restarts, (has_progressed, requeues) in enumerate(
        [(False, True), (True, True), (False, True), (False, False)]
    ):
        with job(rig, slurm, sweep_id, restarts) as running:
            assert running.decide(has_progressed) is requeues
    sweep = shown(cli("show", "--json"))
    assert sweep["state"] == "paused" and "a longer --time" in sweep["reason"]


def test_only_saved_work_is_progress(rig):
    saving, not_saving = rig.submit(SPEC), rig.submit(SPEC)
    rig.driver(saving).rounds(3).die()
    rig.driver(not_saving, checkpoint_seconds=3600).rounds(3).die()
    assert lending.progress(rig.db, saving) == (0, 6)
    assert lending.progress(rig.db, not_saving) == (0, 0)
    assert lending.progress(rig.db, rig.run(saving).id) == (6, 0)


@pytest.mark.parametrize(
    ("line", "idle_runs", "step"),
    [
        ("RUNNING 3 0:20 N/A None", 1, Next.REQUEUE),
        ("RUNNING 3 0:20 N/A None", 2, Next.GIVE_UP),
        ("COMPLETING 3 INVALID N/A TimeLimit", 0, Next.REQUEUE),
        ("COMPLETING 3 1-02:00:00 N/A None", 0, Next.LEAVE_TO_SLURM),  # scancel
        ("RUNNING 3 UNLIMITED 2030-01-31T18:00:00 None", 1, Next.REQUEUE),
        ("COMPLETING 4 59:00 2030-01-31T18:00:00 BeginTime", 0, Next.LEAVE_TO_SLURM),
    ],
)
def test_what_follows_a_run(line, idle_runs, step):
    assert requeuing.after_run(commands.parse_status(line), 3, idle_runs) is step


def test_squeue_is_read_or_refused():
    line = "CLUSTER: far\nPENDING   0   1-02:03:04   N/A   ReqNodeNotAvail, Reserved   \n"
    expected = {"seconds_left": 93_784, "reason": "ReqNodeNotAvail, Reserved"}
    assert commands.parse_status(line) == JobStatus(state="PENDING", **expected)
    assert commands.parse_status("").is_over
    with pytest.raises(Unavailable):
        commands.parse_status("JOBID PARTITION NAME")


def test_slurm_is_asked_without_the_users_filters_or_an_outer_jobs_variables(monkeypatch):
    for name in ("SQUEUE_PARTITION", "SLURM_RESTART_COUNT", "SLURM_CONF", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "given")
    passed = [line for line in commands._call(["env"]).stdout.split() if line.endswith("=given")]
    assert sorted(passed) == ["SBATCH_ACCOUNT=given", "SLURM_CONF=given"]


def test_a_node_takes_only_its_share_and_trials_are_no_ranks(monkeypatch):
    given = {"SLURM_CPUS_ON_NODE": "3", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "7"}
    given |= {"SLURM_NTASKS": "6", "SLURM_GPUS_PER_TASK": "1", "SLURM_PROCID": "1"}
    assert allocation.own_share(given) == (3, 0)
    assert allocation.own_share(given | {"SLURM_STEP_GPUS": "0"}) == (3, None)
    command, variables = allocation.step(["node"], given)
    assert "--ntasks=2" in command and not {"SLURM_NTASKS", "SLURM_GPUS_PER_TASK"} & set(variables)
    monkeypatch.setattr(os, "environ", dict(given))
    assert allocation.hide_from_trials() == given and os.environ == {"SLURM_JOB_ID": "7"}


def claim_from_elsewhere(folder, job=None):
    """With the id of a live process, which means nothing here."""
    where = {"host": "other", "machine": "other//boot", "pid": os.getpid(), "started_at": 0}
    claim = turns.Claim(**where, job=job, cluster=None, restarts=0)
    (file := folder / "claims" / "other.json").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(asdict(claim)))
    os.utime(file, (0, 0))
    return file


def test_a_home_that_another_machine_has_open_stays_closed(rig, slurm, cli):
    submit(cli)
    file = claim_from_elsewhere(rig.settings.home / "slurm")
    for command in (["show"], ["backup", "backup.zip"], ["run", "sweep.json", "--slurm", ""]):
        refused = cli(*command, "--home", rig.settings.home)
        assert "is in use on other" in refused.stderr and str(file) in refused.stderr
    file.unlink()
    with closing(ledger.open_ledger(rig.settings)):
        assert cli("show").exit_code == 0
    assert not list(file.parent.iterdir())


@pytest.mark.parametrize(
    ("line", "is_void"),
    [
        ("RUNNING 0 1:00 N/A None", False),
        ("SUSPENDED 0 1:00 N/A None", False),
        ("COMPLETING 1 1:00 N/A None", False),
        ("PENDING 1 1:00 N/A BeginTime", True),
        ("RUNNING 1 1:00 N/A None", True),
        ("TIMEOUT 0 INVALID N/A TimeLimit", True),
        ("", True),
        (None, False),
    ],
)
def test_a_jobs_claim_stands_until_slurm_says_that_its_run_is_over(slurm, tmp_path, line, is_void):
    slurm.jobs["7"], slurm.is_down = line, line is None
    file = claim_from_elsewhere(tmp_path, job=Job("7").id)
    try:
        with turns.turn(tmp_path, "it", patience=0):
            assert is_void and not file.exists()
    except turns.Busy:
        assert not is_void and list(file.parent.iterdir()) == [file]


def test_a_killed_command_leaves_no_claim(tmp_path):
    code = f"""import os, pathlib
from depthsweep.service.home import turns
turns.LAST_WRITES_SECONDS = 0
with turns.turn(pathlib.Path({str(tmp_path)!r}), "it", patience=0) as file:
    print(file.exists(), flush=True)
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"True\n"
    eventually(lambda: not list((tmp_path / "claims").iterdir()), "the claim to go")


def test_a_request_that_no_job_takes_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox, "_PICK_UP_SECONDS", 0)
    request = httpx.Request("POST", "http://localhost/sweeps/a/cancel")
    assert mailbox.ask(tmp_path, request, lambda: True) is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("in_a_job", "has_sbatch", "file_system", "is_guarded"),
    [
        (True, False, "ext4", True),
        (False, True, "nfs4", True),
        (False, True, "lustre", True),
        (False, True, "ext4", False),
        (False, False, "virtiofs", False),
    ],
)
def test_a_home_is_guarded_before_its_first_submission_where_machines_may_share_it(
    rig, slurm, monkeypatch, in_a_job, has_sbatch, file_system, is_guarded
):
    home = rig.settings.home
    kinds = [("/", "xfs"), (home.parent, "autofs"), (home.parent, file_system), (home / "a", "nfs")]
    mounts = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in kinds]
    monkeypatch.setattr(sharing.psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(sharing.shutil, "which", lambda name: has_sbatch and name)
    monkeypatch.setenv("SLURM_JOB_ID", "7" if in_a_job else "")
    with closing(ledger.open_ledger(rig.settings)), monkeypatch.context() as elsewhere:
        elsewhere.setenv("SLURM_JOB_ID", "")
        elsewhere.setattr(turns.socket, "gethostname", lambda: "another")
        with pytest.raises(turns.Busy) if is_guarded else nullcontext():
            ledger.open_ledger(rig.settings).close()
    assert ledger.slurm_folder(home).exists() is is_guarded


def test_a_task_of_an_array_is_not_taken_for_the_whole_array(monkeypatch):
    given = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
    monkeypatch.setattr(os, "environ", given | {"SLURMD_NODENAME": "node1"})
    assert Run.of_this_process().job.id == "7_3"


def test_another_cluster_neither_ends_nor_cancels_a_job(rig, slurm, cli):
    sweep_id = submit(cli)
    slurm.cluster, slurm.jobs = "far", {}
    assert "job 1 is on the cluster near" in shown(cli("show", "--json"))["reason"]
    assert lending.lent_sweeps(rig.db) == [sweep_id]
    slurm.jobs["1"] = "PENDING 0 1:00:00 N/A Priority"
    assert shown(cli("pause", "--json"))["state"] == "paused"
    assert slurm.jobs["1"].startswith("PENDING")


@pytest.mark.parametrize("host", ["other", turns.socket.gethostname()])
def test_only_its_own_cluster_voids_a_jobs_claim(slurm, tmp_path, host):
    with turns.turn(tmp_path, "it", patience=0, run=Run(Job("7", origin="far"), 0)) as file:
        fields = json.loads(file.read_text())
    file.write_text(json.dumps(fields | {"host": host, "machine": f"{host}//boot"}))
    with pytest.raises(turns.Busy), turns.turn(tmp_path, "it", patience=0):
        pass
    slurm.cluster = "far"
    with turns.turn(tmp_path, "it", patience=0):
        assert not file.exists()


def test_a_restored_sweep_goes_to_slurm_again(rig, slurm, cli, tmp_path):
    sweep_id, home = submit(cli, options="--partition=long"), tmp_path / "restored"
    cli("pause")
    assert cli("backup", "backup.zip").exit_code == 0
    assert cli("restore", "backup.zip", "--home", home).exit_code == 0
    assert not (home / "slurm" / sweep_id).stat().st_mode & 0o077
    assert "waiting for Slurm job 2" in cli("resume", "--home", home).stdout
    assert "--partition=long" in slurm.submitted[1] and str(home) in slurm.submitted[1][-1]


def test_predict_and_replay_get_what_the_job_has_made(rig, slurm, cli, tmp_path, monkeypatch):
    sweep_id = submit(cli)
    assert "has no best trial" in cli("predict", sweep_id, __file__).stderr
    (lent := tmp_path / "lent").mkdir()
    (back := tmp_path / "back").mkdir()
    with job(rig, slurm, sweep_id) as running:
        running.driver().finish()
        assert "its trainer's own form" in cli("predict", sweep_id, __file__).stderr
        monkeypatch.setattr(files, "is_kept_model", lambda _: True)
        predict._unpack_from_home(None, sweep_id, None, lent)
        with running.db.writing() as connection:
            connection.execute(schema.sweeps.update().values(packages={"numpy": "2.0"}))
        with SlurmHomeClient(rig.settings) as home:
            assert replaying._from_a_home(home, home.sweep(sweep_id), None).packages == {
                "numpy": "2.0"
            }
    predict._unpack_from_home(None, sweep_id, None, back)
    model = {file.name: file.read_bytes() for file in back.iterdir()}
    assert model and model == {name: (lent / name).read_bytes() for name in model}
