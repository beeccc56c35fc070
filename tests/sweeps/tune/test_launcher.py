"""The command that Ray runs in place of Python, through a shell as Ray does."""

import os
import subprocess
import sys

import pytest

from depthsweep.sweeps.tune import fork_server, launcher

SHOWS_ITS_PARENT = "import os, sys; open(sys.argv[1], 'w').write(str(os.getppid()))"
SHOWS_ITS_MODULES = "open(sys.argv[1] + '-modules', 'w').write(' '.join(sys.modules))"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs a worker, and gives the id of the process whose child it was."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (script := tmp_path / "a worker.py").write_text(f"{SHOWS_ITS_PARENT}; {SHOWS_ITS_MODULES}")

    def run():
        command = f'exec {fork_server.PY_EXECUTABLE} "{script}" "{tmp_path}/parent"'
        subprocess.run(["bash", "-c", command], env=os.environ, check=True, timeout=120)
        return int((tmp_path / "parent").read_text())

    return run


def test_a_node_with_no_fork_server_starts_python_itself(launch, tmp_path):
    fork_server.start(tmp_path, runs_jobs=False)
    assert launch() == os.getpid()


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_workers_are_forked_until_the_fork_server_dies(
    launch, tmp_path, tmp_path_factory, monkeypatch
):
    def loaded():
        return {"ray.tune", "torch"} & set((tmp_path / "parent-modules").read_text().split())

    started, popen = [], subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)))
        fork_server.start(tmp_path_factory.mktemp("node"), runs_jobs=True)
    (server,) = started
    try:
        assert launcher.SOCKET in os.environ
        assert (launch(), loaded()) == (server.pid, {"ray.tune"})
        os.environ[fork_server.WANTS_TORCH] = "1"
        assert (launch(), loaded()) == (server.pid, {"ray.tune", "torch"})
    finally:
        server.kill()
        server.wait()
    assert launch() == os.getpid()
