"""Whatever the bytes, the answer is a sound data set or a DataError."""

import gzip
import os
import random

import numpy as np
import pytest

from depthsweep.trainers.data.errors import DataError
from tests.trainers.data import samples as s

ROUNDS = int(os.environ.get("DEPTHSWEEP_FUZZ_ROUNDS", "100"))
SEEDS = {
    "noise": lambda: {"a": random.Random(0).randbytes(300)},
    "csv": lambda: {"a": s.CSV.encode()},
    "bare csv": lambda: {"a": s.table(s.ROWS).encode()},
    "tiny csv": lambda: {"a": s.table([row[:5] for row in s.ROWS[:9]], ";").encode()},
    "libsvm": lambda: {"a": s.libsvm(s.FLAT[:, :4]).encode()},
    "idx": lambda: {"x": s.idx(s.IMAGES), "y": s.idx(s.LABELS)},
    "npy": lambda: {"x": s.npy(s.IMAGES / 255), "y": s.npy(s.NAMES)},
    "npz": lambda: {"a": s.npz(x=s.IMAGES, y=s.LABELS)},
    "tar": lambda: {"a": s.tarred({"a.gz": gzip.compress(s.CSV.encode())})[:4096]},
    "images": lambda: s.pictures(s.IMAGES[:9]),
    "hdf5": lambda: {"a": s.hdf5({"x": s.IMAGES, "y": s.LABELS})},
    "matlab": lambda: {"a": s.mat(x=s.IMAGES, y=s.LABELS)},
}
PIECES = [
    b",",
    b";",
    b"\n",
    b'"',
    b" ",
    b":",
    b"#",
    b"-",
    b"nan",
    b"1e99",
    b"\0",
    b"\xff" * 4,
    b"a",
]
OPTIONS = [{}] * 9 + [
    {"header": True},
    {"header": False},
    {"labels": "last", "ignore": "1,2"},
    {"labels": "x", "images": "y"},
    {"shape": "1x25"},
    {"sample_axis": 2},
    {"encoding": "utf-16"},
    {"separator": "space"},
]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(content), rng.choice([16, 200, 10**6])) + 1)
        size = rng.choice([0, 1, 1, 1, 4, 50, 10**6])
        content[at : at + size] = rng.choice([b"", rng.randbytes(min(size, 50)), *PIECES])
    return bytes(content)


def check(add, files, **options):
    try:
        data = add(files, **options)
    except DataError:
        return
    for split in (data.train, data.test):
        assert list(split.images.shape) == [len(split.labels), *data.info.shape]
        assert split.images.dtype == np.uint8 or 0 <= split.images.min() <= split.images.max() <= 1
    assert set(data.train.labels) == set(range(len(data.info.classes)))


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("form", SEEDS)
def test_mutated_files(add, form):
    rng, files = random.Random(form), SEEDS[form]()
    for _ in range(ROUNDS // 25 if form in ("hdf5", "matlab") else ROUNDS):  # these start a process
        name = rng.choice(list(files))
        check(add, files | {name: mutated(files[name], rng)}, **rng.choice(OPTIONS))


def test_arrays_of_any_shape_and_type(add):
    rng = random.Random(0)
    types = ["u1", "u1", "i8", ">f4", "f2", "g", "?", "c8", "U2", "S2", "M8[s]", "u1,u1"]

    def array():
        shape = [
            rng.choice([0, 1, 3, 4, 12, 12, 12]) for _ in range(rng.choice([0, 1, 1, 2, 3, 4]))
        ]
        return (np.arange(np.prod(shape, dtype=int)) % 2).reshape(shape).astype(rng.choice(types))

    for _ in range(4 * ROUNDS):
        names = rng.choice([["x", "y"], ["a", "b"], ["x_train", "y_train", "x_test", "y_test"]])
        check(add, s.npz(**{name: array() for name in names}), **rng.choice(OPTIONS))
