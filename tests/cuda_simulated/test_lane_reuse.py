"""Lanes that are kept between trials, and networks that must not be captured."""

import pytest
import torch
from torch import nn

from depthsweep.trainers.loop import spare_lanes
from tests.cuda_simulated.simulator import counts
from tests.trainers.loop import odd_networks as odd
from tests.trainers.toys import Perceptron, packed, started, to_the_end, toy_data

KEPT = {"context": {"gpus": 1}, "data": toy_data(fingerprint="lane reuse"), "epochs": 1}


@pytest.fixture(autouse=True)
def no_spare_lanes(monkeypatch):
    monkeypatch.setattr(spare_lanes, "IDLE_SECONDS", 3600)
    spare_lanes.release_if_idle()
    yield
    spare_lanes.release_if_idle()


def run(**options):
    """The trial's details, and the calls that it made."""
    before = counts()
    with started(**KEPT | options) as training:
        to_the_end(training)
    return training.details(), counts() - before


def graphs_alive():
    return counts()["graphs made"] - counts()["graphs destroyed"]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_later_trials_capture_nothing_and_stall_nobody(optimizer):
    trials = [
        run(optimizer=optimizer, seeds=(n,), p_s=1 - n / 9, p_h=n / 9, weight_decay=n / 9)
        for n in range(4)
    ]
    assert {details["execution"] for details, _ in trials} == {"CUDA graph"}
    # The step, the statistics and each epoch's two evaluations, then the two final ones.
    assert [calls["graphs made"] for _, calls in trials] == [4, 2, 0, 0]
    assert not any(calls["cudaFree"] for _, calls in trials)
    stalls = {"cudaMalloc", "cudaHostAlloc", "cudaStreamSynchronize", "cudaDeviceSynchronize"}
    assert not trials[-1][1].keys() & {*stalls, "operations on the default stream"}


def test_more_shapes_than_streams_come_and_go_beside_replays():
    trials = [{"depth": 5, "fc_units": 2 + n % 20, "seeds": (0, 1, 2)} for n in range(30)]
    before = graphs_alive(), torch.cuda.memory_reserved()
    assert list(map(len, packed(trials, at_once=8, **KEPT))) == [2] * 30
    assert graphs_alive() > before[0]
    spare_lanes.release_if_idle()
    assert (graphs_alive(), torch.cuda.memory_reserved()) == before


def test_an_idle_worker_gives_all_its_memory_back(monkeypatch):
    before = torch.cuda.mem_get_info()
    run()
    assert torch.cuda.mem_get_info() < before
    monkeypatch.setattr(spare_lanes, "IDLE_SECONDS", 0)
    run()
    spare_lanes._idle_timer.join()
    assert torch.cuda.mem_get_info() == before


def test_on_a_crowded_gpu_a_new_shape_displaces_the_spares():
    before = graphs_alive()
    run(width=3)
    ballast = torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")
    _, calls = run(width=5)
    assert calls["cudaFree"] and graphs_alive() == before + 4
    del ballast


class Hungry(nn.Module):
    """Takes a share of the GPU's memory, either in each step or once and for good."""

    def __init__(self, share, *, once):
        super().__init__()
        self.share, self.once, self.held = share, once, None

    def forward(self, x):
        if x.is_cuda and self.held is None:
            total = torch.cuda.get_device_properties(x.device).total_memory
            taken = x.new_empty(int(self.share * total), dtype=torch.uint8)
            self.held = taken if self.once else None
        return x


def test_a_trial_that_needs_a_spares_memory_gets_it():
    before = graphs_alive()
    run(trainer=odd.Behind(lambda _: Hungry(0.12, once=False)))
    free, total = torch.cuda.mem_get_info()
    assert graphs_alive() > before and free > total / 2
    details, _ = run(trainer=odd.Behind(lambda _: Hungry(0.9, once=True)))
    assert details["execution"] == "CUDA graph" and graphs_alive() == before


@pytest.mark.parametrize("source", odd.DRAWS)
def test_a_network_that_draws_on_the_host_is_never_captured(source):
    details, calls = run(trainer=odd.Behind(lambda _: odd.SometimesHalved(source)))
    assert details["execution"].startswith(f"eager, because the network draws from {source},")
    assert not calls["capture"]


def test_draws_on_the_host_depend_on_the_seed_alone():
    def draws(seeds):
        drawn, layer = [], nn.Identity()

        def draw(layer, *_):
            if layer.training:
                drawn.append([draw() for draw in odd.DRAWS.values()])

        layer.register_forward_hook(draw)
        run(seeds=seeds, trainer=odd.Behind(lambda _: layer))
        return drawn[-4 * len(seeds) :]  # The epoch's steps, which the lanes take in turn.

    together = draws((4, 9))
    assert together[::2] == draws((4,)) != together[1::2] == draws((9,))


@pytest.mark.parametrize(
    ("trainer", "named"),
    [
        (Perceptron(), None),
        (odd.Behind(lambda _: odd.Centred(in_place=False)), None),
        (
            odd.Behind(lambda _: nn.Sequential(nn.PReLU(), nn.AdaptiveAvgPool2d(4))),
            ["adaptive_avg_pool2d"],
        ),
    ],
)
def test_a_plug_in_is_reused_and_its_nondeterministic_operations_are_named(trainer, named):
    for graphs in 3, 2:
        details, calls = run(trainer=trainer)
        assert details.get("nondeterministic_operations") == named
        assert calls["graphs made"] == graphs
