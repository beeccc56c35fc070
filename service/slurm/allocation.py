"""The nodes of the job that this process is in, and the step that runs on each of them."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from depthsweep.service.slurm import commands
from depthsweep.service.slurm.commands import Job
from depthsweep.sweeps.domain.errors import Unavailable

_OF_THE_TASKS = re.compile(r"SLURM_(NTASKS\w*|NPROCS|TASKS_PER_NODE|\w+_PER_TASK|DISTRIBUTION)")
_OF_A_RANK = re.compile(r"SLURM_(?!(CONF|CONF_SERVER|TMPDIR|JOB_ID|JOBID)$)\w+|(SLURMD|PMIX?)_\w+")
_NAME_GPUS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")


@dataclass(frozen=True)
class Run:
    """A job keeps its id when it is requeued."""

    job: Job
    restarts: int

    @classmethod
    def of_this_process(cls) -> Self | None:
        """None also in the shell of `salloc`, which is on the login node and outlives its job."""
        if not (job := os.environ.get("SLURM_JOB_ID")) or "SLURMD_NODENAME" not in os.environ:
            return None
        if array := os.environ.get("SLURM_ARRAY_JOB_ID"):  # One task's id names the whole array.
            job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
        origin = os.environ.get("SLURM_CLUSTER_NAME")
        return cls(Job(job, origin=origin), int(os.environ.get("SLURM_RESTART_COUNT", 0)))


def node_count(variables: Mapping[str, str]) -> int:
    return int(variables["SLURM_JOB_NUM_NODES"])


def head_address(variables: Mapping[str, str]) -> str:
    """A free port, on loopback unless other nodes must reach it."""
    ip = "127.0.0.1"
    try:
        if node_count(variables) > 1:
            nodes = commands.node_addresses(variables["SLURM_JOB_NODELIST"])
            other = next(at for name, at in nodes.items() if name != variables["SLURMD_NODENAME"])
            # A node's own name often resolves to loopback. This finds the route, and sends nothing.
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((other, 9))
                ip = probe.getsockname()[0]
        with socket.create_server((ip, 0)) as listener:
            return f"{ip}:{listener.getsockname()[1]}"
    except OSError as error:
        raise Unavailable(f"found no IPv4 address for Ray's head: {error}") from error


def step(command: Sequence[str], variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that run it once on each node, with all that the job has there.

    That holds however the user's options have divided the job into tasks.
    """
    count = node_count(variables)
    shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole"]
    manner = ["--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--input=all"]
    kept = {name: value for name, value in variables.items() if not _OF_THE_TASKS.fullmatch(name)}
    return ["srun", *shape, *manner, "--export=ALL", *command], kept


def own_share(variables: Mapping[str, str]) -> tuple[int, int | None]:
    """This node's CPUs and GPUs, where None leaves those to `CUDA_VISIBLE_DEVICES`.

    Without cgroups, a job that was given no GPU sees all of them, and must take none.
    """
    has_gpus = any(variables.get(name) for name in _NAME_GPUS)
    return int(variables["SLURM_CPUS_ON_NODE"]), None if has_gpus else 0


def hide_from_trials() -> dict[str, str]:
    """Lightning and others would take each trial for a rank of the job. Returns all as it was."""
    before = dict(os.environ)
    for name in filter(_OF_A_RANK.fullmatch, before):
        del os.environ[name]
    return before
