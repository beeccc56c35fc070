import math
from dataclasses import replace

import numpy as np
import pytest

from depthsweep.trainers.data.store import DataStore
from tests.trainers.data.samples import COLOUR, NAMES, pictures


def assert_trains(data):
    from tests.trainers.toys import started

    with started(data=data, depth=6, epochs=1, batch_size=64) as training:
        metrics = training.train_epoch()
    assert math.isfinite(metrics["train_loss"][0])
    assert 0 <= metrics["val_error"][0] <= 100


@pytest.mark.parametrize(
    ("file", "side", "classes", "sizes", "twin"),
    [
        ("usps.h5", 16, 10, {"train": 7291, "test": 2007}, "usps"),
        ("usps.t.first299", 16, 10, {"train": 240, "test": 59}, None),
        ("COIL20_v73.mat", 32, 20, {"train": 1160, "test": 280}, "coil20"),
        ("train_small.csv", 28, 10, {"train": 181, "test": 48}, None),
        ("breastmnist.npz", 28, 2, {"train": 546, "val": 78, "test": 156}, None),
    ],
)
def test_files_as_users_bring_them(real_data, tmp_path, file, side, classes, sizes, twin):
    store = DataStore(tmp_path, real_data)
    info = store.add("mine", [real_data / "forms" / file])
    assert (info.shape, len(info.classes), info.sizes) == ([1, side, side], classes, sizes)
    assert_trains(store.load(info.fingerprint))
    if twin:
        assert store.fetch(twin).fingerprint == info.fingerprint


def test_a_colour_set_trains(add):
    assert_trains(add(pictures(COLOUR, NAMES)))


@pytest.mark.parametrize(("name", "upright"), [("usps", "1"), ("mnist", "1"), ("coil20", "8")])
def test_named_sets_are_as_promised_and_upright(real_data, tmp_path, name, upright):
    store = DataStore(tmp_path, real_data)
    promised, info = store.info(name), store.fetch(name)
    assert replace(info, fingerprint=None) == promised
    train = store.load(info.fingerprint).train
    ink = train.images[train.labels == info.classes.index(upright)].mean(axis=(0, 1))
    # The digit 1 and COIL's bottle are taller than wide.
    assert (ink > ink.max() / 4).any(axis=1).sum() > (ink > ink.max() / 4).any(axis=0).sum()


def test_usps_gives_the_known_nearest_neighbour_error(real_data, tmp_path):
    store = DataStore(tmp_path, real_data)
    data = store.load(store.fetch("usps").fingerprint)
    train, test = (split.images.reshape(-1, 256) for split in (data.train, data.test))
    nearest = np.argmin((train**2).sum(axis=1) - 2 * test @ train.T, axis=1)
    assert round(100 * np.mean(data.train.labels[nearest] != data.test.labels), 2) == 5.63
