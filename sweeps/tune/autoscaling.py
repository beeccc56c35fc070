"""Shows Ray's autoscaler the workers that sweeps are waiting for.

Each is a pending placement group. `request_resources` would not do: the autoscaler meets such a
request wholly or not at all, so a sweep larger than the cluster's limit would get no node.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray

from depthsweep.sweeps.domain.hardware import Resources

_SETTLE_SECONDS = 5.0


class Demand:
    def __init__(self) -> None:
        self._groups: list[tuple[Resources, Any]] = []
        self._quiet_until = 0.0

    def show(self, wanted: Sequence[Resources]) -> None:
        """Call this often, since a group that is placed holds what real workers need."""
        states = (ray.util.placement_group_table(group)["state"] for _, group in self._groups)
        if "CREATED" in states:
            self._quiet_until = time.monotonic() + _SETTLE_SECONDS
        missing = Counter(wanted if time.monotonic() >= self._quiet_until else ())
        kept = []
        for resources, group in self._groups:
            missing[resources] -= 1
            if missing[resources] >= 0:
                kept.append((resources, group))
            else:
                ray.util.remove_placement_group(group)
        for resources in missing.elements():
            group = ray.util.placement_group(resources.bundles, resources.strategy)
            kept.append((resources, group))
        self._groups = kept
