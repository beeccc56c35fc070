"""When the groups that show demand are removed. `tests/cluster` has Ray's real autoscaler."""

from types import SimpleNamespace

import pytest

from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.tune import autoscaling


class PlayedRay:
    """Like Ray, it places pending groups some time after GPUs come free."""

    def __init__(self):
        self.util, self.states, self.gpus, self.made, self.now = self, {}, 0, 0, 100.0

    def placement_group(self, bundles, strategy, bundle_label_selector):
        self.made += 1
        self.states[self.made] = "PENDING"
        return SimpleNamespace(id=self.made)

    def placement_group_table(self, group):
        return {"state": self.states[group.id]}

    def available_resources(self):
        return {"GPU": self.gpus - list(self.states.values()).count("CREATED")}

    def remove_placement_group(self, group):
        could_be_placed = self.states[group.id] == "PENDING" and self.available_resources()["GPU"]
        assert not could_be_placed, "Ray could lose a GPU here"
        del self.states[group.id]

    def half_a_second(self):
        self.now += 0.5
        for key, state in self.states.items():
            if self.now % 1 == 0 and state == "PENDING" and self.available_resources()["GPU"]:
                self.states[key] = "CREATED"


@pytest.mark.parametrize("still_wanted", [0, 5])
@pytest.mark.parametrize("ticks_before", [6, 7])
def test_no_group_is_removed_while_ray_may_be_placing_it(monkeypatch, still_wanted, ticks_before):
    ray = PlayedRay()
    monkeypatch.setattr(autoscaling, "ray", ray)
    monkeypatch.setattr(autoscaling, "time", SimpleNamespace(monotonic=lambda: ray.now))
    demand = autoscaling.Demand()

    def show(count, ticks):
        for _ in range(ticks):
            demand.show([Resources(1, 1)] * count)
            ray.half_a_second()

    show(7, ticks_before)
    assert list(ray.states.values()) == ["PENDING"] * 7
    ray.gpus = 2  # A sweep was cancelled, or a node has joined.
    show(still_wanted, 7)
    assert ray.states == {}
