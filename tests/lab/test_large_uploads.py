"""Uploads past a limit get an answer that can be read, and large ones take little memory."""

import http.client
import io
import json
import os
import signal
import socket
import tracemalloc
import zipfile
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pytest

from depthsweep.service.api import datasets
from depthsweep.service.api.subprocess_call import call_in_subprocess
from depthsweep.service.submission import archive
from depthsweep.sweeps.domain.errors import Unavailable
from tests.support.projects import project

MIB = 2**20
UPLOAD = f"/uploads/{'0' * 64}"
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(archive, "MAX_ARCHIVE_BYTES", MIB)
    monkeypatch.setattr(datasets, "MAX_UPLOAD_BYTES", MIB)


def send_all_then_read(lab, method, path, token, *, chunked=False):
    """As urllib, a browser and a proxy do. The body is more than the sockets can buffer."""
    body = FILE_PART + bytes(16 * MIB)
    headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
    headers["Content-Type"] = "multipart/form-data; boundary=b"
    with closing(http.client.HTTPConnection(*lab.listener.getsockname())) as connection:
        connection.request(method, path, iter([body]) if chunked else body, headers)
        answer = connection.getresponse()
        return answer.status, json.load(answer)["detail"]


def test_a_refusal_reaches_a_client_that_is_still_sending(lab, low_limits):
    routes = ("PUT", UPLOAD), ("POST", "/datasets"), ("POST", "/sweeps"), ("POST", "/users")
    for route in routes:
        for chunked in (False, True):
            status, detail = send_all_then_read(lab, *route, lab.tokens["admin"], chunked=chunked)
            assert (status, "larger than the limit of" in detail) == (413, True), route
    assert send_all_then_read(lab, "PUT", UPLOAD, "a wrong token")[0] == 401


def test_a_client_that_asks_first_is_refused_before_it_sends(lab, low_limits):
    """As curl does."""
    lines = [f"PUT {UPLOAD} HTTP/1.1", "Host: lab", f"Authorization: Bearer {lab.tokens['admin']}"]
    lines += [f"Content-Length: {2 * MIB}", "Expect: 100-continue", "", ""]
    with socket.create_connection(lab.listener.getsockname()) as connection:
        connection.sendall("\r\n".join(lines).encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


@contextmanager
def taking_less_than(size):
    """The lab's service runs in this process."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_a_project_is_never_whole_in_the_apis_memory(lab, laptop):
    files = {"train.py": b"", "big.whl": os.urandom(16 * MIB), "requirements.txt": b"./big.whl"}
    files = {name: archive.File(content) for name, content in files.items()}
    hash, packed = archive.hash_of(files), laptop / "code.zip"
    packed.write_bytes(archive.pack(files))
    spec = {"program": "train.py", "metric": "loss", "folds": 2}
    spec["environment"] = {"requirements": "requirements.txt"}
    api = lab.http("admin")
    lab.admin.submit(project(laptop / "small", "", folds=2))  # It loads modules, which would count.
    with taking_less_than(12 * MIB), packed.open("rb") as file:
        assert api.put(f"/uploads/{hash}", content=file).status_code == 204
        sweep = api.post(f"/sweeps?code={hash}", json=spec).raise_for_status().json()
        lab.admin._download(f"/sweeps/{sweep['id']}/code", laptop / "back.zip")
    assert archive.unpack((laptop / "back.zip").read_bytes()) == files


def test_a_file_that_would_be_parsed_whole_is_refused_if_it_is_huge(lab):
    huge = archive.File(b" " * (archive.MAX_PARSED_BYTES + 1))
    files = {"train.py": huge, "huge.json": huge}
    hash, api = archive.hash_of(files), lab.http("admin")
    api.put(f"/uploads/{hash}", content=archive.pack(files))
    for keys in {"config": "huge.json"}, {"environment": {"requirements": "huge.json"}}:
        spec = {"program": "train.py", "metric": "loss"} | keys
        assert "huge.json is larger than 8 MiB" in api.post(f"/sweeps?code={hash}", json=spec).text


def test_an_archive_whose_offsets_lead_outside_it_is_called_damaged(lab):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as made:
        made.writestr("train.py", "print()" * 9)
    answer = lab.http("admin").put(UPLOAD, content=buffer.getvalue()[20:])
    assert (answer.status_code, "not a readable zip" in answer.text) == (422, True)


def test_a_data_set_is_never_whole_in_the_apis_memory(lab, laptop):
    images = np.random.default_rng(0).integers(0, 256, (4096, 64, 64), np.uint8)
    np.savez(laptop / "set.npz", x=images, y=np.arange(len(images)) % 4)
    api = lab.http("admin")
    with taking_less_than(images.nbytes / 2), (laptop / "set.npz").open("rb") as file:
        added = api.post("/datasets", data={"name": "large"}, files={"file": file})
        assert sum(added.json()["sizes"].values()) == len(images)
        assert api.get("/datasets/large/contact-sheet").content.startswith(b"\x89PNG")


def test_a_reader_that_is_killed_fails_its_request_alone():
    with pytest.raises(Unavailable, match="to read the files was killed, probably for lack of"):
        call_in_subprocess(partial(signal.raise_signal, signal.SIGKILL), "read the files")
