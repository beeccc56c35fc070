"""Ray's own head and autoscaler, whose stand-in for a cloud starts its nodes on this machine."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from depthsweep.sweeps.tune.environment import head_environment, ray_environment
from tests.support.cluster import Cluster
from tests.support.stack import eventually, toy_spec

HEAD_ID, HEAD = "f" * 51 + "00000", "ray.head.default"
"""What the stand-in takes its head to be."""


def cloud(address):
    stand_in = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    switches = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"
    return {
        "cluster_name": "test",
        "provider": {"type": "external", "module": stand_in, "gcs_address": address}
        | dict.fromkeys([*switches, "launch_multiple"], True),
        **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "max_workers": 2,
        "idle_timeout_minutes": 0.2,
        "head_node_type": HEAD,
        "available_node_types": {
            HEAD: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2},
        },
    }


@pytest.fixture
def cluster(tmp_path, short_folder):
    made = Cluster(tmp_path / "home")
    (tmp_path / "cloud.yaml").write_text(json.dumps(cloud(made.address)))
    variables = ray_environment(None, single_node=True) | head_environment(tmp_path / "head")
    variables |= dict.fromkeys(
        ["RAY_OVERRIDE_NODE_ID_FOR_TESTING", "RAY_CLOUD_INSTANCE_ID"], HEAD_ID
    )
    variables |= {
        "RAY_FAKE_CLUSTER": "1",
        # Without it, an autoscaler that first looks after the head is up fails at every turn.
        "RAY_NODE_TYPE_NAME": HEAD,
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_TMPDIR": short_folder,
    }
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=0"]
    command += [f"--port={made.address.partition(':')[2]}", "--include-dashboard=false"]
    command += [f"--autoscaling-config={tmp_path / 'cloud.yaml'}", "--include-log-monitor=false"]
    with made.log.open("ab") as log:
        head = subprocess.Popen(command, env=made.env | variables, stdout=log, stderr=log)
    try:
        made.roles["head"] = head
        ray_logs = Path(short_folder, "ray", "session_latest", "logs")
        made.log_files += [(ray_logs, "monitor.log"), (ray_logs, "raylet*.err")]
        yield made.start()
    finally:
        made.process.terminate()
        made.process.wait(120)
        made.kill(made.processes())
        head.wait()


@pytest.fixture
def short_folder():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield folder


def test_a_sweep_grows_the_cluster_from_no_gpu_to_its_limit_and_lets_it_shrink(cluster):
    def gpus():
        return sum(node.gpus for node in cluster.client.cluster().nodes)

    assert gpus() == 0
    sweep = cluster.client.submit(
        toy_spec(x=list(range(9)), epochs=9999, sleep=0.5, top={"resources": {"gpus": 1}})
    )
    # On a busy machine Ray may give up on a node that starts slowly, and launch another.
    cluster.running(sweep.id, 2, timeout=480)
    assert gpus() == 2
    cluster.client.cancel(sweep.id)
    eventually(lambda: gpus() == 0, "the idle nodes to be ended")
