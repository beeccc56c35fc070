"""The matrix products must give what the convolutions give, whatever processor runs the tests."""

import pytest
import torch
from torch.autograd.function import FunctionCtx

from depthsweep.trainers.model import kept
from depthsweep.trainers.networks import shifted
from tests.trainers.networks.test_residual import network
from tests.trainers.toys import history, started, to_the_end, toy_data


@pytest.fixture
def stages(monkeypatch):
    """The shape of each stage that ran as products."""
    ran, apply = [], shifted._Stage.apply
    monkeypatch.setattr(
        shifted._Stage, "apply", lambda H, *rest: ran.append(H.shape) or apply(H, *rest)
    )
    return ran


def compare(images=5, shape=(1, 8, 8), **changes):
    torch.manual_seed(0)
    options = {"shape": shape, "depth": 16, "width": 4, "kernel": 2, "p_s": 0.5, "init": "he"}
    net = network(**options | changes).double()
    for name, weight in net.named_parameters():
        if name.endswith("bias"):  # They start at zero, and would hide a frame that is not cleared.
            torch.nn.init.normal_(weight)
    x = torch.randn(images, *shape).double()

    def run():
        torch.manual_seed(1)
        logits = net(x)
        gradients = torch.autograd.grad(logits.square().sum(), list(net.parameters()))
        with torch.no_grad():
            return logits, gradients, net.features(x, torch.full_like(net.draw_D(x), 0.5))

    expected = run()
    shifted.adopt(net)
    torch.testing.assert_close(run(), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("arch", ["sresnet", "resnet"])
@pytest.mark.parametrize("depth", [10, 11, 18])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 7, 13), (4, 9, 4), (2, 4, 4)])
def test_outputs_and_gradients_are_those_of_the_convolutions(arch, depth, shape, stages):
    compare(arch=arch, depth=depth, shape=shape)
    assert len(stages) == 2 * 3


@pytest.mark.parametrize(
    ("changes", "as_products"),
    [
        ({"width": 1}, 3),
        ({"pools": "early"}, 3),
        ({"widen": 2}, 1),
        ({"widen": 2, "shortcut": "projection"}, 1),
        ({"shape": (5, 8, 8)}, 2),  # More channels than filters.
        ({"images": 129}, 2),
        ({"width": 33}, 0),
        ({"kernel": 3}, 0),
        ({"conv_bn": True}, 0),
        ({"block": "pre_activation"}, 0),
        ({"arch": "plain"}, 0),
        ({"arch": "highway"}, 0),
        ({"arch": "stochastic_depth", "survival": 0.5}, 0),
    ],
    ids=str,
)
def test_other_stages_are_left_to_the_convolutions(changes, as_products, stages):
    compare(**changes)
    assert len(stages) == 2 * as_products


@pytest.mark.parametrize(("threads", "intel"), [(1, True), (2, True), (1, False)])
def test_a_trial_takes_products_on_one_intel_core(threads, intel, stages, monkeypatch):
    monkeypatch.setattr(shifted, "_is_intel", lambda: intel)
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    history(epochs=1, context={"threads": threads})
    assert bool(stages) == (intel and threads == 1)


def test_a_trial_learns_and_logs_the_same_either_way(monkeypatch, stages):
    runs = []
    for faster in False, True:
        monkeypatch.setattr(shifted, "matmul_is_faster", lambda faster=faster: faster)
        runs.append(history(depth=14, epochs=2, optimizer="sgd", log_gradients=True))
        assert bool(stages) == faster
    assert "grad_norm/5" in runs[0][0]
    torch.testing.assert_close(*runs, rtol=1e-3, atol=1e-5)


def test_the_kept_model_gives_the_trials_loss_with_convolutions(tmp_path, monkeypatch, stages):
    monkeypatch.setattr(shifted, "matmul_is_faster", lambda: True)
    with started(epochs=1) as training:
        final = to_the_end(training)[-1]
        training.export(tmp_path, 0)
    before, test = len(stages), toy_data().test
    logits = kept.load(tmp_path)(torch.tensor(test.images) / 255)
    assert len(stages) == before > 0
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(test.labels))
    assert loss.item() == pytest.approx(final["test_loss"][0], rel=1e-5)


@pytest.mark.parametrize(("learning", "maps"), [(True, 1 + 2 * 2), (False, 1)])
def test_evaluation_holds_no_earlier_blocks_maps(learning, maps, monkeypatch):
    held = []
    monkeypatch.setattr(
        FunctionCtx, "save_for_backward", lambda _, W, *kept: held.append(len(kept))
    )
    net = network(depth=16, kernel=2)
    shifted.adopt(net)
    with torch.set_grad_enabled(learning):
        net(torch.ones(2, 1, 4, 4))
    assert held == [maps] * 3
