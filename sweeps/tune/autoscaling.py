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
_PLACING_SECONDS = 1.5
"""Ray tries a pending group at least once a second."""


class Demand:
    """A group that is removed while Ray is placing it keeps its CPUs and GPUs for good.

    So groups are removed only once the free resources have stood still, and the pending ones go
    first, since the others' resources would let them be placed.
    """

    def __init__(self) -> None:
        self._groups: list[tuple[Resources, Any]] = []
        self._quiet_until = self._changed_at = 0.0
        self._seen: object = None

    def show(self, wanted: Sequence[Resources]) -> None:
        """Call this often, since a group that is placed holds what real workers need."""
        now, table = time.monotonic(), ray.util.placement_group_table
        placed = [group.id for _, group in self._groups if table(group)["state"] == "CREATED"]
        free = ray.available_resources() if self._groups else {}
        if (seen := (placed, free.get("CPU"), free.get("GPU"))) != self._seen:
            self._seen, self._changed_at = seen, now
        if placed:
            self._quiet_until = now + _SETTLE_SECONDS
        missing = Counter(wanted if now >= self._quiet_until else ())
        kept = []
        for resources, group in sorted(self._groups, key=lambda pair: pair[1].id in placed):
            missing[resources] -= 1
            if missing[resources] >= 0 or now - self._changed_at < _PLACING_SECONDS:
                kept.append((resources, group))
            else:
                ray.util.remove_placement_group(group)
        for resources in missing.elements():
            group = ray.util.placement_group(
                resources.bundles,
                resources.strategy,
                bundle_label_selector=resources.label_selectors,
            )
            kept.append((resources, group))
            self._changed_at = now
        self._groups = kept
