"""Over a real socket, since a test client would hold the whole answer."""

import socket
import threading
import zipfile

import pytest
import uvicorn

from depthsweep.service.api.deps import Service
from depthsweep.service.client import ApiError, Client
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from tests.support.large_model import SIZE, peak_bytes, store_large_model
from tests.support.stack import toy_spec


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as made:
        yield made


@pytest.fixture
def client(listener):
    with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as made:
        yield made


def test_neither_the_api_nor_the_client_holds_a_model_whole(rig, listener, client, tmp_path):
    sweep = rig.run(rig.submit(toy_spec(x=0, epochs=1)))
    store_large_model(rig.settings.storage_url, sweep, tmp_path)
    app = create_app(Service(rig.settings, rig.db, Supervisor(rig.settings, rig.db)))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    serving = threading.Thread(target=server.run, args=[[listener]])
    serving.start()
    path = tmp_path / "model.zip"
    try:
        with pytest.raises(ApiError, match="trial"):
            client.download_model(sweep.id, 7, path)
        assert not path.exists()
        assert peak_bytes(lambda: client.download_model(sweep.id, 0, path)) < SIZE / 2
    finally:
        server.should_exit = True
        serving.join()
    with zipfile.ZipFile(path) as archive:
        assert archive.read("model.safetensors") == bytes(SIZE)


def test_a_download_that_is_cut_short_leaves_no_file(listener, client, tmp_path):
    def answer_in_part():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nPK")

    threading.Thread(target=answer_in_part).start()
    with pytest.raises(ApiError, match="cannot reach"):
        client.download_model("sweep", 0, tmp_path / "model.zip")
    assert list(tmp_path.iterdir()) == []
