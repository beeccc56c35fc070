"""The commands that need no cluster."""

import json
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.display import estimate
from depthsweep.service.cli.main import app
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.domain.summary import summarize
from tests.support.stack import free_port


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **env: CliRunner().invoke(app, list(map(str, arguments)), env=env)


def one_line(result, status):
    assert result.exit_code == status, result.output
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("name", presets())
def test_each_preset_is_listed_and_valid(cli, name):
    assert name in cli("presets").stdout
    assert cli("presets", name).stdout == presets()[name]
    assert cli("validate", name).exit_code == 0


def test_validate_prints_the_plan_and_leaves_no_home(cli, tmp_path):
    result = cli("validate", "quickstart", "--set", "parameters.depth=[8]", "--sample", 2, "--json")
    plan = json.loads(result.stdout)
    assert (plan["trials"], len(plan["samples"]), plan["warnings"]) == (6, 2, [])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("method", "count", "said"), [("auto", 2, True), ("auto", 0, False), ("random", 2, False)]
)
def test_validate_calls_trials_examples_unless_they_run_first(cli, method, count, said):
    more = ["--set", f"method={method}", "--set", "run_cap=2", "--sample", count]
    result = cli("validate", "quickstart", *more)
    assert result.exit_code == 0 and ("For example:" in result.stdout) == said


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_bad_spec_gets_one_line_and_as_json_its_problem(cli, tmp_path, command):
    (tmp_path / "bad.yaml").write_text("dataset: digits\nmetric: {goal: maximum}\n")
    line = one_line(cli(command, "bad.yaml"), 2)
    assert "metric.goal (line 2)" in line
    assert "maximize" in line
    assert json.loads(cli(command, "bad.yaml", "--json").stdout)["status"] == 422
    assert "'quickstart'" in one_line(cli(command, "quikstart"), 2)


@pytest.mark.parametrize("option", ["--port", "--mlflow-port"])
def test_a_taken_port_gets_one_line(cli, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {
            "--port": free_port(),
            "--mlflow-port": free_port(),
            option: taken.getsockname()[1],
        }
        line = one_line(cli("serve", *(f"{name}={port}" for name, port in ports.items())), 2)
    assert option in line
    assert "in use" in line


def test_another_address_needs_a_token(cli):
    assert "DEPTHSWEEP_TOKEN" in one_line(cli("serve", "--host", "0.0.0.0"), 2)


def test_a_bad_setting_is_named(cli):
    assert "DEPTHSWEEP_CPUS" in one_line(cli("validate", "quickstart", DEPTHSWEEP_CPUS="many"), 2)


def test_a_service_that_is_not_there_gets_one_line(cli):
    assert "cannot reach" in one_line(cli("ls", "--url", f"127.0.0.1:{free_port()}"), 1)


def test_doctor_passes_here_and_names_a_fault_without_its_secret(cli):
    assert cli("doctor").exit_code == 0
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/ledger"
    result = cli("doctor", "--json", DEPTHSWEEP_DATABASE_URL=url)
    failed = [
        item["name"] for item in json.loads(result.stdout)["items"] if item["level"] == "error"
    ]
    assert (result.exit_code, failed) == (1, ["ledger", "artifacts"])
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("cli.main", "torch ray mlflow optuna sqlalchemy fastapi matplotlib"),
        ("runtime.server", "torch ray mlflow optuna matplotlib"),
    ],
)
def test_start_up_imports_nothing_heavy(module, heavy):
    code = f"import sys, depthsweep.service.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) & set(heavy.split()) == set()


def test_seeds_that_happen_to_agree_show_no_interval_of_zero():
    assert estimate(summarize([2.5, 2.5])) == "2.5"
    assert estimate(summarize([3.0, 3.5])) == "3.2 ± 3.2"


def test_a_mean_has_no_more_digits_than_its_interval_allows():
    assert estimate(summarize([9.55, 10.67])) == "10 ± 7"
    assert estimate(summarize([0.11682, 0.11838])) == "0.118 ± 0.010"
