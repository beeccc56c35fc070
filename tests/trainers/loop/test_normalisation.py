"""An epoch is judged with batch normalisation's statistics for its own weights."""

from functools import partial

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
SAMPLE = len(tensors.prepare(DATA, 0.1).splits["train"])


def after_one_epoch(folder, **options):
    with started(data=DATA, batch_size=SAMPLE, **options) as training:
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


class PlugIn(ClassifierTrainer):
    name = "plug-in"
    network_parameters = ()

    def __init__(self, middle):
        self.middle = middle

    def build(self, params, data):
        layers = nn.Linear(36, 8), self.middle(), nn.BatchNorm1d(8), nn.Linear(8, 3)
        return nn.Sequential(nn.Flatten(), *layers)


class Renormalising(nn.BatchNorm1d):
    """It reads its statistics in training."""

    def forward(self, x):
        return x - self.running_mean.clone() + super().forward(x)


class Ghost(nn.Module):
    """It needs whole batches, and has an option with the name of torch's."""

    track_running_stats = True

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)

    def forward(self, x):
        return torch.cat([*map(self.norm, x.view(4, 4, 8))]) if self.training else self.norm(x)


class FunctionalDropout(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.7, self.training)


def spectral():
    """It takes a step of its own in each call in training mode."""
    return nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))


def test_a_plug_ins_last_epoch_is_measured_as_its_first(tmp_path):
    options = {"trainer": PlugIn(FunctionalDropout), "schedule": "step", "epochs": 8}
    with started(data=DATA, batch_size=SAMPLE, **options) as training:
        to_the_end(training)
        training.export(tmp_path, 0)
    model = load(tmp_path, trainer=options["trainer"])
    images, _ = tensors.prepare(DATA, 0.1).splits["train"].take(slice(None))
    (norm,) = norms_of(model)
    torch.testing.assert_close(norm.running_var, input_of(norm, model, images).var(0))


@pytest.mark.parametrize(
    "options",
    [
        {"conv_bn": True},
        *({"trainer": PlugIn(layer)} for layer in (spectral, Ghost, partial(Renormalising, 8))),
    ],
)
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
    layers = normalisation.layers_to_switch(model.train(), as_in_training=False)
    batches = torch.tensor([[0.0, 2], [3, 7], [8, 10]])[..., None].unbind()
    normalisation.estimate_statistics(model.eval(), layers, batches)
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((5, 4))
    assert (frozen.running_mean.item(), norm.momentum, norm.training) == (0, 0.1, False)


def test_each_call_of_a_shared_layer_counts_and_a_momentum_of_0_freezes():
    still, shared = nn.BatchNorm1d(1, momentum=0), nn.BatchNorm1d(1, eps=1e-12)
    for model in nn.Sequential(shared, shared), still:
        layers = normalisation.layers_to_switch(model.train(), as_in_training=False)
        normalisation.estimate_statistics(model.eval(), layers, [torch.tensor([[2.0], [6]])])
    assert (shared.running_mean.item(), shared.running_var.item()) == pytest.approx((2, 5))
    assert (still.running_mean.item(), still.running_var.item()) == (0, 1)
