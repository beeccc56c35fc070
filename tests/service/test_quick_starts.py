"""Imports are most of what a command or a helper takes to start. These hold them down."""

import subprocess
import sys

import pytest

from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.report.results import finding_of
from tests.support.stack import COMMAND, Stack, environment, toy_spec

SLOW = {"torch", "ray", "mlflow", "optuna", "matplotlib", "pandas", "sklearn", "scipy.optimize"}
READS = """
import sys
from depthsweep.service.cli.main import app
for words in (["ls"], ["show"], ["best"], ["compare", "0", "1"], ["logs", "0"]):
    assert not app(words, standalone_mode=False)
"""


def imported_by(code, **settings):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    output = subprocess.check_output(command, env=environment(**settings), text=True)
    return set(output.splitlines()[-1].split())


def test_reading_a_search_imports_nothing_slow(rig, monkeypatch):
    ranges = {"x": {"min": 0.0, "max": 1.0}, "top": {"method": "random", "run_cap": 20}}
    sweep = rig.run(rig.submit(toy_spec(**ranges, epochs=1)))
    monkeypatch.setattr(result_files, "_draw", lambda db, s, _, m: m.conclude(finding_of(db, s)))
    result_files._write(rig.db, rig.settings, sweep.id)
    assert imported_by(READS, home=rig.settings.home) & {*SLOW, "alembic"} == set()


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("service.supervisor.ray_helpers", {*SLOW, "numpy", "sqlalchemy", "httpx"}),
        ("sweeps.tune.driver", {"torch", "mlflow", "matplotlib", "sklearn", "scipy", "fastapi"}),
    ],
)
def test_what_starts_first_imports_little(module, unwanted):
    assert imported_by(f"import depthsweep.{module}") & unwanted == set()


def test_a_refused_run_leaves_neither_a_home_nor_the_helpers_that_started_ahead(tmp_path):
    stack = Stack(tmp_path / "home")
    done = subprocess.run(
        [*COMMAND, "run", "-"], input="seeds: 0", env=stack.env, capture_output=True, text=True
    )
    assert done.returncode == 2 and "error: " in done.stderr
    assert not stack.home.exists() and stack.processes() == []
