from copy import deepcopy

import pytest
import torch

from depthsweep.trainers.loop.optimizer import Optimizer, learning_rates
from depthsweep.trainers.networks.residual import SResNet


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("adamw", torch.optim.AdamW, {}),
        ("adam", torch.optim.Adam, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("sgd", torch.optim.SGD, {"momentum": 0.0}),
    ],
)
@pytest.mark.parametrize("held_as", [float, torch.tensor])
def test_steps_equal_those_of_the_unfused_optimisers(name, reference, options, held_as):
    torch.manual_seed(0)
    ours = SResNet(shape=(3, 5, 5), classes=3, depth=8, width=4, kernel=2, fc_units=6, p_h=0)
    theirs = deepcopy(ours)
    options = {**options, "weight_decay": 0.3}
    fused = Optimizer(ours, {"optimizer": name, **options}, torch.device("cpu"))
    fused.weight_decay = held_as(fused.weight_decay)
    plain = reference(theirs.parameters(), **options)
    for rate in (0.01, 0.03, 0.002):
        ours(torch.randn(8, 3, 5, 5)).square().mean().backward()
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = own.grad.clone()
        fused.lr.fill_(rate)
        plain.param_groups[0]["lr"] = rate
        fused.step()
        plain.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", {0: 2, 19: 2}),
        ("cosine", {0: 2, 10: 1, 15: 1 - 0.5**0.5}),
        ("step", {0: 2, 9: 2, 10: 0.2, 14: 0.2, 15: 0.02, 17: 0.02, 18: 0.002, 19: 0.002}),
        ("one_cycle", {0: 0.08, 3: 1.04, 6: 2, 13: 1}),
    ],
)
def test_schedules(schedule, expected):
    params = {"schedule": schedule, "lr": 2.0, "epochs": 2}
    rates = torch.cat([learning_rates(params, epoch, steps=10) for epoch in (0, 1)])
    assert {step: rates[step].item() for step in expected} == pytest.approx(expected)
