"""Our script that starts a worker does what Ray's own does."""

import json
import shlex
import subprocess
import sys

import pytest
from ray._private.runtime_env.context import RuntimeEnvContext

from depthsweep.sweeps.tune import fork_server, worker_setup
from tests.support.stack import environment

SHOWS_ITSELF = "import json, os, sys; print(json.dumps([sys.argv, os.getcwd(), dict(os.environ)]))"


@pytest.fixture
def start(tmp_path):
    """Gives what the worker saw of its arguments, folder and variables, and what was imported."""
    (worker := tmp_path / "a worker.py").write_text(SHOWS_ITSELF)

    def run(script, context):
        command = [sys.executable, "-X", "importtime", script, worker, "--name=it's $HOME"]
        command += ["--language=PYTHON", f"--serialized-runtime-env-context={context.serialize()}"]
        env = environment(python=sys.executable)
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return json.loads(done.stdout), done.stderr.split()

    return run


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray's own script starts workers")
def test_a_worker_starts_as_under_rays_script_but_without_importing_ray(start, tmp_path):
    (folder := tmp_path / "the code").mkdir()
    variables = {"PLAIN": "a 'b'", "NAMES_OTHERS": "${PATH}:${NOT_SET}:$PLAIN"}
    context = RuntimeEnvContext(
        ["cd", shlex.quote(str(folder)), "&&"], variables, fork_server.PY_EXECUTABLE
    )
    (arguments, place, ours), imported = start(worker_setup.__file__, context)
    (*expected, rays), imported_by_ray = start(worker_setup.rays_own_script(), context)
    assert [arguments, place] == expected and place == str(folder)
    assert variables.keys() <= ours.keys() and ours.items() <= rays.items()
    assert "ray" in imported_by_ray and "ray" not in imported


def test_a_runtime_environment_that_needs_more_is_left_to_ray(start, tmp_path):
    (other := tmp_path / "other.py").write_text(SHOWS_ITSELF)
    context = RuntimeEnvContext(override_worker_entrypoint=str(other))
    (arguments, *_), _ = start(worker_setup.__file__, context)
    assert arguments[0] == str(other)
