import pytest
import torch

from depthsweep.trainers.loop import augment, lane
from tests.trainers.toys import history


def centres(images):
    rows, columns = (torch.arange(side) - (side - 1) / 2 for side in images.shape[2:])
    weights = images[:, 0] / images.sum((1, 2, 3)).view(-1, 1, 1)
    return weights.sum(2) @ rows, weights.sum(1) @ columns


def test_each_image_moves_by_itself_and_by_about_a_tenth_of_its_side():
    torch.manual_seed(0)
    images = torch.zeros(500, 1, 20, 40)
    images[:, :, 9:11, 19:21] = 1
    down, right = centres(augment.augment(images))
    assert 1.8 < down.abs().max() < 3
    assert 3.6 < right.abs().max() < 5


def test_a_turn_keeps_distances_in_an_oblong_image(monkeypatch):
    monkeypatch.setattr(augment, "ZOOM", 0)
    monkeypatch.setattr(augment, "SHIFT", 0)
    torch.manual_seed(0)
    images = torch.zeros(200, 1, 20, 40)
    images[:, :, 9:11, 33:35] = 1
    down, right = centres(augment.augment(images))
    assert torch.hypot(down, right).tolist() == pytest.approx([14] * 200, abs=0.1)
    assert torch.atan2(down, right).rad2deg().abs().max().item() == pytest.approx(10, abs=0.5)


def test_it_is_off_by_default_and_never_touches_evaluation(monkeypatch):
    plain = history()
    assert history(augment=True) != plain
    seen = []
    monkeypatch.setattr(lane, "augment", lambda x: seen.append(torch.is_grad_enabled()) or x)
    assert history() == plain
    assert not seen
    assert history(augment=True) == plain
    assert set(seen) == {True}
