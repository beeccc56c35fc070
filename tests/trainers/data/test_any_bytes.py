"""Whatever the bytes, the answer is a sound data set or a DataError.

Each input is a valid one with a small change, and a fair share must be accepted: a reader that
refused everything would pass otherwise.
"""

import gzip
import os
import random
import re

import numpy as np
import pytest

from depthsweep.trainers.data.errors import DataError
from tests.trainers.data import samples as s

ROUNDS = int(os.environ.get("DEPTHSWEEP_FUZZ_ROUNDS", "100"))
FAIR_SHARE = 0.2

VALID = {
    "csv": lambda: {"a": s.CSV.encode()},
    "bare csv": lambda: {"a": s.table(s.ROWS).encode()},
    "tiny csv": lambda: {"a": s.table([row[:5] for row in s.ROWS[:15]], ";").encode()},
    "libsvm": lambda: {"a": s.libsvm(s.FLAT[:, :4]).encode()},
    "idx": lambda: {"x": s.idx(s.IMAGES), "y": s.idx(s.LABELS)},
    "npy": lambda: {"x": s.npy(s.IMAGES / 255), "y": s.npy(s.NAMES)},
    "npz": lambda: {"x.npy": s.npy(s.IMAGES), "y.npy": s.npy(s.LABELS)},
    "tar": lambda: {"a": s.CSV.encode()},
    "png": lambda: s.pictures(s.IMAGES[:9]),
    "bmp": lambda: {f"{i % 3}/{i}.bmp": s.picture(s.IMAGES[i], "BMP") for i in range(9)},
    "hdf5": lambda: {"a": s.hdf5({"x": s.IMAGES, "y": s.LABELS})},
    "matlab": lambda: {"a": s.mat(x=s.IMAGES, y=s.LABELS)},
}
PACKERS = {"npz": s.zipped, "tar": lambda files: s.tarred({"a.gz": gzip.compress(files["a"])})}
PIECES = [*(bytes([byte]) for byte in b',;\n" :#-\0a'), b"nan", b"1e99", b"\xff" * 4]
OPTIONS = [
    {"header": True},
    {"header": False},
    {"labels": "last", "ignore": "1,2"},
    {"labels": "x", "images": "y"},
    {"shape": "1x25"},
    {"sample_axis": 2},
    {"encoding": "utf-16"},
    {"separator": "space"},
]


def some_options(rng):
    return rng.choice(OPTIONS) if rng.random() < 0.15 else {}


def mutated(content, rng):
    """Half of the changes tend to keep the structure: a digit of text, or a byte of the values."""
    content = bytearray(content)
    if rng.random() < 0.5:
        digits = [match.start() for match in re.finditer(rb"[0-9](?!:)", content)]
        values = range(len(content) // 2, len(content))
        at = rng.choice(digits if digits and content.isascii() else values)
        content[at] = rng.choice(b"0123456789")
        return bytes(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(content), rng.choice([16, 200, 10**6])) + 1)
        size = rng.choice([0, 1, 1, 1, 4, 50, 10**6])
        content[at : at + size] = rng.choice([b"", rng.randbytes(min(size, 50)), *PIECES])
    return bytes(content)


def mutated_files(form, rng):
    def with_one_changed(files):
        (name,) = rng.choices(list(files), [len(content) for content in files.values()])
        return files | {name: mutated(files[name], rng)}

    files = VALID[form]()
    if form not in PACKERS:
        return with_one_changed(files)
    # A checksum refuses nearly any change to an archive, so most are made before packing.
    if rng.random() < 0.7:
        return {"a": PACKERS[form](with_one_changed(files))}
    return with_one_changed({"a": PACKERS[form](files)})


def any_array(rng):
    types = ["u1", "i8", ">f4", "f2", "g", "?", "c8", "U2", "S2", "M8[s]", "u1,u1"]
    shape = [rng.choice([0, 1, 3, 4, 25, 30, 30]) for _ in range(rng.choice([0, 1, 1, 2, 3]))]
    return (np.arange(np.prod(shape, dtype=int)) % 2).reshape(shape).astype(rng.choice(types))


def valid_arrays(rng):
    """The sample images and labels, in any layout and type, under any names."""

    def images(rows):
        own = s.IMAGES[rows].astype(rng.choice(["u1", "i8", ">i2", ">f4", "f2", "g"]))
        flat = own.reshape(-1, 25)
        layouts = [own, flat, flat.T, own[:, None], own[..., None], np.moveaxis(own, 0, 2)]
        return rng.choice(layouts)

    def labels(rows):
        own = s.LABELS[rows].astype(rng.choice(["u1", "i8", ">f4", "f2", "U2", "S2"]))
        return rng.choice([own, own[:, None], own[None]])

    whole, train, test = slice(30), slice(21), slice(21, 30)
    layouts = [
        [("x", "y", whole)],
        [("a", "b", whole)],
        [("x_train", "y_train", train), ("x_test", "y_test", test)],
    ]
    arrays = {}
    for x, y, rows in rng.choice(layouts):
        arrays |= {x: images(rows), y: labels(rows)}
    return arrays


def odd_arrays(rng):
    """Valid arrays, with one replaced, retyped or added."""
    arrays = valid_arrays(rng)
    name = rng.choice([*arrays, "extra", "split", "test_idx"])
    if name in arrays and arrays[name].dtype.kind not in "SU" and rng.random() < 0.5:
        return arrays | {name: arrays[name].astype(rng.choice(["i1", "?", "c8", "U3", "m8[s]"]))}
    return arrays | {name: any_array(rng)}


def valid_table(rng):
    """The sample images and labels, written with any mixture of common habits."""
    separator = rng.choice([",", ";", "\t", "|", " ", ", "])
    number = rng.choice(["{}", "{}.0", "{:.3e}", '"{}"'])
    rows = [[label, *map(number.format, pixels)] for label, *pixels in s.ROWS]
    rng.shuffle(rows)
    header = ["label", *s.PIXELS]
    if rng.random() < 0.5:
        header, *rows = [[*row[1:], row[0]] for row in [header, *rows]]
    if rng.random() < 0.3:
        header, rows = ["id", *header], [[i, *row] for i, row in enumerate(rows)]
    if rng.random() < 0.7:
        rows.insert(0, header)
        if rng.random() < 0.3:
            rows.insert(rng.randrange(2, 30), header)
    if rng.random() < 0.3:
        rows.insert(rng.randrange(30), [])
    if rng.random() < 0.3:
        rows.insert(0, ["My digits"])
    text = s.table(rows, separator, rng.choice(["\n", "\r\n", "\r", separator + "\n"]))
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def is_accepted(add, files, **options):
    try:
        data = add(files, **options)
    except DataError:
        return False
    for split in (data.train, data.test):
        assert list(split.images.shape) == [len(split.labels), *data.info.shape]
        assert split.images.dtype == np.uint8 or 0 <= split.images.min() <= split.images.max() <= 1
    assert set(data.train.labels) == set(range(len(data.info.classes)))
    return True


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("form", VALID)
def test_mutated_files(add, form):
    rng = random.Random(form)
    rounds = ROUNDS // 10 if form in ("hdf5", "matlab") else ROUNDS  # these start a process
    accepted = sum(
        is_accepted(add, mutated_files(form, rng), **some_options(rng)) for _ in range(rounds)
    )
    share = FAIR_SHARE / 2 if form == "png" else FAIR_SHARE  # most of a PNG is under a checksum
    assert share * rounds <= accepted < rounds


def test_noise_is_refused(refusal):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        refusal(mutated(rng.randbytes(300), rng), **some_options(rng))


def test_one_array_of_any_shape_and_type(add):
    rng, rounds = random.Random(0), 4 * ROUNDS
    accepted = sum(
        is_accepted(add, s.npz(**odd_arrays(rng)), **some_options(rng)) for _ in range(rounds)
    )
    assert FAIR_SHARE * rounds <= accepted < rounds


def test_valid_arrays_are_read_exactly(add):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        s.assert_holds(add(s.npz(**valid_arrays(rng))))


def test_valid_tables_are_read_exactly(add):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        s.assert_holds(add(valid_table(rng)))
