"""An epoch is judged with batch normalisation's statistics for its own weights."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.loop import normalisation, tensors
from depthsweep.trainers.loop.optimizer import learning_rates
from depthsweep.trainers.model.files import WEIGHTS
from depthsweep.trainers.model.kept import load
from tests.trainers.toys import started, to_the_end, toy_data

DATA = toy_data(train=250)


def after_one_epoch(folder, **options):
    with started(data=DATA, batch_size=128, **options) as training:
        metrics = training.train_epoch()
        training.export(folder, 0)
    return metrics, load(folder), tensors.prepare(DATA, 0.1).splits


def input_of(layer, model, images):
    seen = []
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])), torch.no_grad():
        model(images)
    return seen[0]


def norms_of(model):
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d)]


@pytest.mark.parametrize("schedule", ["one_cycle", "cosine", "step", "constant"])
def test_an_early_epoch_is_measured_with_the_statistics_of_its_weights(schedule, tmp_path):
    metrics, model, splits = after_one_epoch(tmp_path, arch="resnet", schedule=schedule)
    norm = norms_of(model)[0]
    variance, mean = torch.var_mean(input_of(norm, model, splits["train"].take(slice(None))[0]), 0)
    torch.testing.assert_close((norm.running_mean, norm.running_var), (mean, variance))
    images, labels = splits["val"].take(slice(None))
    loss = nn.functional.cross_entropy(model(images), labels).item()
    assert metrics["val_loss"] == [pytest.approx(loss, rel=1e-4)]


@pytest.mark.parametrize("masks", [{"p_s": 0.2}, {"arch": "stochastic_depth", "survival": 0.2}])
def test_they_are_of_the_network_as_it_trains_as_those_of_the_last_epoch_are(masks, tmp_path):
    _, model, splits = after_one_epoch(tmp_path, init="he", p_h=0.7, **masks)
    images = splits["train"].take(slice(None))[0].repeat(20, 1, 1, 1)
    ours = {norm: norm.running_var.clone() for norm in norms_of(model)}
    evaluated = {norm: input_of(norm, model.eval(), images).var(0) for norm in ours}
    for norm, variance in ours.items():
        trained = input_of(norm, model.train(), images).var(0)
        gaps = [(variance / other).log().abs().mean() for other in (trained, evaluated[norm])]
        assert gaps[0] < gaps[1] / 2


class LearnsAsItRuns(ClassifierTrainer):
    """Spectral normalisation takes a step of its own in each call in training mode."""

    name = "learns-as-it-runs"
    network_parameters = ()

    def build(self, params, data):
        first = nn.utils.parametrizations.spectral_norm(nn.Linear(36, 8))
        return nn.Sequential(nn.Flatten(), first, nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 3))


@pytest.mark.parametrize("options", [{"conv_bn": True}, {"trainer": LearnsAsItRuns()}])
def test_measuring_them_changes_nothing_else(options, tmp_path):
    def trained(folder, **context):
        folder.mkdir()
        with started(context=context, **options) as training:
            to_the_end(training)
            training.export(folder, 0)
        return load_file(folder / WEIGHTS)

    measured = trained(tmp_path / "measured")
    running = trained(tmp_path / "running", running_statistics=True)
    changed = {name.split(".")[-1] for name in running if not running[name].equal(measured[name])}
    assert changed == {"running_mean", "running_var", "num_batches_tracked"}


@pytest.mark.parametrize(
    ("schedule", "steps", "lagging"),
    [("one_cycle", 100, 3), ("one_cycle", 5, 4), ("step", 100, 3), ("constant", 100, 4)],
)
def test_the_running_ones_are_kept_only_once_the_weights_have_settled(schedule, steps, lagging):
    params = {"schedule": schedule, "epochs": 4, "lr": 0.1}
    lags = [normalisation.statistics_lag(learning_rates(params, e, steps), 0.1) for e in range(4)]
    assert lags == [epoch < lagging for epoch in range(4)]


class FirstIsFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def test_batches_count_equally_and_a_frozen_layer_keeps_its_statistics():
    frozen, norm = model = FirstIsFrozen(nn.BatchNorm1d(1, eps=1e-12), nn.BatchNorm1d(1))
    layers = normalisation.layers_to_switch(model.train(), with_masks=True)
    batches = torch.tensor([[0.0, 2], [3, 7], [8, 10]])[..., None].unbind()
    normalisation.estimate_statistics(model.eval(), layers, batches)
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((5, 4))
    assert (frozen.running_mean.item(), norm.momentum, norm.training) == (0, 0.1, False)
