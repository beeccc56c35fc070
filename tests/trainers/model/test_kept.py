import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.model import kept
from tests.trainers.toys import Perceptron, started, to_the_end, toy_data

pytest.importorskip("safetensors")
Image = pytest.importorskip("PIL.Image")

GREY, COLOUR = toy_data((1, 6, 9)), toy_data((3, 7, 5))


def keep(folder, data, **options):
    """Export the second of two replicates, and return its recorded test error and loss."""
    with started((0, 1), data=data, **options) as training:
        final = to_the_end(training)[-1]
        training.export(folder, 1)
    return final["test_error"][1], final["test_loss"][1]


def pixels(data):
    return torch.tensor(data.test.images) / 255


@pytest.fixture(scope="module")
def grey_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    keep(folder, GREY)
    return folder


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (GREY, {}),
        (COLOUR, {"depth": 9, "eval_shortcuts": "expected"}),
        (COLOUR, {"arch": "resnet"}),
        (GREY, {"trainer": Perceptron()}),
    ],
)
def test_the_loaded_model_gives_the_recorded_test_error(data, options, tmp_path):
    error, loss = keep(tmp_path, data, **options)
    state = torch.get_rng_state()
    logits = kept.load(tmp_path, options.get("trainer"))(pixels(data))
    labels = torch.tensor(data.test.labels)
    assert 100 * (logits.argmax(1) != labels).sum().item() / len(labels) == pytest.approx(error)
    assert torch.nn.functional.cross_entropy(logits, labels).item() == pytest.approx(loss, rel=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_program_runs_any_batch_without_our_package(tmp_path):
    keep(tmp_path, COLOUR, depth=9)
    kept.write_program(tmp_path, tmp_path / "model.pt2")
    torch.save((pixels(COLOUR), kept.load(tmp_path)(pixels(COLOUR))), tmp_path / "cases.pt")
    code = """
import sys, torch
sys.modules["depthsweep"] = None
model = torch.export.load("model.pt2").module()
images, logits = torch.load("cases.pt")
for count in (1, 2, 45):
    torch.testing.assert_close(model(images[:count]), logits[:count])
"""
    assert subprocess.call([sys.executable, "-c", code], cwd=tmp_path) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"arch": "resnet"},
        {"arch": "highway", "widen": 2, "block": "pre_activation"},
        {"arch": "stochastic_depth", "widen": 2, "shortcut": "projection", "conv_bn": True},
    ],
)
def test_networks_with_no_input_shortcut_export_too(options, tmp_path):
    keep(tmp_path, COLOUR, depth=9, **options)
    kept.write_program(tmp_path, tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    torch.testing.assert_close(program(pixels(COLOUR)), kept.load(tmp_path)(pixels(COLOUR)))


@pytest.mark.parametrize("data", [GREY, COLOUR])
def test_predict_labels_files_as_the_model_labels_their_pixels(data, tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "_BATCH", 20)
    keep(tmp_path, data)
    paths = [tmp_path / f"{number}.png" for number in range(45)]
    for path, image in zip(paths, data.test.images, strict=True):
        Image.fromarray(np.moveaxis(image, 0, 2).squeeze()).save(path)
    chances, labels = kept.load(tmp_path)(pixels(data)).softmax(1).max(1)
    assert kept.predict(tmp_path, paths) == [
        {"file": str(path), "label": data.info.classes[label], "probability": pytest.approx(chance)}
        for path, label, chance in zip(paths, labels, chances.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("mode", "colour", "channels", "expected"),
    [
        ("RGB", (255, 0, 0), 1, [0.299]),
        ("RGB", (255, 0, 51), 3, [1, 0, 0.2]),
        ("L", 51, 3, [0.2, 0.2, 0.2]),
        ("RGBA", (0, 0, 0, 0), 1, [1]),
        ("I;16", 13107, 1, [0.2]),
    ],
)
def test_images_take_the_models_size_and_channels(mode, colour, channels, expected, tmp_path):
    Image.new(mode, (40, 30), colour).save(tmp_path / "a.png")
    image = kept._read_image(tmp_path / "a.png", channels, ReadOptions(resize="6x9"))
    wanted = torch.tensor(expected, dtype=torch.float32).view(-1, 1, 1).expand(channels, 6, 9)
    torch.testing.assert_close(image, wanted)


def test_an_unreadable_image_is_named(grey_model, tmp_path):
    (tmp_path / "text.png").write_text("no image")
    Image.fromarray(GREY.test.images[0, 0]).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:60])
    causes = {"text.png": "not an image", "cut.png": "truncated", "gone.png": "no such file"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            kept.predict(grey_model, [tmp_path / name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2.*upgrade"),
        ({"format": None}, "not the configuration"),
        ({"trainer": None}, "not the configuration"),
        ({"trainer": "os:system"}, "needs its trainer"),
        ({"params": {"depth": 20}}, "does not fit"),
        ({"preprocessing": {}}, "cannot build"),
    ],
)
def test_an_unfit_configuration_is_refused(grey_model, change, message, tmp_path):
    path = shutil.copytree(grey_model, tmp_path / "copy") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DataError, match=message):
        kept.load(path.parent)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_named(grey_model, name, tmp_path):
    path = shutil.copytree(grey_model, tmp_path / "copy") / name
    for damage in (lambda: path.write_bytes(path.read_bytes()[:50]), path.unlink):
        damage()
        with pytest.raises(DataError, match=f"cannot read .*{name}"):
            kept.load(path.parent)
