from dataclasses import replace

import numpy as np
import pytest
import torch

from depthsweep.trainers.data.dataset import Split
from depthsweep.trainers.interface import Diverged
from depthsweep.trainers.loop import checkpoint, tensors
from depthsweep.trainers.loop.lane import Lane
from depthsweep.trainers.networks import shifted
from depthsweep.trainers.sresnet import SResNetTrainer
from tests.trainers.toys import Perceptron, history, replicate, started, to_the_end, toy_data

KINDS = [
    {},
    {"optimizer": "sgd"},
    {"trainer": Perceptron()},
    {"arch": "stochastic_depth", "conv_bn": True, "augment": True},
    {"weight_averaging": 0.3, "conv_bn": True},
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"arch": "resnet", "optimizer": "sgd", "lr": 0.1, "schedule": "cosine"},
        {"arch": "plain", "optimizer": "adam", "schedule": "constant"},
        {"data": toy_data((3, 5, 9), floats=True), "depth": 9},
        {"arch": "highway", "widen": 2, "shortcut": "projection", "init": "glorot"},
        {"arch": "stochastic_depth", "block": "pre_activation", "conv_bn": True},
        {"optimizer": "sgd", "lr": 0.1, "schedule": "step", "weight_averaging": 0.3},
    ],
)
def test_it_learns(options):
    *epochs, final = history(epochs=12, width=16, fc_units=32, p_h=0.1, **options)
    assert len(epochs) == 12
    assert list(epochs[0]) == list(SResNetTrainer.metrics)
    assert epochs[-1]["val_calibrated_loss"] < epochs[0]["val_calibrated_loss"]
    assert final.keys() == {"train_loss", "train_error", "test_loss", "test_error"}
    assert final["test_error"][0] < 25  # Chance is 67.


@pytest.fixture(params=[False, True], ids=["convolutions", "products"])
def either_way(request, monkeypatch):
    """Whichever this processor would take."""
    monkeypatch.setattr(shifted, "matmul_is_faster", lambda: request.param)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("stop", [0, 1, 3])
def test_a_resumed_run_equals_an_unbroken_one(options, stop, tmp_path):
    with started((4, 9), **options) as first:
        before = [first.train_epoch() for _ in range(stop)]
        first.save(tmp_path)
    with started((4, 9), **options) as second:
        second.restore(tmp_path)
        assert before + to_the_end(second) == history((4, 9), **options)


@pytest.mark.parametrize("options", KINDS)
def test_a_replicate_depends_on_its_own_seed_alone(options):
    torch.manual_seed(1)
    together = history((4, 9, -(2**70)), **options)
    torch.manual_seed(2)
    assert replicate(together, 1) == history((9,), **options)
    assert replicate(together, 0) != replicate(together, 1)


def test_a_trial_leaves_the_process_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with started(context={"threads": threads + 1}) as training:
        assert torch.get_num_threads() == threads + 1
        training.train_epoch()
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_epochs_never_see_the_test_split():
    data = toy_data()
    other = replace(data, test=Split(images=255 - data.test.images, labels=data.test.labels))
    ours, theirs = history(data=data), history(data=other)
    assert ours[:-1] == theirs[:-1]
    assert ours[-1]["test_loss"] != theirs[-1]["test_loss"]


@pytest.mark.parametrize(("images", "batch_size", "steps"), [(33, 16, 3), (32, 16, 2), (9, 64, 1)])
def test_an_epoch_shows_every_image_in_full_batches(images, batch_size, steps, monkeypatch):
    plans, begin = [], Lane.begin
    monkeypatch.setattr(Lane, "begin", lambda s, b, *rest: plans.append(b) or begin(s, b, *rest))
    epochs = history(data=toy_data(train=images), batch_size=batch_size, context={"validation": 0})
    assert epochs[0].keys() == {"train_loss", "train_error"}
    assert plans[0].shape == (steps, min(images, batch_size))
    assert plans[0].unique().tolist() == list(range(images))
    assert not torch.equal(plans[0], plans[1])


@pytest.mark.usefixtures("either_way")
def test_a_huge_rate_diverges():
    with pytest.raises(Diverged, match=r"seed 0 is (nan|inf) in epoch 1"):
        history(optimizer="sgd", lr=1e30)


def test_one_bad_replicate_ends_the_trial():
    with started((4, 9)) as training:
        training._states[1]["network.head.1.weight"].fill_(float("nan"))
        with pytest.raises(Diverged, match="training loss of seed 9 is nan"):
            training.train_epoch()


def test_unfit_checkpoints_are_refused(tmp_path, monkeypatch):
    def refuses(message, seeds=(0,), **params):
        with started(seeds, **params) as training, pytest.raises(ValueError, match=message):
            training.restore(tmp_path)

    refuses("cannot read")
    with started() as training:
        training.save(tmp_path)
    refuses("no replicate with seed 1", seeds=(0, 1))
    refuses("another network", width=5)
    monkeypatch.setattr(checkpoint, "FORMAT", 0)
    refuses("has format 2.*upgrade")
    file = tmp_path / checkpoint.FILE
    file.write_bytes(file.read_bytes()[:1000])
    refuses("cannot read")


def test_data_is_prepared_once_for_each_share():
    data = toy_data(fingerprint="prepared once")
    first = tensors.prepare(data, 0.1)
    assert tensors.prepare(data, 0.1) is first
    assert len(tensors.prepare(data, 0.5).splits["val"]) == 30


@pytest.mark.parametrize("floats", [False, True])
def test_each_channel_is_standardised_by_the_training_images(floats):
    data = toy_data((3, 4, 4), floats=floats)
    images = data.train.images.copy()
    images[:, 2] = 1
    prepared = tensors.prepare(replace(data, train=replace(data.train, images=images)), 0)
    scaled = images / (1 if floats else 255)
    assert prepared.mean == pytest.approx(scaled.mean((0, 2, 3)), rel=1e-5)
    assert prepared.std == pytest.approx([*np.std(scaled, (0, 2, 3))[:2], 1], rel=1e-5)


def test_a_granted_gpu_that_torch_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=r"granted a GPU.*no CUDA device"):
        history(context={"gpus": 0.5})
