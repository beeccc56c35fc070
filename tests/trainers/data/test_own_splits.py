"""A file's own splits and labels are kept, or it is refused by name. Nothing is guessed."""

import numpy as np
import pytest

from tests.trainers.data.samples import (
    FLAT,
    IMAGES,
    LABELS,
    NAMES,
    PIXELS,
    assert_holds,
    hdf5,
    mat,
    npz,
    picture,
    table,
)

ROW = np.arange(30)
TEST = ROW >= 21
TRAIN_IDX, TEST_IDX = ROW[~TEST], ROW[TEST]
XY = {"x": IMAGES, "y": LABELS}


def csv(**columns):
    rows = zip(*columns.values(), *FLAT.T, strict=True)
    return table([[*columns, *PIXELS], *rows])


def folders(train, test):
    names = [(test if TEST[i] else train).format(LABELS[i]) for i in ROW]
    return {f"set/{names[i]}/{i}.png": picture(IMAGES[i]) for i in ROW}


PLAIN = {
    "train and eval": lambda: csv(label=LABELS, split=np.where(TEST, "eval", "train")),
    "is_test": lambda: csv(label=LABELS, is_test=TEST * 1),
    "is_train": lambda: csv(isTrain=~TEST, species=LABELS),
    "both flags": lambda: csv(label=LABELS, train=~TEST * 1.0, test=TEST * 1.0),
    "array of names": lambda: npz(**XY, split=np.where(TEST, "test", "train")),
    "names under any name": lambda: npz(**XY, which=np.where(TEST, "test", "train")),
    "bytes": lambda: hdf5(XY | {"split": np.where(TEST, b"test", b"train")}),
    "indices": lambda: npz(**XY, train_idx=TRAIN_IDX, test_idx=TEST_IDX),
    "indices from 1": lambda: npz(**XY, idx_train=TRAIN_IDX + 1, idx_test=TEST_IDX + 1),
    "test indices alone": lambda: npz(a=IMAGES, b=LABELS, test_indices=TEST_IDX),
    "bare names": lambda: hdf5(XY | {"split/train": TRAIN_IDX, "split/test": TEST_IDX}),
    "mask": lambda: npz(**XY, test_mask=TEST),
    "matlab": lambda: mat(**XY, trainIdx=TRAIN_IDX + 1.0, testIdx=TEST_IDX + 1.0),
    "a file apart": lambda: {"a.npz": npz(**XY), "b.mat": mat(trainIdx=TRAIN_IDX + 1)},
    "indices as a record": lambda: npz(
        x_train=IMAGES[:21],
        y_train=LABELS[:21],
        x_test=IMAGES[21:],
        y_test=LABELS[21:],
        test_idx=TEST_IDX,
    ),
    "class/Training": lambda: folders("{}/Training", "{}/Testing"),
    "class/train_images": lambda: folders("{}/train_images", "{}/test1"),
}


@pytest.mark.parametrize("form", PLAIN)
def test_plain_splits_are_kept(add, form):
    data = add(PLAIN[form]())
    assert_holds(data)
    assert sorted(map(bytes, data.test.images)) == sorted(map(bytes, IMAGES[TEST]))


def test_eval_beside_test_is_for_validation(add):
    data = add(csv(label=LABELS, split=["train"] * 18 + ["eval"] * 3 + ["test"] * 9))
    assert data.info.sizes == {"train": 18, "val": 3, "test": 9}


UNCLEAR = [
    ("split", lambda: csv(label=LABELS, split=TEST * 1)),
    ("set", lambda: csv(label=LABELS, set=np.where(TEST, "b", "a"))),
    ("split", lambda: csv(label=LABELS, split=np.where(TEST, "other", "train"))),
    ("is_test", lambda: csv(label=LABELS, is_test=ROW % 3)),
    ("is_valid", lambda: csv(label=LABELS, is_valid=TEST)),
    ("split", lambda: npz(**XY, split=TEST * 1)),
    ("test_ids", lambda: npz(**XY, test_ids=TEST_IDX)),
    ("test_idx", lambda: npz(**XY, test_idx=TEST_IDX + 9)),
    ("test_idx", lambda: npz(**XY, test_idx=TEST_IDX.reshape(3, 3))),
    ("train_idx,test_idx", lambda: npz(**XY, train_idx=ROW[:25], test_idx=TEST_IDX)),
    ("train_idx,test_idx", lambda: npz(**XY, train_idx=ROW[:15], test_idx=TEST_IDX)),
]


@pytest.mark.parametrize(("names", "make"), UNCLEAR)
def test_unclear_splits_are_refused_and_can_be_ignored(add, refusal, names, make):
    message = refusal(make())
    assert all(words in message for words in [*names.split(","), "the ignore option"])
    data = add(make(), ignore=names)
    assert_holds(data)
    assert data.info.sizes == {"train": 24, "test": 6}


def test_names_that_only_resemble_splits(add):
    assert_holds(add(npz(dataset=IMAGES, labels=LABELS, split=0.8)))
    assert_holds(add(csv(label=LABELS).replace("pixel", "val")))
    assert_holds(add(csv(phase=NAMES), labels="phase"), labels=NAMES)


def test_an_ignored_array_must_exist(refusal):
    assert "'splt' is none of" in refusal(npz(**XY), ignore="splt")


@pytest.mark.parametrize(
    "names",
    [
        ("train", "test1"),
        ("Training", "Testing"),
        ("train_images", "test_images"),
        ("seg_train", "seg_test"),
        ("train", "eval"),
        ("train/train", "test1/test1"),
        ("train_{}", "test_{}"),
    ],
)
def test_split_folders_are_no_classes(refusal, names):
    assert "names a split" in refusal(folders(*names))


def test_split_folders_are_no_classes_beside_another_folder(refusal):
    files = folders("train", "test") | {"set/extra/a.png": picture(IMAGES[0])}
    assert "names a split" in refusal(files)


def test_classes_may_be_trains(add):
    classes = add(folders("freight_train", "bullet_train")).info.classes
    assert classes == ["bullet_train", "freight_train"]


def test_a_column_of_classes_is_no_index(add, refusal):
    text = csv(name=NAMES, fold=ROW % 5)
    assert "set the labels option" in refusal(text)
    assert_holds(add(text, labels="name"), labels=NAMES)
    assert_holds(add(csv(name=NAMES)), labels=NAMES)
    assert "set the labels option" in refusal(csv(id=ROW, fold=ROW % 5))


def test_one_hot_rows_of_any_name_may_be_the_labels(add, refusal):
    file = npz(images=IMAGES, subject=ROW % 5, onehot=np.eye(3)[LABELS])
    assert "set the labels option" in refusal(file)
    assert_holds(add(file, labels="onehot"))
