import gc
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from depthsweep.sweeps.processes.imports import quick_imports

# Some tests import MLflow in this process, and it reports home unless told not to.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Idle threads would spin on cores that other tests need, which makes some five times as slow.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A test's ledger and checkpoints would spend more time on syncing to a disk than on anything else.
MEMORY = "/dev/shm"
has_room = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 8 * 2**30
USES_MEMORY = has_room and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
if USES_MEMORY:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)

# Tests of real processes spend much of their time waiting, so they start first. The folders
# that come last have only short files, so that the workers end together.
FIRST_FOLDERS = ("system", "released", "examples", "trainers", "service")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with quick_imports():
        collected = yield
    gc.set_threshold(20_000)  # At Python's own 700 new objects, it collects all the time.
    # The tests' tensors are small. Waking a second thread for each makes some four times as slow.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    return collected


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process gets all tests of the shared service, and each other file stays whole."""
    if not config.pluginmanager.hasplugin("xdist"):
        return

    def folder(item):
        return item.nodeid.removeprefix("tests/").partition("/")[0]

    def uses_service(item):
        return "service" in item.fixturenames and folder(item) == "system"

    for item in items:
        group = "service" if uses_service(item) else f"{folder(item)}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    turns = {name: turn for turn, name in enumerate(FIRST_FOLDERS)}
    items.sort(key=lambda item: turns.get(folder(item), len(turns)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """A failure shows the logs of each service that the failed code had at hand."""
    report = yield
    if report.failed and call.excinfo and (module := sys.modules.get("tests.support.stack")):
        values = [value for entry in call.excinfo.traceback for value in entry.locals.values()]
        for stack in {value for value in values if isinstance(value, module.Stack)}:
            report.sections += stack.log_ends()
    return report


@pytest.fixture(scope="session", autouse=True)
def temporary_files_in_memory():
    """Those of this process, such as a job's scratch folder and PostgreSQL's files."""
    with ExitStack() as stack:
        if USES_MEMORY:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY))
            Path(folder).chmod(0o1777)  # Some tests act as other users.
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(scope="module", autouse=True)
def no_trial_stays_open():
    """An open trial holds the process's settings, which would fail some later test."""
    yield
    if devices := sys.modules.get("depthsweep.trainers.loop.devices"):
        assert devices.is_idle(), "a test of this file started a trial and did not close it"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which is not part of the repository."""
    folder = os.environ.get("DEPTHSWEEP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data sets: set DEPTHSWEEP_TEST_DATA to their folder")
    return Path(folder).resolve()


# The fixtures below import late, since the trainers' tests run without the service's libraries.


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres, find_programs

    programs = find_programs()
    if programs is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb")
    server = Postgres(programs)
    server.start()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The folder of scripts that the shared service may run."""
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="session")
def service(tmp_path_factory, programs):
    """One real service that tests share: four slots, a token, and the toy trainer."""
    from tests.support.stack import Stack

    settings = {"cpus": 4, "gpus": 0, "token": "token-secret-4711", "webhook_hosts": "127.0.0.1"}
    settings["programs_dir"] = programs
    if data := os.environ.get("DEPTHSWEEP_TEST_DATA"):
        settings["data_dir"] = Path(data).resolve()
    with Stack(tmp_path_factory.mktemp("service") / "home", **settings) as stack:
        yield stack


@pytest.fixture
def toy(monkeypatch):
    """Installs the toy trainer in this process."""
    from depthsweep.trainers import registry
    from tests.support.stack import TOY

    monkeypatch.syspath_prepend(TOY)
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


@pytest.fixture
def rig(tmp_path, toy):
    from tests.support.rig import Rig

    made = Rig(tmp_path / "home")
    yield made
    made.db.close()


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import launched

    yield from launched()


@pytest.fixture
def page(browser):
    from tests.support.browser import opened

    yield from opened(browser)
