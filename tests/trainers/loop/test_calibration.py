"""The tie-break of error rates must reward better predictions, and not louder ones."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from depthsweep.trainers.loop.calibration import calibrated_loss

LABELS = torch.arange(300) % 10


def logits(lead):
    noise = torch.randn(300, 10, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return noise + lead * one_hot(LABELS)


@pytest.mark.parametrize("lead", [0, 3, 8])
@pytest.mark.parametrize("scale", [1e-6, 0.3, 7, 1e9])
def test_scaling_or_shifting_the_logits_does_not_move_it(lead, scale):
    moved = scale * (logits(lead) + torch.arange(300)[:, None])
    expected = calibrated_loss(logits(lead), LABELS).item()
    assert calibrated_loss(moved, LABELS).item() == pytest.approx(expected, rel=1e-6)


def test_it_is_the_loss_at_the_best_temperature():
    least = min(cross_entropy(logits(3) * scale, LABELS) for scale in torch.linspace(1, 6, 200))
    assert calibrated_loss(logits(3), LABELS).item() == pytest.approx(least.item(), rel=1e-4)


def test_with_no_mistakes_it_prefers_the_clearer_network_where_the_loss_prefers_the_louder():
    clear, loud = logits(8) / 2, logits(6) * 5
    assert clear.argmax(1).equal(LABELS) and loud.argmax(1).equal(LABELS)
    assert cross_entropy(loud, LABELS) < cross_entropy(clear, LABELS)
    assert 0 < calibrated_loss(clear, LABELS) < calibrated_loss(loud, LABELS)


def test_logits_that_say_nothing_score_as_a_guess():
    assert calibrated_loss(torch.ones(300, 10), LABELS).item() == pytest.approx(math.log(10))
