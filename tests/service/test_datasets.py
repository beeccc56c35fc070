import dataclasses
import json
import random
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from typer.main import get_command
from typer.testing import CliRunner

from depthsweep.service.api import datasets, deps, problems
from depthsweep.service.cli import data
from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.trainers.data.options import ReadOptions
from tests.trainers.data.samples import CSV, IMAGES, LABELS, ROWS, idx, npz, table

FORM = {"content-type": "multipart/form-data; boundary=b"}
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'


@pytest.fixture
def client(tmp_path, monkeypatch):
    # A process for each of these many uploads would be slow. The lab's tests start real ones.
    monkeypatch.setattr(datasets, "call_in_subprocess", lambda function, purpose: function())
    app = FastAPI()
    app.state.service = SimpleNamespace(settings=Settings(home=tmp_path / "home"))
    app.dependency_overrides[deps._user] = lambda: ADMIN
    problems.install(app)
    app.include_router(datasets.router)
    with TestClient(app) as client:
        yield client


@pytest.fixture
def cli(tmp_path):
    home = ["--home", str(tmp_path / "home")]
    return lambda *words: CliRunner().invoke(data.app, [*map(str, words), *home])


def post(client, *files, name="mine", **fields):
    files = [("file", file if isinstance(file, tuple) else ("a.csv", file)) for file in files]
    return client.post("/datasets", data={"name": name, **fields}, files=files)


def left_in(tmp_path):
    return list((tmp_path / "home/datasets").rglob("*"))


def test_upload_then_look(client):
    reply = post(client, CSV, name="Mine")
    info = reply.json()
    assert reply.status_code == 201
    assert info | {"fingerprint": None} == {
        "owner": "admin",
        "name": "mine",
        "shape": [1, 5, 5],
        "classes": ["0", "1", "2"],
        "sizes": {"train": 24, "test": 6},
        "fingerprint": None,
    }
    assert client.get(reply.headers["location"]).json() == info
    assert client.get("/datasets/mine/contact-sheet").content.startswith(b"\x89PNG")
    assert client.get("/datasets?limit=5").json()["next"] == "5"
    assert client.get("/datasets?cursor=5").json() == {"items": [info], "next": None}
    assert client.get("/datasets/mien").status_code == 404
    assert client.get("/datasets/usps/contact-sheet").status_code == 404


def test_several_files_keep_their_splits(client):
    parts = {"train": slice(21), "t10k": slice(21, 30)}
    files = [
        (f"{split}-{role}-ubyte", idx(array[rows]))
        for split, rows in parts.items()
        for role, array in (("images", IMAGES), ("labels", LABELS))
    ]
    assert post(client, *files).json()["sizes"] == {"train": 21, "test": 9}
    alike = post(client, table(ROWS[21:]), table(ROWS[:21]), name="b", splits="test,train").json()
    assert alike["fingerprint"] == client.get("/datasets/mine").json()["fingerprint"]


def test_a_taken_name_needs_replace(client):
    post(client, CSV)
    assert post(client, CSV, transpose="true").status_code == 409
    assert post(client, CSV, transpose="true", replace="true").status_code == 201


def test_blank_fields_are_not_options(client):
    assert post(client, CSV, shape="", header="", sample_axis="", images="").status_code == 201


@pytest.mark.parametrize("filename", ["../../../a.csv", "/", "..", "a" * 300])
def test_a_file_name_is_never_a_path(client, tmp_path, filename):
    assert post(client, (filename, CSV)).status_code == 201
    assert {p.suffix for p in tmp_path.rglob("[!.]*") if p.is_file()} == {".json", ".npz"}


@pytest.mark.parametrize(
    ("files", "fields", "cause"),
    [
        ([CSV[:-30]], {}, "a.csv, line 31: ragged"),
        ([CSV], {"name": "../a"}, "cannot name a data set"),
        ([CSV], {"shape": "big"}, "the shape option"),
        ([CSV], {"sample_axis": "x"}, "sample_axis"),
        ([CSV], {"lable": "first"}, "lable"),
        ([], {}, "multipart"),
    ],
)
def test_a_refused_upload_leaves_nothing(client, tmp_path, files, fields, cause):
    reply = post(client, *files, **fields)
    assert (reply.status_code, reply.headers["content-type"]) == (422, problems.MEDIA_TYPE)
    assert cause in reply.json()["detail"]
    assert not left_in(tmp_path)


def test_the_upload_limit_holds_with_or_without_a_declared_length(client, tmp_path, monkeypatch):
    declared = FORM | {"content-length": str(datasets.MAX_UPLOAD_BYTES + 1)}
    assert client.post("/datasets", content=b"", headers=declared).status_code == 413
    monkeypatch.setattr(datasets, "MAX_UPLOAD_BYTES", 1000)
    chunks = iter([FILE_PART, CSV.encode()])
    assert client.post("/datasets", content=chunks, headers=FORM).status_code == 413
    assert not left_in(tmp_path)


def test_arbitrary_bytes_never_cause_a_500(client):
    rng = random.Random(0)
    fields = {"name": "a", "shape": "5x5", "encoding": "utf-8"}
    files = {"file": ("a.npz", npz(x=IMAGES, y=LABELS))}
    whole = client.build_request("POST", "/datasets", data=fields, files=files, headers=FORM).read()
    statuses = set()
    for _ in range(200):
        at = rng.randrange(rng.choice([300, len(whole)]))
        body = (
            whole[:at] + rng.randbytes(rng.choice([0, 1, 9])) + whole[at + rng.choice([1, 9999]) :]
        )
        statuses.add(client.post("/datasets", content=body, headers=FORM).status_code)
    assert {400, 422} <= statuses <= {201, 400, 409, 422}


def test_both_front_ends_offer_every_option(client):
    options = {field.name for field in dataclasses.fields(ReadOptions)}
    flags = {p.opts[0] for p in get_command(data.app).commands["add"].params}
    assert {"--" + name.replace("_", "-") for name in options} <= flags
    schema = client.get("/openapi.json").json()
    assert options <= set(schema["components"]["schemas"]["Upload"]["properties"])
    assert "multipart/form-data" in schema["paths"]["/datasets"]["post"]["requestBody"]["content"]


def test_add_and_ls_print_the_apis_json(cli, client, tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    added = cli("add", "mine", tmp_path / "a.csv", "--json")
    assert json.loads(added.stdout) == client.get("/datasets/mine").json()
    assert json.loads(cli("ls", "--json").stdout) == client.get("/datasets").json()
    assert "24 train, 6 test" in cli("ls").stdout


def test_add_says_how_it_read_the_file(cli, tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    text = cli("add", "mine", tmp_path / "a.csv").stdout
    assert "labels from column 1 ('label')" in text
    assert str(next((tmp_path / "home").rglob("*.png"))) in text


def test_bad_input_exits_with_2_and_a_problem(cli, tmp_path):
    result = cli("add", "mine", tmp_path / "absent.csv", "--json")
    assert result.exit_code == 2
    assert "absent.csv: no such file" in json.loads(result.stdout)["detail"]


def test_fetch(cli):
    assert json.loads(cli("fetch", "Digits", "--json").stdout)["fingerprint"]
    assert "did you mean 'digits'" in cli("fetch", "digit").stderr
