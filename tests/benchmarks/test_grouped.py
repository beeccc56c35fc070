import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from benchmarks.grouped import Grouped
from depthsweep.trainers.networks.residual import SResNet


def networks(count, side=8, kernel=2, p_s=1.0):
    torch.manual_seed(0)
    sizes = {"depth": 12, "width": 4, "fc_units": 6, "classes": 5, "kernel": kernel}
    return [SResNet(shape=[1, side, side], p_h=0, p_s=p_s, **sizes).double() for _ in range(count)]


@pytest.mark.parametrize(("side", "kernel"), [(8, 2), (7, 3)])
def test_the_grouped_network_does_the_separate_ones_work(side, kernel):
    separate = networks(3, side, kernel)
    grouped = Grouped(separate).double()
    images, labels = torch.randn(8, 3, side, side).double(), torch.randint(5, (8, 3))
    logits = grouped(images)
    (3 * cross_entropy(logits, labels)).backward()
    for r, network in enumerate(separate):
        own = network(images[:, [r]])
        cross_entropy(own, labels[:, r]).backward()
        assert_close(logits[:, :, r], own)
        first = grouped.blocks[0].first.weight.grad.chunk(3)[r]
        assert_close(first, network.blocks[0].first.weight.grad)


def test_each_grouped_replicate_draws_its_own_masks():
    twins = networks(1, p_s=0.5) * 2
    logits = Grouped(twins).double()(torch.randn(8, 1, 8, 8).double().repeat(1, 2, 1, 1))
    assert not torch.allclose(logits[:, :, 0], logits[:, :, 1])
