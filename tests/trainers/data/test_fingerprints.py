"""Stored sweeps name their data by fingerprint, so a file's fingerprint never changes."""

import numpy as np
import pytest

from tests.trainers.data import samples as s

HEADER = ["label", *s.PIXELS]
TEST = np.arange(30) >= 21
# Five decimals that fall halfway between two grey levels, where the parser's precision shows.
HALFWAY = (s.FLAT % 40 * 2 + 1) / 160


def rows(labels=s.LABELS, pixels=s.FLAT):
    return [[label, *own] for label, own in zip(labels, pixels, strict=True)]


def labelled(*names):
    return np.array(names)[s.LABELS]


def with_column(name, cells):
    return s.table([[name, *HEADER], *([c, *row] for c, row in zip(cells, s.ROWS, strict=True))])


SAMPLES = {
    "csv": lambda: s.CSV,
    "csv, halfway values": lambda: s.table(rows(pixels=HALFWAY)),
    "csv, decimal commas": lambda: s.table(rows(pixels=s.FLAT / 300), ";").replace(".", ","),
    "csv, typographic minus": lambda: s.table(rows(pixels=s.FLAT - 99.0)).replace("-", "−"),
    "csv, utf-32": lambda: s.table(rows(s.NAMES)).encode("utf-32"),
    "csv, labels like numbers": lambda: s.table([HEADER, *rows(labelled("007", "1e5", "2.50"))]),
    "csv, labels like nulls": lambda: s.table([HEADER, *rows(labelled("None", "null", "True"))]),
    "csv, quoted labels": lambda: s.table([HEADER, *rows(labelled('"a,b"', '"c\nd"', '"e""f"'))]),
    "spaces, quoted labels": lambda: s.table(rows(labelled('"a  b"', "c#", "d")), " \xa0"),
    "csv, a flag column": lambda: with_column("is_test", TEST),
    "csv, a very long cell": lambda: with_column("path", ["a" * 2**18, *range(29)]),
    "libsvm, halfway values": lambda: s.libsvm(HALFWAY),
    "libsvm, signed labels": lambda: s.libsvm(labels=labelled("+1", "-1", "0.50")),
    "libsvm, text labels": lambda: s.libsvm(labels=labelled("cat", "dog", "café")).encode("utf-16"),
    "libsvm, an empty row": lambda: s.libsvm() + "1\n",
    "npz, halfway values": lambda: s.npz(x=HALFWAY, y=s.LABELS),
    "npz, test indices": lambda: s.npz(x=s.IMAGES, y=s.NAMES, test_idx=np.flatnonzero(TEST)),
    "matlab, by column": lambda: s.mat(fea=s.FLAT, gnd=s.LABELS + 1),
    "colour images": lambda: s.pictures(s.COLOUR, s.NAMES),
}
RELEASED = {
    "csv": "2ca20692fe08a7eaf5dfd0246fdab833",
    "csv, halfway values": "c8a95725186330671dfc35c54c95494d",
    "csv, decimal commas": "ff09e3a352f7231c3ccf6fb4b2ab9604",
    "csv, typographic minus": "2ca20692fe08a7eaf5dfd0246fdab833",
    "csv, utf-32": "16eab14968230b3daa13c7e87a1a9267",
    "csv, labels like numbers": "2449305e2bc8333a464c9e643e2d00bd",
    "csv, labels like nulls": "ca9530da2cfe83565b6785a1698d573e",
    "csv, quoted labels": "a6bfbde210bb3ccd2f648459225ad872",
    "spaces, quoted labels": "e08c91e9c62d3bbeae456690075e356f",
    "csv, a flag column": "c9bf9f95b26167b26ebbfedf682e68ec",
    "csv, a very long cell": "2ca20692fe08a7eaf5dfd0246fdab833",
    "libsvm, halfway values": "c8a95725186330671dfc35c54c95494d",
    "libsvm, signed labels": "61510f49799ef952b678690c8c52bd97",
    "libsvm, text labels": "1179509abbcd802f1f19d4b39b89910b",
    "libsvm, an empty row": "bc94e0999b76e84e4a59f508b20683b7",
    "npz, halfway values": "663f948989bfcf3cbc97afca43a25c6a",
    "npz, test indices": "24392c083c3fe3c939d17cd8e85652f6",
    "matlab, by column": "3f04f85d11d99541c6bcd3e36a681e10",
    "colour images": "7e2ad530c349eff80916e5e10427d019",
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_file_keeps_its_released_fingerprint(add, sample):
    assert add(SAMPLES[sample]()).info.fingerprint == RELEASED[sample]


def test_digits_keeps_its_released_fingerprint(store):
    assert store.fetch("digits").fingerprint == "2db1bf575a723fa8565b984c6ded16ca"
