"""Compose projects, driven as an operator would."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from depthsweep.service.client import Client
from tests.support.stack import Stack, free_port

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.prefix, "programs", "bin")


def find_compose():
    if found := shutil.which("docker-compose", path=PROGRAMS):
        return [found]
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not subprocess.run([*plugin, "version"]).returncode:
        return plugin
    return None


def run(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT} | options
    done = subprocess.run(command, timeout=3600, **options)
    assert done.returncode == 0, (done.stdout or b"")[-2000:].decode() + done.stderr.decode()
    return (done.stdout or b"").decode().strip()


class Project:
    def __init__(self, name, *files, **variables):
        self.name, self.files, self.variables = name, list(files), variables

    def __call__(self, *arguments, **options):
        # Nothing of the operator's own settings may reach a project that the tests will remove.
        theirs = ("DEPTHSWEEP_", "COMPOSE_", "RAY_", "AWS_", "NCCL_", "GLOO_")
        env = {
            k: v for k, v in os.environ.items() if not k.startswith(theirs) or k.endswith("_IMAGE")
        }
        env |= {name: str(value) for name, value in self.variables.items()}
        command = [*find_compose(), f"--project-name={self.name}", f"--env-file={os.devnull}"]
        command += [f"--file={file}" for file in self.files]
        return run(*command, *arguments, env=env, **options)

    def config(self):
        return json.loads(self("config", "--format=json"))

    def containers(self, *services):
        return json.loads(run("docker", "inspect", *self("ps", "--quiet", *services).split()))


class Deployment(Stack):
    """The stack's published ports, with `Stack`'s ways of waiting and checking."""

    def __init__(self, *files, **variables):
        self.port, self.mlflow_port = free_port(), free_port()
        ports = {"DEPTHSWEEP_PORT": self.port, "DEPTHSWEEP_MLFLOW_PORT": self.mlflow_port}
        self.compose = Project("depthsweep-test", *files, **variables, **ports)
        self._mlflow_http = httpx.Client(timeout=60, headers={"Connection": "close"})

    def up(self, workers):
        self.compose("up", "--wait", f"--scale=worker={workers}")
        self.token = self.compose("exec", "-T", "api", "cat", "/secrets/token")
        host = self.compose.variables.get("DEPTHSWEEP_BIND", "127.0.0.1")
        self.url = f"http://{host}:{self.port}"
        self.mlflow_url = f"http://anyone:{self.token}@{host}:{self.mlflow_port}"
        self.client = Client(self.url, self.token)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120)

    def log_ends(self):
        """For a test that fails. The containers' own logs are printed as the stack is removed."""
        with suppress(Exception):
            sweep = next(iter(self.client.sweeps()))
            yield "the latest sweep", f"{sweep}\n{self.client.cluster()}"
            yield "its first trial's log", self.client.logs(sweep.id, 0)[-4000:]

    def workers(self):
        return {node.name for node in self.client.cluster().nodes if node.cpus}
