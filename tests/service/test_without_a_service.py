"""The commands on a sweep work on a home, and know which place and which sweep is meant."""

import json
import shlex
from contextlib import chdir, closing
from itertools import product

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

import depthsweep
from depthsweep.service.cli import running
from depthsweep.service.cli.main import app
from depthsweep.service.client import login
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import serving, starters
from depthsweep.service.python_api import local
from depthsweep.service.runtime import embedded
from depthsweep.service.runtime.claiming import claim
from depthsweep.sweeps.domain import advice
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.schema import VERSION_TABLE
from depthsweep.sweeps.storage.files import Storage
from tests.released import homes
from tests.support.projects import project
from tests.support.script_rig import plan
from tests.support.stack import free_port, toy_spec


@pytest.fixture
def cli(rig, monkeypatch, tmp_path):
    """With the rig's home as the default one, and the rig in the place of Ray."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEPTHSWEEP_HOME", str(rig.settings.home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(login, "DEFAULT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(embedded.Embedded, "__enter__", lambda self: self)
    monkeypatch.setattr(embedded.Supervisor, "start_sweeps", lambda self, only: None)
    monkeypatch.setattr(running, "follow", lambda _, sweep_id: rig.run(sweep_id))
    monkeypatch.setattr(running, "wait_for_files", lambda *_: None)
    return lambda *arguments, **env: CliRunner().invoke(app, list(map(str, arguments)), env=env)


def finished(rig, name="sweep"):
    sweep_id = rig.submit(toy_spec(x=[0.1, 0.2], top={"name": name, "seeds": 2}))
    rig.run(sweep_id)
    return sweep_id


def shown(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_reading_commands_answer_from_the_home_and_say_so(rig, cli):
    sweep_id = finished(rig)
    for command, expected in [
        (["ls"], sweep_id),
        (["show"], "is finished: 2 complete"),
        (["watch"], "is finished: 2 complete"),
        (["compare", 0, 1], "2 paired seeds"),
        (["compare", "sweep", 0, 1, "--b-sweep", sweep_id[:6]], "2 paired seeds"),
        (["logs", 1], ""),
        (["best"], "The best of sweep is trial"),
    ]:
        done = cli(*command)
        assert done.exit_code == 0 and expected in done.stdout, done.output
        assert f"the home {rig.settings.home}." in done.stderr
    assert "has no trial 7" in cli("logs", 7).stderr


def test_the_best_of_an_ablation_is_named_with_what_it_leads_on(rig, cli):
    variants = {"far": {"set": {"x": 5}}, "near": {"set": {"x": 0.3}}}
    rig.run(rig.submit(toy_spec(top={"variants": variants, "seeds": 2})))
    assert "It is the variant near, which leads on val_error" in cli("best").stdout


def test_a_sweep_is_named_by_id_prefix_or_name_or_is_the_latest(rig, cli, monkeypatch):
    ids = iter(["abc1000000", "abc2000000", "f000000000", "e000000000"])
    monkeypatch.setattr(control, "new_id", lambda: next(ids))
    for name in ("twin", "twin", "abc1", "last"):
        rig.submit(toy_spec(top={"name": name}))
    meant = {"abc1000000": "abc1", "abc2": "abc2", "twin": "abc2", "abc1": "f000"}
    for name, start in meant.items():
        assert shown(cli("show", name, "--json"))["id"].startswith(start)
    assert shown(cli("show", "--json"))["name"] == "last"
    assert "fits 2 sweeps" in cli("show", "abc").stderr
    assert "sweep abc2000000 is queued" in cli("predict", "twin", __file__).stderr
    assert "there is no sweep 'twi' in the default home" in cli("show", "twi").stderr
    assert "fits 2 sweeps" in cli("delete", "twin").stderr and cli("delete").exit_code == 2
    assert cli("delete", "last").exit_code == 0
    assert len(shown(cli("ls", "--json"))["items"]) == 3


def test_a_command_that_loses_work_does_not_guess_the_sweep(rig, cli, monkeypatch):
    ids = iter(["3bc1000000", "f000000000"])
    monkeypatch.setattr(control, "new_id", lambda: next(ids))
    first, second = (rig.submit(toy_spec(top={"name": "twin"})) for _ in range(2))
    for command in (["cancel"], ["cancel", "twin"], ["stop", 0], ["pause", "--now"]):
        assert f"such as {second}, {first}; give an id" in cli(*command).stderr
    for command in ("cancel", "delete"):
        assert "at least 4 characters" in cli(command, 3).stderr
    assert shown(cli("cancel", "3bc1", "--json"))["id"] == first
    assert shown(cli("cancel", "--json"))["id"] == second


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_command_migrates_a_ledger_that_an_earlier_release_is_using(
    request, cli, tmp_path, database
):
    url = request.getfixturevalue("postgres").new_database() if database != "sqlite" else None
    home, _ = homes.unpack(tmp_path / "old", url, homes.LAB_RELEASE)
    variables = {"DEPTHSWEEP_HOME": str(home), "DEPTHSWEEP_DATABASE_URL": url}
    with closing(Database(url or f"sqlite:///{home}/ledger.db")) as service:

        def version():
            with service.reading() as connection:
                return connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))

        before = version()
        assert "another process is using it" in cli("ls", "--home", home, **variables).stderr
        assert "As for the service: cannot reach" in cli("ls", **variables).stderr
        assert "another process is using it" in cli("predict", "abc", __file__, **variables).stderr
        with pytest.raises(Conflict, match="another process is using it"):
            embedded.Embedded(Settings(home=home, database_url=url))
        assert version() == before
    assert shown(cli("ls", "--json", **variables))["items"]


def test_delete_removes_the_files_with_no_service(rig, cli):
    gone, kept = finished(rig), finished(rig)
    for sweep_id, folder in product([gone, kept], ["results", "mlartifacts"]):
        (rig.settings.home / folder / sweep_id).mkdir(parents=True)
    assert cli("delete", gone).exit_code == 0
    for folder in ("results", "mlartifacts"):
        assert [path.name for path in (rig.settings.home / folder).iterdir()] == [kept]


def test_a_command_that_adds_work_runs_it_and_its_advice_works_as_printed(rig, cli, tmp_path):
    sweep_id, elsewhere = finished(rig), {"DEPTHSWEEP_HOME": str(tmp_path / "other")}
    done = cli("extend", "--seeds", 3, "--home", rig.settings.home, **elsewhere)
    assert done.exit_code == 0 and "is finished" in done.stdout and "Ranking" in done.stdout
    assert len(rig.replicates(sweep_id)) == 3
    advised = done.stdout.partition("Winner: `")[2].partition("`")[0]
    assert cli(*shlex.split(advised)[1:], **elsewhere).exit_code == 0
    assert shown(cli("steer", "x=[0.1, 0.2, 0.3]", "--json"))["counts"]["complete"] == 3


def test_rerun_runs_the_kept_code_with_the_variables_of_its_start(rig, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "100")
    script = "import os, sys; print(f\"loss={int(os.environ['SCALE']) * int(sys.argv[1][-1])}\")"
    spec = project(tmp_path / "project", script, parameters={"x": [1, 2]})
    with claim(rig.settings, rig.db, plan(rig, spec.read_bytes(), spec.parent), fresh=True) as made:
        control.cancel(rig.db, made.sweep_id)

    def run_in_its_code(_, sweep_id):
        place = tmp_path / "unpacked"
        Storage(rig.settings.storage_url, sweep_id).read_folder(CODE_ARCHIVE, place)
        with chdir(place):
            rig.run(sweep_id)

    monkeypatch.setattr(running, "follow", run_in_its_code)
    monkeypatch.setenv("LATER", "1")
    for source in spec.parent.glob("*.py"):
        source.write_text("print('loss=0')")
    again = shown(cli("rerun", "--set", "parameters.x=[3, 4]", "--json"))
    assert again["id"] != made.sweep_id and again["best"]["metrics"]["loss"]["mean"] == 300
    assert starters.read(rig.settings, again["id"]) == starters.read(rig.settings, made.sweep_id)
    refused = cli("rerun", "--set", "program=other.py")
    assert refused.exit_code == 2 and "program: a rerun keeps the sweep's code" in refused.stderr
    assert len(shown(cli("ls", "--json"))["items"]) == 2


def test_rerun_of_a_trainer_gives_the_same_numbers(rig, cli):
    first = shown(cli("show", finished(rig), "--json"))
    again = shown(cli("rerun", "sweep", "--watch", "--json"))
    assert again["id"] != first["id"] and again["best"]["metrics"] == first["best"]["metrics"]


def test_advice_is_completed_with_the_place_and_the_spec():
    text = f"`depthsweep retry abc` or `depthsweep retry abcd`; {advice.TRY}"
    assert advice.with_spec(advice.with_option(text, "abc", r"--home 'a\1'"), "s.yaml") == (
        r"`depthsweep retry abc --home 'a\1'` or `depthsweep retry abcd`; `depthsweep try s.yaml`"
    )


def test_confirm_scores_the_winner_once(rig, cli):
    rig.run(rig.submit(toy_spec(x=[0.3, 2.0], epochs=1)))
    best = shown(cli("confirm", "--json"))["best"]
    assert (best["number"], best["confirms"], len(best["seeds"])) == (4, 0, 5)
    again = cli("confirm")
    assert again.exit_code != 0 and "nothing to confirm" in again.stderr


def test_python_opens_an_earlier_sweep_and_extends_it(rig, cli, monkeypatch):
    monkeypatch.setattr(local, "take_up", lambda _, sweep: rig.run(sweep.id))
    sweep_id = finished(rig, "first")
    finished(rig, "second")
    result = depthsweep.load("first")
    assert (result.sweep.id, len(result.dataframe())) == (sweep_id, 4)
    assert len(result.extend(seeds=3).dataframe()) == 6
    assert depthsweep.load(home=rig.settings.home).sweep.name == "second"


def test_python_advises_commands_that_reach_its_home(rig, cli, monkeypatch, capsys):
    monkeypatch.setattr(local, "take_up", lambda _, sweep: rig.run(sweep.id))
    monkeypatch.delenv("DEPTHSWEEP_HOME")
    rig.run(rig.submit(toy_spec(x=[0.3, 2.0], epochs=1)))
    depthsweep.load(home=rig.settings.home).extend(priority=2)
    assert f" --home {rig.settings.home}`" in capsys.readouterr().err


def test_work_is_left_to_a_service_on_the_home(rig, cli):
    finished(rig)
    with serving.announced(rig.settings.home, "http://127.0.0.1:5001"):
        assert shown(cli("extend", "--seeds", 3, "--json"))["state"] == "queued"
        assert "Nothing is running it" not in cli("show").stderr
    assert "Nothing is running it" in cli("show").stderr


def test_a_sweep_whose_process_died_can_be_watched_paused_and_resumed(rig, cli):
    sweep_id = rig.submit(toy_spec(x=[0.1, 0.2], epochs=3))
    driver = rig.driver(sweep_id).rounds(1)
    assert shown(cli("extend", "--priority", 2, "--json"))["state"] == "running"
    driver.die()
    watched = cli("watch")
    assert watched.exit_code == 1 and f"`depthsweep resume {sweep_id}`" in watched.stderr
    assert shown(cli("pause", "--json"))["state"] == "paused"
    assert shown(cli("resume", "--json"))["state"] == "finished"
    rig.driver(rig.submit(toy_spec(x=[0.1, 0.2], epochs=3))).rounds(1).die()
    assert shown(cli("resume", "--json"))["state"] == "finished"


@pytest.mark.parametrize("by", ["option", "variable", "login"])
def test_a_named_service_is_never_replaced_by_the_home(rig, cli, by):
    sweep_id, url = finished(rig), f"http://127.0.0.1:{free_port()}"
    if by == "login":
        login.save(login.Login(url=url))
    variables = {"DEPTHSWEEP_URL": url} if by == "variable" else {}
    done = cli("delete", sweep_id, *(["--url", url] if by == "option" else []), **variables)
    assert done.exit_code == 1 and f"cannot reach {url}" in done.stderr
    assert cli("show", sweep_id, "--home", rig.settings.home, **variables).exit_code == 0
