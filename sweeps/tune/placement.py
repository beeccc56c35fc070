"""Where a worker's ranks are: itself in the first bundle of its placement group, and an actor in
each of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from depthsweep.sweeps.domain.hardware import GpuFault, Resources
from depthsweep.sweeps.tune.answers import answer_of
from depthsweep.sweeps.tune.environment import restore_home
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.gpu.probe import Probed, probe
from depthsweep.trainers.interface import Crashed, Host
from depthsweep.trainers.script.follower import Follower

_ANSWER_SECONDS = 120


@dataclass(frozen=True)
class _Bundle:
    node_id: str
    address: str
    gpus: tuple[str, ...]


def _own_bundle() -> _Bundle:
    context = ray.get_runtime_context()
    gpus = tuple(context.get_accelerator_ids()["GPU"])
    return _Bundle(context.get_node_id(), ray.util.get_node_ip_address(), gpus)


class _Agent:
    """Holds one rank's bundle. The first on a node also runs that node's ranks."""

    def __init__(self) -> None:
        restore_home()
        self._follower = Follower()

    def bundle(self) -> _Bundle:
        return _own_bundle()

    def probe(self, gpu: str) -> Probed:
        return probe(gpu)

    def follow(self, method: str, *arguments: Any) -> Any:
        return getattr(self._follower, method)(*arguments)


def _ask(method: Any, *arguments: Any) -> Any:
    try:
        return answer_of(method.remote(*arguments), _ANSWER_SECONDS)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise Crashed(f"a node of the trial's ranks was lost: {first_line(error)}") from error


class Placement:
    def __init__(self, resources: Resources) -> None:
        self._shared = 0 < resources.gpus < 1
        group = ray.util.get_current_placement_group()
        agent = ray.remote(num_cpus=resources.cpus, num_gpus=resources.gpus)(_Agent)
        places = (PlacementGroupSchedulingStrategy(group, k) for k in range(1, resources.processes))
        self._agents = [agent.options(scheduling_strategy=place).remote() for place in places]
        self._bundles = [_own_bundle(), *(_ask(agent.bundle) for agent in self._agents)]
        self.nodes = frozenset(bundle.node_id for bundle in self._bundles)
        self.hosts = self._hosts()

    def _hosts(self) -> list[Host]:
        on_node: dict[str, list[int]] = {}
        for index, bundle in enumerate(self._bundles):
            on_node.setdefault(bundle.node_id, []).append(index)
        return [
            Host(
                address=self._bundles[first].address,
                ranks=1 + len(rest),
                gpus=tuple(gpu for index in (first, *rest) for gpu in self._bundles[index].gpus),
                follower=partial(_ask, self._agents[first - 1].follow) if first else None,
            )
            for first, *rest in on_node.values()
        ]

    def probe_gpus(self, open_here: bool = False) -> tuple[list[GpuFault], bool]:
        """The faults, and whether a GPU that we would share cannot be shared."""
        probers: list[Callable[[str], Probed]] = [partial(probe, shared=self._shared or open_here)]
        probers += [partial(_ask, agent.probe) for agent in self._agents]
        found = [
            (bundle.node_id, gpu, prober(gpu))
            for bundle, prober in zip(self._bundles, probers, strict=True)
            for gpu in bundle.gpus
        ]
        faults = [GpuFault(node_id=n, gpu=gpu, reason=p.fault) for n, gpu, p in found if p.fault]
        return faults, any(probed.cannot_be_shared for *_, probed in found)

    def gpu_faults(self, open_here: bool) -> list[GpuFault]:
        try:
            return self.probe_gpus(open_here)[0]
        except Crashed:
            return []
