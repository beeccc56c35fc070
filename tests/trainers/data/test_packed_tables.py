"""Tables with all of an image in one cell, or with one-hot labels, against their plain forms."""

from pathlib import Path

import pytest

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.store import DataStore

CASES = Path(__file__).parents[2] / "cases"
PACKED = (CASES / "pixels-in-one-cell" / "images.csv").read_text().splitlines()
ONE_HOT = [
    line.split() for line in (CASES / "one-hot-columns" / "images.txt").read_text().splitlines()
]


@pytest.fixture
def add(tmp_path):
    def add(lines, **options):
        (path := tmp_path / "images.csv").write_text("\n".join(lines))
        return DataStore(tmp_path / "home").add("set", [path], ReadOptions(**options), replace=True)

    return add


def test_pixels_in_one_cell(add):
    header = ",".join(["label", *(f"p{k}" for k in range(16)), "Usage"])
    plain = add([header, *(line.replace(" ", ",") for line in PACKED[1:])])
    assert (plain.shape, len(plain.classes), sum(plain.sizes.values())) == ([1, 4, 4], 3, 30)
    for lines in (
        PACKED,
        ["sep=,", "Exported,today", *PACKED],
        [line.replace(",", ";") for line in PACKED],
    ):
        assert add(lines).fingerprint == plain.fingerprint
    with pytest.raises(DataError, match="line 3: ragged"):
        add([*PACKED[:2], PACKED[2].replace(" ", "", 1), *PACKED[3:]])


@pytest.mark.parametrize(("span", "turn"), [("17-19", 0), ("1-3", 16)])
def test_one_hot_labels_by_the_option_that_the_refusal_names(add, span, turn):
    plain = add([" ".join([*row[:16], str(row[16:].index("1"))]) for row in ONE_HOT], labels="last")
    lines = [" ".join(row[turn:] + row[:turn]) for row in ONE_HOT]
    with pytest.raises(DataError, match=f"set the labels option to {span}"):
        add(lines)
    assert add(lines, labels=span).fingerprint == plain.fingerprint
    with pytest.raises(DataError, match="line 31: the label columns should hold one 1"):
        add([*lines, "0 " * 19], labels=span)
    with pytest.raises(DataError, match="no range of its 19 columns"):
        add(lines, labels="17-99")
