import pytest
import torch
from torch import nn

from benchmarks import textbook
from depthsweep.trainers.networks import layers
from depthsweep.trainers.networks.layout import Layout, Size
from depthsweep.trainers.networks.residual import SResNet


def network(**changes):
    sizes = {"shape": (1, 4, 4), "classes": 3, "depth": 10, "width": 1, "kernel": 1, "fc_units": 5}
    return SResNet(**sizes | {"p_h": 0.0} | changes)


def by_hand(first=2.0, second=1.5, **changes):
    """1×1 filters of known weight, so that F(H) = second · relu(first · H): 3·H by default."""
    net = network(**changes)
    for name, weight in net.named_parameters():
        if name.endswith("weight") and not name.startswith("head"):
            nn.init.constant_(weight, second if "second" in name else first)
    return net


def masks(*values):
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1, 1, 1)


ONES = torch.ones(1, 1, 4, 4)


@pytest.mark.parametrize(
    ("arch", "depth", "D", "expected"),
    [
        ("plain", 10, (), 27),  # 3, 9, 27
        ("resnet", 10, (), 64),  # 4, 16, 64
        ("sresnet", 10, (0, 0), 64),
        ("sresnet", 10, (1, 0), 68),  # 4, 4·4 + 1, 4·17
        ("sresnet", 10, (0, 1), 65),  # 4, 16, 4·16 + 1
        ("sresnet", 10, (1, 1), 69),
        ("sresnet", 6, (), 4),  # The first block has no input shortcut,
        ("sresnet", 7, (1,), 9),  # unless a convolution leads: 2, 4·2 + 1
        ("sresnet", 9, (1, 0), 36),
        ("sresnet", 5, (), 2),
    ],
)
def test_equation_4(arch, depth, D, expected):
    assert by_hand(arch=arch, depth=depth).features(ONES, masks(*D)).item() == expected


def test_the_relus_stand_inside_F_and_after_the_sum():
    # F(H) = -3·H: the first two sums are negative, and only the last input shortcut is left.
    assert by_hand(second=-1.5).features(ONES, masks(0, 1)).item() == 1
    assert by_hand(second=-1.5).features(ONES, masks(1, 0)).item() == 0
    # F(H) = 0, as its ReLU cuts -2·H: 1, 1 + 1, 2 + 1.
    assert by_hand(first=-2.0).features(ONES, masks(1, 1)).item() == 3


def test_x_is_pooled_with_H_and_repeated_cyclically():
    x = torch.zeros(1, 3, 4, 4)
    x[0, :, 1, 2] = torch.tensor([1.0, 2.0, 3.0])
    H = by_hand(second=0.0, shape=(3, 4, 4), width=5).features(x, masks(1, 1))
    assert H.flatten().tolist() == [3, 6, 9, 3, 6]


@pytest.mark.parametrize("p_s", [0.0, 0.2, 0.8, 1.0])
def test_equation_6_keeps_each_shortcut_with_chance_p_s(p_s):
    torch.manual_seed(0)
    net = by_hand(p_s=p_s)
    net.head = nn.Flatten()
    outputs = net(ONES.expand(20_000, 1, 4, 4))
    shares = [(outputs == value).float().mean().item() for value in (64, 68, 65, 69)]
    q = 1 - p_s
    assert shares == pytest.approx([q * q, p_s * q, q * p_s, p_s * p_s], abs=0.012)


@pytest.mark.parametrize("held_as", [float, torch.tensor])
@pytest.mark.parametrize("p_h", [0.0, 0.2, 0.75])
def test_dropout_drops_with_chance_p_h_and_keeps_the_mean(p_h, held_as):
    torch.manual_seed(0)
    layer, H = layers.Dropout(held_as(p_h)), torch.ones(200, 200, requires_grad=True)
    out = layer(H)
    out.sum().backward()
    assert (out == 0).float().mean().item() == pytest.approx(p_h, abs=0.01)
    assert out[out != 0].unique().tolist() == pytest.approx([1 / (1 - p_h)])
    assert torch.equal(H.grad, out)
    assert torch.equal(layer.eval()(H), H)


@pytest.mark.parametrize(("rule", "expected"), [("all", 69), ("expected", 66.5)])
def test_shortcuts_in_evaluation(rule, expected):
    net = by_hand(p_s=0.5, eval_shortcuts=rule).eval()
    net.head = nn.Flatten()
    assert net(ONES).item() == expected  # 4, 16.5, 66.5


@pytest.mark.parametrize(("p_s", "noisy"), [(1.0, False), (0.8, True)])
def test_p_s_of_one_has_no_shortcut_noise(p_s, noisy):
    torch.manual_seed(0)
    net, x = network(p_s=p_s, depth=20, width=4, kernel=2), torch.randn(32, 1, 4, 4)
    assert torch.equal(net(x), net(x)) != noisy


@pytest.mark.parametrize("arch", ["sresnet", "resnet", "plain"])
def test_depth_counts_the_layers_that_run(arch, monkeypatch):
    ran = []
    pool = layers.pool
    monkeypatch.setattr(layers, "pool", lambda H: ran.append(H.requires_grad) or pool(H))
    for depth in range(5, 56):
        net = network(arch=arch, depth=depth)
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not net.head[-1]:
                layer.register_forward_hook(lambda *_: ran.append(True))
        ran.clear()
        net(torch.rand(2, 1, 4, 4))
        assert sum(ran) == depth  # The pools of x alone, which needs no gradient, do not count.


def test_the_papers_depths():
    assert (Layout(54).convolutions, Layout(54).blocks, Layout(54).input_shortcuts) == (50, 25, 24)
    assert (Layout(15).convolutions, Layout(15).blocks, Layout(15).input_shortcuts) == (11, 5, 5)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 7, 13), (5, 9, 4)])
@pytest.mark.parametrize("kernel", [1, 2, 3, 6])
@pytest.mark.parametrize("depth", [5, 6, 7, 12])
def test_any_image_and_filter_size(shape, kernel, depth):
    sizes = {"shape": shape, "classes": 3, "depth": depth, "width": 4, "kernel": kernel}
    net = network(**sizes)
    x = torch.rand(2, *shape)
    untouched = x.clone()
    logits = net(x)
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert torch.equal(x, untouched)
    assert all(weight.grad is not None for weight in net.parameters())
    assert sum(w.numel() for w in net.parameters()) == Size(**sizes, fc_units=5).weights


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("depth", "kernel"), [(14, 2), (15, 2), (15, 3)])
def test_the_benchmarks_baseline_is_the_same_network(depth, kernel):
    torch.manual_seed(0)
    params = {"depth": depth, "kernel": kernel, "width": 4, "fc_units": 5, "p_s": 1.0, "p_h": 0.0}
    ours, theirs = network(**params, shape=(1, 9, 8)), textbook.Network(params, [1, 9, 8], 3)
    pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
    for own, other in pairs:
        other.data.copy_(own)
    x = torch.randn(16, 1, 9, 8)
    outputs = ours(x), theirs(x)
    sum(outputs).square().mean().backward()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-3)
    for own, other in pairs:
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-3)
