import pytest
import torch
from torch import nn

from depthsweep.trainers.loop.gradients import block_norms
from depthsweep.trainers.model.preprocessing import Standardised
from tests.trainers.networks.test_residual import by_hand
from tests.trainers.toys import history


@pytest.mark.parametrize(("arch", "factor"), [("plain", 3), ("resnet", 4)])
def test_the_norms_are_those_of_one_images_gradient(arch, factor):
    net = by_hand(arch=arch, shape=(1, 1, 1))
    net.head = nn.Sequential(nn.Flatten(), nn.Linear(1, 2, bias=False))
    net.head[1].weight.data = torch.tensor([[0.0], [1.0]])
    # Class 1 is certain and wrong, so the last gradient is 1. Each block multiplies it.
    model = Standardised(net, [0], [1]).eval()
    norms = block_norms(model, torch.ones(5, 1, 1, 1), torch.zeros(5, dtype=torch.int64))
    assert norms.tolist() == pytest.approx([factor**2, factor, 1])
    assert all(weight.grad is None for weight in net.parameters())


def test_logging_adds_a_metric_for_each_block_and_changes_nothing_else():
    options = {"depth": 10, "conv_bn": True}
    logged = history((1, 2), log_gradients=True, **options)
    for epoch in logged[:-1]:
        for block in 1, 2, 3:
            first, second = epoch.pop(f"grad_norm/{block}")
            assert 0 < first != second > 0
    assert logged == history((1, 2), **options)
