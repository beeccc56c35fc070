"""Takes a faulty GPU out of use until it opens again.

Ray can neither drop a GPU nor be asked for a given one. So actors ask for a share of any GPU on
the node until one gets the faulty GPU, and that one stays. It outlives the driver, and its name
tells the service of the fault.
"""

import json
import logging
import os
import secrets
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.tune.answers import answer_of
from depthsweep.trainers.gpu.probe import probe

NAMESPACE = "depthsweep-faulty-gpus"
RECHECK_SECONDS = 15
_PATIENCE_SECONDS = 10
_UNCLAIMED_SECONDS = 120


def fault_of(actor_name: str) -> GpuFault:
    return GpuFault(**json.loads(actor_name.partition(" ")[2]))


class _Holder:
    def __init__(self, gpu: str) -> None:
        self._holds_it = gpu in ray.get_runtime_context().get_accelerator_ids()["GPU"]
        threading.Thread(target=self._stay, args=(gpu,), daemon=True).start()

    def holds_it(self) -> bool:
        return self._holds_it

    def _stay(self, gpu: str) -> None:
        # One on a good GPU is ended by its driver, unless that dies first.
        time.sleep(RECHECK_SECONDS if self._holds_it else _UNCLAIMED_SECONDS)
        while self._holds_it and probe(gpu).fault:
            time.sleep(RECHECK_SECONDS)
        os._exit(0)


def hold(fault: GpuFault, share: float) -> None:
    """Call this once the worker that had that `share` of the GPU has been ended."""
    logging.warning("taking a GPU out of use on the node %s: %s", fault.node_id, fault)
    holder = ray.remote(
        num_cpus=0,
        num_gpus=share,
        lifetime="detached",
        namespace=NAMESPACE,
        scheduling_strategy=NodeAffinitySchedulingStrategy(fault.node_id, soft=False),
    )(_Holder)
    # If another worker gets to the GPU first, that will find the fault in its turn.
    with suppress(RayError), ExitStack() as on_other_gpus:
        while True:
            name = f"{secrets.token_hex(8)} {json.dumps(asdict(fault))}"
            actor = holder.options(name=name).remote(fault.gpu)
            with ExitStack() as ending:
                ending.callback(ray.kill, actor)
                if answer_of(actor.holds_it.remote(), _PATIENCE_SECONDS):
                    ending.pop_all()
                    return
                on_other_gpus.push(ending.pop_all())
