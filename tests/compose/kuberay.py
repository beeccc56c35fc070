"""The KubeRay example's three pods, as containers of our image that start as KubeRay starts them.

There is no Kubernetes here, so nothing scales. `make test-compose` runs this file.
"""

import socket
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest
from ruamel.yaml import YAML

from depthsweep.service.client import Client
from tests.compose.project import ROOT, Project, run
from tests.support.stack import eventually

NAME, TOKEN = "depthsweep-test-kuberay", "token-secret-4711"
IMAGE, HEAD = "depthsweep-test:local", "depthsweep-head-svc"
CLUSTER, DEPLOYMENT = YAML(typ="safe").load_all(ROOT / "examples/kuberay/cluster.yaml")
GROUPS = {HEAD: CLUSTER["spec"]["headGroupSpec"], "worker": CLUSTER["spec"]["workerGroupSpecs"][0]}


def container_of(group):
    return group["template"]["spec"]["containers"][0]


def ray_command(group, *flags):
    flags += tuple(f"--{name}={value}" for name, value in group["rayStartParams"].items())
    steps = [*container_of(group).get("args", []), f"ray start --block {' '.join(flags)}"]
    return ["/bin/bash", "-c", "--", " && ".join(steps)]


def address_of(pod):
    template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
    return run("docker", "inspect", "--format", template, f"{NAME}-{pod}")


def passes(probe, address):
    """As the kubelet asks: from outside, at the pod's own address."""
    with suppress(OSError, httpx.TransportError):
        if get := probe.get("httpGet"):
            url = f"http://{address}:{get['port']}{get['path']}"
            return httpx.get(url, trust_env=False).is_success
        socket.create_connection((address, probe["tcpSocket"]["port"]), timeout=5).close()
        return True
    return False


@pytest.fixture(scope="module")
def pods():
    """Their addresses."""
    Project("depthsweep-test", "docker-compose.yml", "docker/cpu.yml")("build", "worker")
    service = container_of(DEPLOYMENT["spec"])
    commands = {
        HEAD: ray_command(GROUPS[HEAD], "--head"),
        "worker": ray_command(
            GROUPS["worker"], f"--address={HEAD}:6379", "--num-cpus=1", "--num-gpus=1"
        ),
        "service": service["args"],
    }
    with ExitStack() as cleanup:
        for kind, options in (("network", ["--internal"]), ("volume", [])):
            run("docker", kind, "create", *options, NAME)
            cleanup.callback(run, "docker", kind, "rm", NAME)
        for pod, command in commands.items():
            container = container_of(GROUPS[pod]) if pod in GROUPS else service
            options = [f"--env={e['name']}={e.get('value', TOKEN)}" for e in container["env"]]
            options += [f"--name={NAME}-{pod}", f"--network={NAME}", f"--network-alias={pod}"]
            options += [f"--volume={NAME}:/storage", "--shm-size=8g", "--detach"]
            run("docker", "run", *options, IMAGE, *command)
            cleanup.callback(run, "docker", "rm", "--force", f"{NAME}-{pod}")
            cleanup.callback(subprocess.run, ["docker", "logs", "--tail=30", f"{NAME}-{pod}"])
            address = address_of(pod)
            eventually(lambda c=container, a=address: passes(c["readinessProbe"], a), pod, 300)
        yield {pod: address_of(pod) for pod in commands}


def test_the_ray_pods_count_as_alive_and_could_run_the_autoscaler(pods):
    for pod, group in GROUPS.items():
        assert passes(container_of(group)["livenessProbe"], pods[pod])
    imports = "import ray.autoscaler._private.kuberay.run_autoscaler, ray.autoscaler.v2.monitor"
    run("docker", "exec", f"{NAME}-{HEAD}", "python", "-c", imports)
    # The init container of each worker waits for this.
    run("docker", "exec", f"{NAME}-worker", "ray", "health-check", f"--address={HEAD}:6379")


def test_a_sweep_runs_on_the_worker(pods):
    client = Client(f"http://{pods['service']}:8000", TOKEN)
    parameters = {"depth": 6, "width": 8, "epochs": 1}
    sweep = client.submit({"dataset": "digits", "parameters": parameters, "resources": {"gpus": 0}})
    eventually(lambda: client.sweep(sweep.id).state == "finished", "the sweep", 300)
