"""What is said of a classifier whose numbers are finite, but useless."""

import pytest
import torch

from depthsweep.trainers.loop.flaws import flaw


@pytest.mark.parametrize(
    ("loss", "error", "said"),
    [
        (0.3, 10, None),
        (2.3, 90, "it learnt nothing: train_loss is 2.3, and train_error 90"),
        (123, 40, "it exploded: train_loss is 123, and train_error 40"),
        (123, 89, "it learnt nothing and exploded: train_loss is 123, and train_error 89"),
    ],
)
def test_a_flaw_is_named_with_its_numbers(loss, error, said):
    found = flaw({"train_loss": loss, "train_error": error}, torch.arange(10), classes=10)
    assert found == (said and f"{said} (chance is 90)")
