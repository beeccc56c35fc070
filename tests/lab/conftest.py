"""A service's API with users, whose sweeps a test runs in its own process, with no cluster."""

import socket
import threading
from contextlib import chdir, contextmanager

import httpx
import pytest
import uvicorn
from typer.testing import CliRunner

from depthsweep.service.api.deps import Service
from depthsweep.service.cli.main import app
from depthsweep.service.client import Client
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.storage.files import Storage
from tests.support.rig import Rig

TOKEN = "token-secret-4711"


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.rig = Rig(folder / "home", token=TOKEN, allow_code=True, ray_address="127.0.0.1:9")
        self.settings, db = self.rig.settings, self.rig.db
        self.app = create_app(Service(self.settings, db, Supervisor(self.settings, db)))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.tokens = {"admin": TOKEN}
        self.admin = Client(self.url, TOKEN)

    def member(self, name="member-a", **options):
        if name not in self.tokens:
            self.tokens[name] = self.admin.add_user(name, **options).token
        return Client(self.url, self.tokens[name])

    def http(self, name):
        headers = {"Authorization": f"Bearer {self.tokens[name]}"} if name else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False)

    def cli(self, *arguments, user="admin", **options):
        env = {"DEPTHSWEEP_URL": self.url, "DEPTHSWEEP_TOKEN": self.tokens[user]} if user else {}
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, **options)

    @contextmanager
    def on_a_node(self, sweep_id):
        place = self.folder / "unpacked" / sweep_id
        assert Storage(self.settings.storage_url, sweep_id).read_folder(CODE_ARCHIVE, place)
        with chdir(place):
            yield

    def run(self, sweep, state="finished"):
        with self.on_a_node(sweep.id):
            self.rig.run(sweep.id)
        done = self.admin.sweep(sweep.id)
        assert done.state == state, (done.reason, self.admin.logs(sweep.id, 0))
        return done

    def loss(self, sweep):
        return self.run(sweep).best.metrics["loss"].mean


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    """An empty current folder, no stored login, and a uv that can reach no index."""
    (folder := tmp_path / "laptop").mkdir()
    monkeypatch.chdir(folder)
    for name in ("DEPTHSWEEP_URL", "DEPTHSWEEP_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("DEPTHSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return folder


@pytest.fixture
def lab(tmp_path, toy):
    made = Lab(tmp_path)
    server = uvicorn.Server(uvicorn.Config(made.app, log_config=None, timeout_graceful_shutdown=1))
    serving = threading.Thread(target=server.run, args=[[made.listener]])
    serving.start()
    yield made
    server.should_exit = True
    serving.join()
    made.rig.db.close()
