import pytest
import torch
from torch import nn

from depthsweep.trainers.interface import Diverged
from depthsweep.trainers.loop import graph, spare_lanes
from depthsweep.trainers.loop.lane import Lane
from tests.trainers.loop import odd_networks as odd
from tests.trainers.toys import (
    Perceptron,
    history,
    packed,
    replicate,
    started,
    to_the_end,
    toy_data,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

GPU = {"gpus": 1}
KEPT = toy_data((1, 16, 16), 600, fingerprint="toy")
"""With a fingerprint, so that its lanes are kept for later trials."""


class Peeking(nn.Module):
    def forward(self, x):
        return x / max(1.0, x.abs().max().item())


class Uncapturable(Perceptron):
    def build(self, params, data):
        return nn.Sequential(Peeking(), super().build(params, data))


def losses(epochs):
    return [loss for epoch in epochs for loss in epoch["train_loss"]]


def close_to(epochs):
    return pytest.approx(losses(epochs), rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "sgd"},
        {"trainer": Perceptron()},
        {"arch": "stochastic_depth", "conv_bn": True, "augment": True, "log_gradients": True},
        {"arch": "highway", "block": "pre_activation", "widen": 2},
        {"weight_averaging": 0.3, "conv_bn": True},
    ],
)
def test_the_graph_trains_as_the_eager_step_does(options, monkeypatch):
    with started((0, 1), context=GPU, **options) as training:
        captured = to_the_end(training)
        assert training.details()["execution"] == "CUDA graph"
    monkeypatch.setattr(graph, "capture_for", lambda _: None)
    assert losses(captured) == close_to(history((0, 1), context=GPU, **options))


def test_a_deep_network_passes_the_check_under_the_settings_of_real_trials():
    assert not torch.backends.cuda.matmul.allow_tf32  # torch's default
    sizes = {"depth": 54, "width": 16, "fc_units": 300, "batch_size": 64}
    with started((0, 1), data=toy_data((1, 16, 16), 200), context=GPU, **sizes) as training:
        training.train_epoch()
        assert training.details()["execution"] == "CUDA graph"
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    "decay", [{}, {"weight_decay": 1.0}, {"optimizer": "adamw", "lr": 1e-4, "weight_decay": 500.0}]
)
def test_with_no_noise_a_gpu_trains_as_a_cpu_does(decay):
    options = {"p_s": 1.0, "p_h": 0.0, "optimizer": "sgd"} | decay
    on_cpu = losses(history(**options))
    assert losses(history(context=GPU, **options)) == pytest.approx(on_cpu, rel=0.02)


@pytest.mark.parametrize("gpus", [1, 2])
def test_replicates_side_by_side_equal_separate_ones(gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} CUDA devices")
    together = history((3, 1, 4), context={"gpus": gpus})
    for number, seed in enumerate((3, 1, 4)):
        assert replicate(together, number) == history((seed,), context=GPU)


def test_packed_trials_equal_unpacked_ones_to_the_last_bit():
    kinds = [
        {"epochs": 1},
        {"depth": 54, "width": 16, "p_s": 0.5, "augment": True},
        {"seeds": (1, 2), "optimizer": "sgd", "batch_size": 7},
        {"trainer": Perceptron()},
        {"trainer": Uncapturable()},
        {"arch": "stochastic_depth", "conv_bn": True, "log_gradients": True},
    ]
    shared = {"context": GPU, "data": KEPT}
    alone = [history(**shared | kind) for kind in kinds]
    # More trials than there are streams, so that those are used again.
    assert packed(kinds * 6, at_once=16, **shared) == alone * 6


def in_a_fresh_lane(**options):
    spare_lanes.release_if_idle()
    return history(**{"context": GPU, "data": KEPT} | options)


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_a_reused_lane_equals_a_fresh_one_to_the_last_bit(optimizer, monkeypatch):
    shape = {"optimizer": optimizer, "eval_shortcuts": "expected", "context": GPU, "data": KEPT}
    trial = shape | {"seeds": (3,), "p_s": 0.6, "p_h": 0.3, "weight_decay": 0.05}
    fresh = in_a_fresh_lane(**trial)
    in_a_fresh_lane(**shape, p_s=1.0, p_h=0.0, epochs=1)
    monkeypatch.setattr(Lane, "__init__", None)  # No other lane can be built.
    with pytest.raises(Diverged):
        history(**shape, lr=1e30, weight_decay=1e30)
    assert [history(**trial), history(**trial)] == [fresh, fresh]


def test_lanes_pass_between_threads_beside_running_neighbours():
    trials = [
        {"seeds": (n,), "p_s": 1 - n / 99, "p_h": n / 99, "weight_decay": n / 99}
        | {"depth": 8 + n % 3, "epochs": 1 + n % 2}
        for n in range(48)
    ]
    alone = [in_a_fresh_lane(**trial) for trial in trials]
    assert packed(trials, at_once=8, context=GPU, data=KEPT) == alone


@pytest.mark.parametrize("source", odd.DRAWS)
def test_a_network_that_draws_on_the_host_trains_eagerly_from_its_own_seed(source):
    options = {"trainer": odd.Behind(lambda _: odd.SometimesHalved(source)), "context": GPU}
    with started((4, 9), data=KEPT, **options) as training:
        together = to_the_end(training)
        assert f"eager, because the network draws from {source}" in training.details()["execution"]
    assert replicate(together, 1) == history((9,), data=KEPT, **options)


def test_a_graph_follows_a_network_that_assigns_to_its_buffers():
    in_place = history(trainer=odd.Behind(lambda _: odd.Centred(True)), context=GPU)
    with started(trainer=odd.Behind(lambda _: odd.Centred(False)), context=GPU) as training:
        assert losses(to_the_end(training)) == close_to(in_place)
        assert training.details()["execution"] == "CUDA graph"


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    with started((0, 1), context=GPU) as first:
        before = [first.train_epoch()]
        first.save(tmp_path)
    with started((0, 1), context=GPU) as second:
        second.restore(tmp_path)
        resumed = before + to_the_end(second)
    assert resumed == history((0, 1), context=GPU)


def test_no_step_waits_for_the_gpu(monkeypatch):
    advance = Lane.advance

    def forbidding_waits(lane, step):
        torch.cuda.set_sync_debug_mode("error")
        try:
            advance(lane, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with started((0, 1), context=GPU) as training:
        training.train_epoch()
        monkeypatch.setattr(Lane, "advance", forbidding_waits)
        assert training.train_epoch() is not None


def test_a_network_that_cannot_be_captured_trains_eagerly():
    with started((0, 1), trainer=Uncapturable(), context=GPU) as training:
        assert len(to_the_end(training)) == 4
        assert training.details()["execution"].startswith("eager, because capture failed")
    with started(context=GPU) as training:
        training.train_epoch()
        assert training.details()["execution"] == "CUDA graph"


def test_memory_returns_to_its_starting_level():
    history(context=GPU)  # What torch keeps for the life of the process is allocated here.
    spare_lanes.release_if_idle()
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    history((0, 1, 2), context=GPU, width=64, data=KEPT)
    spare_lanes.release_if_idle()
    assert torch.cuda.memory_allocated() <= before[0]
    assert torch.cuda.memory_reserved() <= before[1]
