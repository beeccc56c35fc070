import pytest
import torch
from torch import nn

from depthsweep.trainers.loop import graph
from depthsweep.trainers.loop.lane import Lane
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
    ],
)
def test_the_graph_trains_as_the_eager_step_does(options, monkeypatch):
    with started((0, 1), context=GPU, **options) as training:
        captured = to_the_end(training)
        assert training.details()["execution"] == "CUDA graph"
    monkeypatch.setattr(graph, "capture_for", lambda _: None)
    assert losses(captured) == close_to(history((0, 1), context=GPU, **options))


def test_a_deep_network_passes_the_check_under_the_settings_of_real_trials(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)
    sizes = {"depth": 54, "width": 16, "fc_units": 300, "batch_size": 64}
    with started((0, 1), data=toy_data((1, 16, 16), 200), context=GPU, **sizes) as training:
        training.train_epoch()
        assert training.details()["execution"] == "CUDA graph"
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


def test_with_no_noise_a_gpu_trains_as_a_cpu_does():
    options = {"p_s": 1.0, "p_h": 0.0, "optimizer": "sgd"}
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
    shared = {"context": GPU, "data": toy_data((1, 16, 16), 600, fingerprint="toy")}
    alone = [history(**shared | kind) for kind in kinds]
    # More trials than there are streams, so that those are used again.
    assert packed(kinds * 6, at_once=16, **shared) == alone * 6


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
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    history((0, 1, 2), context=GPU, width=64)
    assert torch.cuda.memory_allocated() <= before[0]
    assert torch.cuda.memory_reserved() <= before[1]
