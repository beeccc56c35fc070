import pytest

from depthsweep.trainers.data.naming import suggest_name
from depthsweep.trainers.data.store import NAME

TAKEN = {"usps", "leaves", "leaves-2"}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (["My Shapes.csv"], "my-shapes"),
        (["données été.csv"], "donnees-ete"),
        (["Straße_Øst.tar.gz"], "strasse-ost"),
        (["cells.v2.csv"], "cells-v2"),
        ([".hidden"], "hidden"),
        (["USPS.bz2"], "usps-2"),
        (["leaves.zip"], "leaves-3"),
        (["数据.csv"], "images"),
        (["данные 2024.csv"], "images-2024"),
        (["-.csv"], "images"),
        (["birds_train.csv", "birds_test.csv"], "birds"),
        (["train.csv", "test.csv"], "images"),
        (["a" * 55 + " b.csv"], "a" * 55),
        ([], "images"),
    ],
)
def test_a_suggested_name_is_one_that_the_store_accepts(files, name):
    assert suggest_name(files, TAKEN) == name
    assert NAME.fullmatch(name)
