"""A plug-in's draws and tensors belong to its replicate, however it makes them."""

import random

import numpy as np
import pytest
import torch

from depthsweep.trainers.loop.lane import Lane
from tests.trainers.loop.odd_networks import (
    DRAWS,
    Behind,
    Centred,
    DrawingLater,
    Scaled,
    SometimesHalved,
    WithOwnGenerator,
)
from tests.trainers.toys import history, packed, replicate, started, to_the_end


def drawing(source):
    return Behind(lambda _: SometimesHalved(source, chance=0.5))


@pytest.mark.parametrize("source", DRAWS)
def test_draws_depend_on_the_seed_alone(source):
    trainer = drawing(source)
    alone = [history((seed,), trainer=trainer) for seed in (4, 9, 2)]
    assert replicate(history((4, 9), trainer=trainer), 1) == alone[1]
    assert packed([{"seeds": (seed,)} for seed in (4, 9, 2)], at_once=3, trainer=trainer) == alone


@pytest.mark.parametrize("source", DRAWS)
def test_a_resumed_run_draws_as_an_unbroken_one(source, tmp_path):
    with started(trainer=drawing(source)) as first:
        before = [first.train_epoch()]
        first.save(tmp_path)
    with started(trainer=drawing(source)) as second:
        second.restore(tmp_path)
        assert before + to_the_end(second) == history(trainer=drawing(source))


def test_no_two_steps_seeds_or_generators_draw_alike():
    drawn = []

    def hooked(_):
        layer = torch.nn.Identity()
        layer.register_forward_hook(
            lambda layer, *_: drawn.extend(draw() for draw in DRAWS.values() if layer.training)
        )
        return layer

    history((4, 9), trainer=Behind(hooked))
    assert len({round(value, 6) for value in drawn}) == len(drawn) == 2 * 3 * 4 * len(DRAWS)


@pytest.mark.parametrize("source", DRAWS)
def test_the_processes_own_generators_are_left_alone(source):
    def draw_after(work):
        for seed in torch.manual_seed, random.seed, np.random.seed:
            seed(5)
        work()
        return DRAWS[source]()

    assert draw_after(lambda: history(trainer=drawing(source))) == draw_after(lambda: None)


def test_assigning_to_a_buffer_or_a_weight_equals_changing_it_in_place():
    in_place, assigning = Behind(lambda _: Centred(True)), Behind(lambda _: Centred(False))
    assert history((4, 9), trainer=assigning) == history((4, 9), trainer=in_place)


class Averaging(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.zeros(())

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.max()
        return x - self.mean


def shuffling_in_a_hook(_):
    layer, order = torch.nn.Identity(), torch.randperm(6)
    layer.register_forward_hook(lambda _, __, x: x[..., order])
    return layer


PLAIN_ATTRIBUTES = {
    "counter": Behind(lambda _: DrawingLater()),
    "running mean": Behind(lambda _: Averaging()),
    "drawn when built": Behind(lambda _: Scaled(torch.rand(6))),
    "closure": Behind(shuffling_in_a_hook),
}


@pytest.mark.parametrize("kind", PLAIN_ATTRIBUTES)
def test_plain_attributes_stay_with_their_replicate_also_after_a_resume(kind, tmp_path):
    trainer = PLAIN_ATTRIBUTES[kind]
    with started((4, 9), trainer=trainer) as first:
        before = [first.train_epoch()]
        first.save(tmp_path)
        together = before + to_the_end(first)
    for number, seed in enumerate((4, 9)):
        assert replicate(together, number) == history((seed,), trainer=trainer)
    with started((9, 4), trainer=trainer) as second:
        second.restore(tmp_path)
        assert replicate(to_the_end(second), 0) == replicate(together[1:], 1)


def test_an_attribute_that_cannot_be_saved_is_named_on_resuming(tmp_path):
    trainer = Behind(lambda _: WithOwnGenerator())
    assert replicate(history((4, 9), trainer=trainer), 1) == history((9,), trainer=trainer)
    with started(trainer=trainer) as first:
        first.train_epoch()
        first.save(tmp_path)
    with started(trainer=trainer) as second, pytest.raises(ValueError, match=r"0\.generator`"):
        second.restore(tmp_path)


def test_replicates_that_need_a_lane_each_fail_where_those_do_not_fit(monkeypatch):
    def full(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with started((4, 9), trainer=PLAIN_ATTRIBUTES["counter"]) as training:
        training.train_epoch()
        monkeypatch.setattr(Lane, "step", full)
        with pytest.raises(ValueError, match=r"own `network\.0\.steps`.* only 1 of 2"):
            training.train_epoch()
