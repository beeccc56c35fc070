"""A service attached to an outside Ray cluster, S3 storage and a guarded MLflow server.

The cluster has two nodes with four declared GPUs each. No GPU is needed to see who is given which.
"""

import re
import subprocess
from collections import Counter
from contextlib import ExitStack

import httpx
import pytest

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.files import Storage
from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.cluster import Cluster
from tests.support.large_model import assert_streams
from tests.support.s3 import SECRET, s3_server
from tests.support.stack import COMMAND, environment, eventually, toy_spec

TOKEN = "token-secret-4711"


class GuardedCluster(Cluster):
    def __init__(self, home, storage):
        super().__init__(home, storage=storage)
        self.storage = storage
        self.env["DEPTHSWEEP_MLFLOW_TRACKING_URI"] = self.mlflow_url
        self.env["DEPTHSWEEP_MLFLOW_TOKEN"] = TOKEN
        self.env["DEPTHSWEEP_MLFLOW_URL"] = f"http://{{host}}:{self.mlflow_port}"
        self.mlflow_url = self.mlflow_url.replace("//", f"//anyone:{TOKEN}@")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as cleanup:
        storage = cleanup.enter_context(s3_server(tmp_path_factory.mktemp("s3")))
        folder = tmp_path_factory.mktemp("cluster")
        made = GuardedCluster(folder / "home", storage)
        cleanup.callback(made.stop)
        store, port = f"sqlite:///{folder}/mlflow.db", f"--port={made.mlflow_port}"
        made.start_role("mlflow", "mlflow", store, folder / "files", port, DEPTHSWEEP_TOKEN=TOKEN)
        made.start_role("head", "head")
        for name in "ab":
            made.start_role(name, "worker", "--address", made.address, "--cpus=8", "--gpus=4")
        made.start()
        made.wait_for_gpus(8)
        yield made


@pytest.fixture
def place(cluster):
    """Starts endless trials, and gives the (node, GPU) pairs that each of them sees."""
    sweeps = []

    def start(count, **resources):
        points, top = [float(x) for x in range(count)], {"resources": resources}
        sweeps.append(cluster.client.submit(toy_spec(x=points, epochs=9999, sleep=0.5, top=top)))
        trials = cluster.running(sweeps[-1].id, count)
        assert all(trial.details["node"] for trial in trials)
        visible = [(cluster.node_of(t), t.details["visible_gpus"]) for t in trials]
        return [[(node, gpu) for gpu in gpus.split(",") if gpu] for node, gpus in visible]

    yield start
    for sweep in sweeps:
        cluster.client.cancel(sweep.id)
    eventually(lambda: not any(n.cpus_used for n in cluster.client.cluster().nodes), "free nodes")


def test_whole_requests_get_gpus_of_their_own(cluster, place):
    trials = place(4, gpus=2)
    assert [len(gpus) for gpus in trials] == [2, 2, 2, 2]
    assert sorted(gpu for gpus in trials for gpu in gpus) == [
        (node, gpu) for node in "ab" for gpu in "0123"
    ]
    assert place(1, gpus=0) == [[]]

    def use():
        nodes = cluster.client.cluster().nodes
        return sum(n.cpus_used for n in nodes), sorted(n.gpus_used for n in nodes)

    eventually(lambda: use() == (5, [0, 0, 4, 4]), "the nodes to show their use")


def test_halves_share_a_gpu_and_auto_spreads_over_others(place):
    halves = Counter(gpu for [gpu] in place(4, cpus=3, gpus=0.5))
    assert sorted(node for node, _ in halves) == ["a", "b"]
    assert list(halves.values()) == [2, 2]
    spread = {gpu for [gpu] in place(2, gpus="auto")}
    assert len(spread) == 2
    assert not spread & set(halves)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "it has no token"),
        ({"RAY_AUTH_TOKEN": "another"}, "refuses its token"),
        ({"RAY_AUTH_TOKEN": "ray-secret-4711", "OLD_RAY": "1"}, "Version mismatch.*Ray: 2.0.0"),
    ],
)
def test_a_worker_that_cannot_join_says_why(cluster, tmp_path, variables, cause):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif 'OLD_RAY' in os.environ:\n    import ray\n    ray.__version__ = '2.0.0'\n"
    )
    env = {k: v for k, v in environment(home=tmp_path).items() if not k.startswith("RAY_AUTH")}
    env |= variables | {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    command = [*COMMAND, "worker", "--address", cluster.address]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 1
    assert re.search(f"error: node .+: .*{cause}", done.stderr)


def test_s3_holds_files_as_a_folder_does_and_its_errors_keep_the_secret(cluster):
    storage = Storage(cluster.storage, "files")
    storage.write("folder/a", b"first")
    storage.write("folder/b", b"")
    assert storage.names("folder") == ["folder/a", "folder/b"]
    assert [storage.read(f"folder/{name}") for name in "abc"] == [b"first", b"", None]
    storage.remove("folder")
    assert storage.names("folder") == []
    for wrong in (cluster.storage.replace(SECRET, f"{SECRET}x"), f"s3://k:{SECRET}@[bucket"):
        with pytest.raises(StorageError, match="the storage at s3://") as caught:
            Storage(wrong, "files").write("folder/a", b"second")
        assert SECRET not in str(caught.value)


def test_s3_streams_a_folder_and_keeps_it_when_a_later_write_fails(cluster, tmp_path):
    storage = Storage(cluster.storage, "streams")
    assert_streams(storage, tmp_path)
    (tmp_path / "source" / "vanished").symlink_to("nowhere")
    with pytest.raises(StorageError):
        storage.write_folder("large.zip", tmp_path / "source")
    assert storage.read_folder("large.zip", tmp_path / "target")
    assert not storage.read_folder("missing.zip", tmp_path / "target")


def test_a_sweep_resumes_from_s3_when_its_node_leaves_and_when_the_head_restarts(cluster):
    sweep = cluster.client.submit(toy_spec(epochs=50, sleep=0.25, top={"resources": {"gpus": 1}}))
    [trial] = cluster.running(sweep.id, 1, past_epoch=2)
    assert Storage(cluster.storage, sweep.id).names("checkpoints/0/0")
    assert cluster.stop_role(cluster.node_of(trial)) == 0
    cluster.wait_for_gpus(4)
    left_at = cluster.client.trial(sweep.id, 0).epochs_done
    cluster.running(sweep.id, 1, past_epoch=left_at + 1)

    assert cluster.stop_role("head") == 0
    cluster.start_role("head", "head")
    cluster.finish(sweep.id)
    assert_undisturbed(cluster, sweep.id)
    resumed_at = re.findall(r"checkpoint of epoch (\d+)", cluster.client.logs(sweep.id, 0))
    assert int(resumed_at[-1]) > left_at
    assert not (cluster.home / "sweeps").exists()
    assert_mirrored(cluster, sweep.id)

    shown = cluster.http.get(f"/sweeps/{sweep.id}", headers={"Host": "localhost:1"}).json()
    assert shown["mlflow_url"].startswith(f"http://localhost:{cluster.mlflow_port}/#/experiments/")


def test_mlflow_answers_only_the_tokens_holders(cluster):
    site = f"http://127.0.0.1:{cluster.mlflow_port}"

    def status(**request):
        url = f"{site}/ajax-api/2.0/mlflow/experiments/search"
        return httpx.post(url, json={"max_results": 1}, timeout=120, **request).status_code

    assert status(headers={"Authorization": f"Bearer {TOKEN}"}) == 200
    assert status() == status(auth=(TOKEN, "wrong")) == 401
    assert status(headers={"Authorization": "Basic not-base64"}) == 401
    assert httpx.get(site).headers["WWW-Authenticate"].startswith("Basic ")
    browser = {"Host": "gpu-box:5000", "Origin": "http://gpu-box:5000"}
    assert status(auth=("me", TOKEN), headers=browser) == 200
    assert status(auth=("me", TOKEN), headers=browser | {"Origin": "http://other.test"}) == 403
