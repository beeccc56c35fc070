"""Weight averaging: what is measured and kept, and that training does not notice it."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from depthsweep.trainers.loop import tensors
from depthsweep.trainers.loop.lane import Lane
from depthsweep.trainers.model.files import WEIGHTS
from depthsweep.trainers.model.kept import load
from depthsweep.trainers.sresnet import SResNetTrainer
from tests.trainers.toys import Perceptron, history, started, to_the_end, toy_data


def kept(training, folder):
    folder.mkdir(exist_ok=True)
    training.export(folder, 0)
    return load_file(folder / WEIGHTS)


@pytest.fixture
def path_of_weights(monkeypatch):
    """The trained weights after each step."""
    path, step = [], Lane.step

    def noting(lane):
        step(lane)
        path.append({name: w.detach().clone() for name, w in lane.model.named_parameters()})

    monkeypatch.setattr(Lane, "step", noting)
    return path


@pytest.mark.parametrize("options", [{}, {"trainer": Perceptron()}])
@pytest.mark.parametrize(("share", "power"), [(1.0, 0), (0.5, 1)])
def test_the_kept_weights_are_the_mean_of_the_steps(
    share, power, options, path_of_weights, tmp_path
):
    with started(weight_averaging=share, **options) as training:
        to_the_end(training)
        model = kept(training, tmp_path)
    counts = torch.arange(1.0, len(path_of_weights) + 1) ** power
    for name in path_of_weights[0]:
        steps = torch.stack([weights[name] for weights in path_of_weights])
        torch.testing.assert_close(model[name], torch.tensordot(counts / counts.sum(), steps, 1))


def test_training_takes_the_same_steps_as_without(path_of_weights):
    plain = history(conv_bn=True)
    steps = len(path_of_weights)
    averaged = history(conv_bn=True, weight_averaging=0.5)
    torch.testing.assert_close(path_of_weights[:steps], path_of_weights[steps:], rtol=0, atol=0)
    assert all(a["train_loss"] != b["train_loss"] for a, b in zip(plain, averaged, strict=True))


def test_it_is_off_and_absent_unless_it_is_asked_for():
    assert "weight_averaging" not in SResNetTrainer().resolve({}, None)
    assert SResNetTrainer().resolve({"weight_averaging": 0.0}, None)["weight_averaging"] == 0
    assert history(weight_averaging=0.0) == history()


def test_every_metric_is_of_the_kept_model_whose_statistics_are_its_own(tmp_path):
    with started(weight_averaging=0.5, conv_bn=True, batch_size=27, lr=0.05) as training:
        *_, last, final = to_the_end(training)
        training.export(tmp_path, 0)
    model, splits = load(tmp_path), tensors.prepare(toy_data(), 0.1).splits
    for split, metrics in [("val", last), ("test", final)]:
        images, labels = splits[split].take(slice(None))
        loss = nn.functional.cross_entropy(model(images), labels).item()
        assert metrics[f"{split}_loss"] == [pytest.approx(loss, rel=1e-4)]

    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    inputs = {}
    for norm in norms:
        norm.register_forward_pre_hook(lambda norm, given: inputs.update({norm: given[0]}))
    model(splits["sample"].take(slice(None))[0])
    assert len(inputs) == 6
    for norm, values in inputs.items():
        variance, mean = torch.var_mean(values.transpose(0, 1).flatten(1), 1)
        # Training divides by n, and evaluation by n - 1, which later layers inherit.
        torch.testing.assert_close(norm.running_var, variance, rtol=0.1, atol=1e-3)
        torch.testing.assert_close(norm.running_mean, mean, rtol=0.05, atol=0.02)


def test_the_best_epochs_model_is_its_average_also_after_a_resume(tmp_path):
    options = {"weight_averaging": 0.5, "schedule": "constant"}
    with started(**options) as first:
        first.train_epoch()
        first.keep_as_best(0)
        first.train_epoch()
        first.save(tmp_path)
    with started(**options) as second, started(**options, epochs=1) as short:
        second.restore(tmp_path)
        assert to_the_end(second)[-1] == to_the_end(short)[-1]
        ours, expected = kept(second, tmp_path / "a"), kept(short, tmp_path / "b")
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def forked(folder, parent, child):
    with started(weight_averaging=parent) as training:
        training.train_epoch()
        training.save(folder)
    with started(weight_averaging=child) as training:
        training.restore(folder)
        return to_the_end(training), kept(training, folder / "model")


def test_a_fork_that_stops_averaging_ends_with_the_trained_weights(tmp_path):
    assert forked(tmp_path, 0.5, 0.0)[0] == history()[1:]


def test_a_fork_that_begins_to_average_starts_from_its_parents_weights(tmp_path, path_of_weights):
    _, model = forked(tmp_path, 0.0, 1.0)
    inherited = len(path_of_weights) // 3
    path = [path_of_weights[inherited - 1]] * inherited + path_of_weights[inherited:]
    for name in path[0]:
        mean = torch.stack([weights[name] for weights in path]).mean(0)
        torch.testing.assert_close(model[name], mean)
