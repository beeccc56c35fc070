"""Every way of combining the Compose files, as Compose itself reads them. Needs no engine."""

import os
import re

import pytest

from depthsweep.trainers.gpu.builds import why_driver_too_old
from tests.compose.project import ROOT, Project, find_compose

STACK, WORKER = "docker-compose.yml", "docker/worker.yml"
CPU, MULTI_NODE = "docker/cpu.yml", "docker/multi-node.yml"
VARIANTS = [
    (STACK,),
    (STACK, CPU),
    (STACK, MULTI_NODE),
    (STACK, CPU, MULTI_NODE),
    (WORKER,),
    (WORKER, CPU),
]
CLUSTER = {"DEPTHSWEEP_HEAD_IP": "127.0.0.2", "RAY_AUTH_TOKEN": "token"}


@pytest.fixture(autouse=True)
def compose():
    if find_compose() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Docker Compose")


def services(*files, **variables):
    return Project("depthsweep", *files, **variables).config()["services"]


def test_every_file_is_in_a_variant():
    files = {f"docker/{path.name}" for path in ROOT.glob("docker/*.yml")}
    assert files | {STACK} == {file for variant in VARIANTS for file in variant}


@pytest.mark.parametrize("files", VARIANTS, ids="+".join)
def test_a_variant_is_valid_and_closed(files):
    alone = MULTI_NODE not in files and WORKER not in files
    found = services(*files, **({} if alone else CLUSTER))
    worker = found["worker"]
    gpus = worker.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices")
    all_gpus = [{"driver": "nvidia", "count": -1, "capabilities": ["gpu"]}]
    assert gpus == (None if CPU in files else all_gpus)
    assert bool(worker["build"]["args"]["TORCH_INDEX"]) == (CPU in files)
    for name, service in found.items():
        assert (service["image"] == worker["image"]) == (name != "postgres")
        if name != "secrets":
            assert service["healthcheck"]["test"]
            assert service["restart"] == "unless-stopped"
        for port in service.get("ports", []):
            assert name in ("api", "mlflow")
            assert port["host_ip"] == "127.0.0.1"
        if name in ("api", "head", "worker"):
            assert (service.get("network_mode") == "host") == (not alone)
        if name in ("head", "worker"):
            mounted = {volume["source"] for volume in service["volumes"]}
            assert mounted <= {"storage", "ray-token", "environments"}
        assert not service.get("user")
    if STACK in files:
        assert {"head", "worker", "postgres"} <= set(found["api"]["depends_on"]), "it stops first"
        assert found["api"]["environment"]["DEPTHSWEEP_PROGRAMS_DIR"] == ""
        assert alone or "--host=127.0.0.1" in found["api"]["command"]


@pytest.mark.parametrize("files", [(STACK, MULTI_NODE), (WORKER,)], ids="+".join)
def test_a_cluster_without_an_address_is_refused_by_name(files):
    with pytest.raises(AssertionError, match="DEPTHSWEEP_HEAD_IP"):
        services(*files, RAY_AUTH_TOKEN="token")


@pytest.mark.parametrize("file", [STACK, WORKER])
def test_only_with_uploads_does_the_worker_start_with_the_rights_to_separate_them(file):
    found = services(file, **CLUSTER, DEPTHSWEEP_ALLOW_CODE="true")
    assert [name for name, service in found.items() if service.get("user")] == ["worker"]
    assert found["worker"]["command"][0] == "start-worker"
    assert file == WORKER or found["api"]["environment"]["DEPTHSWEEP_ALLOW_CODE"] == "true"


@pytest.mark.parametrize("file", [STACK, WORKER])
def test_the_line_that_an_old_driver_is_told_of_picks_that_build_of_torch(file):
    advice = why_driver_too_old((12, 4), "13.0", (8, 0))
    name, value = re.search(r"put (\w+)=(\w+) in \.env", advice).groups()
    worker = services(file, **CLUSTER, **{name: value})["worker"]
    assert worker["build"]["args"]["TORCH_INDEX"].endswith("/whl/cu126")


def test_the_operators_settings_reach_the_containers(tmp_path):
    found = services(
        STACK,
        DEPTHSWEEP_BIND="0.0.0.0",
        DEPTHSWEEP_MLFLOW_PORT=5050,
        DEPTHSWEEP_PROGRAMS_DIR=tmp_path,
        DEPTHSWEEP_STORAGE="s3://bucket/sweeps",
        AWS_ACCESS_KEY_ID="key",
    )
    api, [port] = found["api"], found["mlflow"]["ports"]
    assert (port["host_ip"], port["published"]) == ("0.0.0.0", "5050")
    assert api["environment"]["DEPTHSWEEP_MLFLOW_URL"] == "http://{host}:5050"
    assert api["environment"]["DEPTHSWEEP_STORAGE"] == "s3://bucket/sweeps"
    mounts = {volume["target"]: volume["source"] for volume in api["volumes"]}
    assert mounts[api["environment"]["DEPTHSWEEP_PROGRAMS_DIR"]] == str(tmp_path)
    assert found["worker"]["environment"]["AWS_ACCESS_KEY_ID"] == "key"


@pytest.mark.parametrize("files", [(STACK,), (STACK, MULTI_NODE), (WORKER,)], ids="+".join)
def test_the_ranks_settings_reach_the_worker(files):
    given = {"NCCL_SOCKET_IFNAME": "=ib0", "NCCL_P2P_DISABLE": "1", "GLOO_SOCKET_IFNAME": "eth1"}
    found = services(*files, **CLUSTER, **given)["worker"]["environment"]
    assert given.items() <= found.items()
    assert found["NCCL_IB_HCA"] is None, "one that is not given stays unset"
