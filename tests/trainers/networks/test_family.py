"""The further architectures, blocks and initialisations."""

import itertools

import pytest
import torch
from torch import nn

from depthsweep.trainers.networks.layout import Layout, Size
from tests.trainers.networks.test_residual import ONES, by_hand, masks, network

ARCHS = ["sresnet", "resnet", "plain", "highway", "stochastic_depth"]


def outputs_of_blocks(net, x):
    outputs = []
    for block in net.blocks:
        block.register_forward_hook(lambda _, given, H: outputs.append((given[0], H)))
    return net(x), outputs


@pytest.mark.parametrize("arch", ["resnet", "sresnet"])
@pytest.mark.parametrize(("block", "holds"), [("pre_activation", True), ("post_activation", False)])
def test_the_last_blocks_gradient_reaches_each_earlier_one_as_a_term_of_a_sum(arch, block, holds):
    """∂C/∂H_l = ∂C/∂H_L + ∂C/∂H_L · ∂(F_{l+1} + … + F_L)/∂H_l. One pixel, so that no pool picks."""
    torch.manual_seed(0)
    sizes = {"shape": (2, 1, 1), "depth": 20, "width": 6, "kernel": 3}
    net = network(arch=arch, block=block, p_s=0.5, init="he", **sizes).double()
    residuals = []
    for one in net.blocks:  # The sum is made in place, so F is copied out of its way.
        one.second.register_forward_hook(lambda _, __, F: residuals.append(F) or F.clone())
    logits, blocks = outputs_of_blocks(net, torch.randn(8, 2, 1, 1).double())
    C, H = logits.square().sum(), [output for _, output in blocks]
    *earlier, last = torch.autograd.grad(C, H, retain_graph=True)
    assert last.norm() > 0
    assert len(earlier) == 7
    for index, whole in enumerate(earlier):
        later = sum(residuals[index + 1 :])
        (through_weights,) = torch.autograd.grad(later, H[index], last, retain_graph=True)
        assert torch.allclose(whole, last + through_weights, rtol=1e-9, atol=1e-12) == holds


def test_pre_activation_leaves_the_sum_alone():
    # F(H) = -3·relu(H): 1 - 3, then -2 + 0 + 1, then -1 + 0 + 0.
    net = by_hand(second=-1.5, block="pre_activation")
    assert net.features(ONES, masks(1, 0)).item() == -1
    # The image itself meets no ReLU: -1 + 1.5·relu(-2·-1), and F is 0 from then on.
    net = by_hand(first=-2.0, arch="resnet", block="pre_activation")
    assert net.features(-ONES, masks()).item() == 2


def test_a_highway_gate_mixes_the_block_with_its_input():
    net = by_hand(arch="highway", depth=6)  # F = 3, and T = sigmoid(2·1 - 2).
    assert net.features(ONES, masks()).item() == 0.5 * 3 + 0.5 * 1
    nn.init.constant_(net.blocks[0].gate.bias, -100)
    assert net.features(ONES, masks()).item() == 1


def test_stochastic_depth_drops_later_blocks_more_often_and_scales_them_in_evaluation():
    torch.manual_seed(0)
    net = by_hand(arch="stochastic_depth", survival=0.4)
    _, blocks = outputs_of_blocks(net, ONES.expand(20_000, 1, 4, 4))
    kept = [(4 * given == H).float().mean().item() for given, H in blocks]
    assert kept == pytest.approx([0.8, 0.6, 0.4], abs=0.012)
    assert net.eval().features(ONES, masks()).item() == pytest.approx(3.4 * 2.8 * 2.2)


def test_where_channels_widen_the_shortcut_pads_with_zeros_or_projects():
    options = {"second": 0.0, "arch": "resnet", "widen": 2}
    assert by_hand(**options).features(ONES, masks()).flatten().tolist() == [1, 0, 0, 0]
    projected = by_hand(**options, shortcut="projection")  # 1, (2, 2), then 2·2 + 2·2
    assert projected.features(ONES, masks()).flatten().tolist() == [8] * 4


@pytest.mark.parametrize(
    ("init", "deviations"),
    [
        ("scaled", [(2 / 576) ** 0.5, (2 / 576) ** 0.5 / 3]),
        ("he", [(2 / 576) ** 0.5] * 2),
        ("glorot", [(2 / (576 + 576)) ** 0.5] * 2),
        ("uniform", [(1 / 576 / 3) ** 0.5] * 2),
    ],
)
def test_initialisations(init, deviations):
    torch.manual_seed(0)
    block = network(init=init, width=64, kernel=3).blocks[-1]
    found = [layer.weight.std().item() for layer in (block.first, block.second)]
    assert found == pytest.approx(deviations, rel=0.02)


@pytest.mark.parametrize(("init", "deviation"), [("he", 1), ("scaled", 1 / 3)])
def test_batch_normalisation_follows_each_convolution_and_keeps_the_scale(init, deviation):
    net = network(conv_bn=True, init=init, width=4, depth=11)
    kinds = [type(m) for m in net.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
    assert kinds == [nn.Conv2d, nn.BatchNorm2d] * 7
    F = net.blocks[0].F(5 * torch.randn(64, 4, 4, 4))
    assert F.std().item() == pytest.approx(deviation, rel=0.01)


@pytest.mark.parametrize(
    ("depth", "pools", "stages"),
    [(54, "even", (8, 9, 8)), (54, "early", (1, 6, 18)), (10, "early", (1, 1, 1))],
)
def test_where_the_pools_stand(depth, pools, stages):
    assert Layout(depth, pools).stages == stages


@pytest.mark.parametrize("arch", ARCHS)
def test_every_combination_trains_all_its_weights_and_has_the_size_foretold(arch):
    choices = {
        "depth": [5, 8, 17],
        "pools": ["even", "early"],
        "widen": [1, 1.5],
        "shortcut": ["zero_pad", "projection"],
        "conv_bn": [False, True],
    }
    x = torch.randn(3, 3, 5, 8)
    untouched = x.clone()
    for values in itertools.product(*choices.values()):
        sizes = dict(zip(choices, values, strict=True))
        sizes |= {"arch": arch, "shape": (3, 5, 8), "width": 2, "kernel": 2}
        for block in "post_activation", "pre_activation":
            net = network(**sizes, block=block, survival=0.5)
            net(x).square().sum().backward()
            assert all(weight.grad is not None for weight in net.parameters()), sizes
            weights = sum(weight.numel() for weight in net.parameters())
            assert weights == Size(**sizes, classes=3, fc_units=5).weights, sizes
    assert torch.equal(x, untouched)
