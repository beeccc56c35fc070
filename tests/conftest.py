import os
from pathlib import Path

import pytest

# Some tests import MLflow in this process, and it reports home unless told not to.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Idle threads would spin on cores that other tests need, which makes some five times as slow.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process gets all tests of the shared service, and each other file stays whole.

    Tests of real processes spend much of their time waiting, so they start first.
    """
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            shared = "service" in item.fixturenames and "system" in item.path.parts
            item.add_marker(pytest.mark.xdist_group("service" if shared else item.path.stem))
        items.sort(key=lambda item: "system" not in item.path.parts)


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
