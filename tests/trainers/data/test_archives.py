import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest

from depthsweep.trainers.data import limits
from tests.trainers.data.samples import (
    COLOUR,
    CSV,
    IMAGES,
    LABELS,
    NAMES,
    ROWS,
    assert_holds,
    libsvm,
    npz,
    picture,
    pictures,
    table,
    tarred,
    zipped,
)

TEXT = CSV.encode()
LITTER = {"set/.DS_Store": b"\0", "__MACOSX/set/0/._0.png": b"\0", "set/0/Thumbs.db": b"\0"}
SAME = {
    "gzip": lambda: gzip.compress(TEXT),
    "bzip2": lambda: bz2.compress(TEXT),
    "xz": lambda: lzma.compress(TEXT),
    "zip with papers": lambda: zipped({"a.csv": TEXT, "README": "Hi", "a.png": picture(IMAGES[0])}),
    "beside its own gzip": lambda: {"raw/a.csv": TEXT, "raw/a.csv.gz": gzip.compress(TEXT)},
    "shards": lambda: {"a.csv": table(ROWS[:15]), "b.csv": table(ROWS[15:])},
    "folder": lambda: pictures() | {"set/notes.txt": "Hi"},
    "class folders": lambda: pictures(root=""),
    "zip of images": lambda: zipped(pictures() | LITTER),
    "zip from Windows": lambda: zipped({k.replace("/", "\\"): v for k, v in pictures().items()}),
    "tar.gz of images": lambda: gzip.compress(tarred(pictures(root="./"))),
}


@pytest.mark.parametrize("form", SAME)
def test_packing_changes_nothing(add, form):
    data = add(SAME[form]())
    assert_holds(data)
    assert data.info.fingerprint == add(CSV).info.fingerprint


def test_colour_images_with_text_labels(add):
    assert_holds(add(zipped(pictures(COLOUR, NAMES))), COLOUR, NAMES)


@pytest.mark.parametrize("layout", ["set/{split}/{label}/{i}.png", "set/{label}/{split}/{i}.png"])
def test_split_folders_are_kept_and_a_class_may_be_called_train(add, layout):
    labels = np.array(["train", "bus", "car"])[LABELS]
    data = add(
        {
            layout.format(split="test" if i < 9 else "train", label=labels[i], i=i): picture(image)
            for i, image in enumerate(IMAGES)
        }
    )
    assert data.info.sizes == {"train": 21, "test": 9}
    assert_holds(data, labels=labels)


def test_files_name_their_splits(add, refusal):
    first, second, sizes = table(ROWS[:21]), table(ROWS[21:]), {"train": 21, "test": 9}
    assert add({"test/a_train.csv": first, "test/a_test.csv": second}).info.sizes == sizes
    assert (
        add({"train.csv": first, "test.npz": npz(x=IMAGES[21:], y=LABELS[21:])}).info.sizes == sizes
    )
    lines = libsvm().splitlines(keepends=True)
    assert add({"test/a": "".join(lines[:21]), "test/a.t": "".join(lines[21:])}).info.sizes == sizes
    assert add({"b.csv": second, "a.csv": first}, splits="test,train").info.sizes == sizes
    assert add({"test.csv": CSV}).info.sizes == {"train": 24, "test": 6}
    assert "extra.csv: cannot tell its split" in refusal({"train.csv": first, "extra.csv": second})


def test_images_of_different_sizes_need_resize(add, refusal):
    files = pictures() | {"set/2/large.jpg": picture(COLOUR[0], "JPEG")}
    assert "set/2/large.jpg: is 8×6" in refusal(files)
    assert add(files, resize="7x4").info.shape == [3, 7, 4]


def test_images_are_read_as_a_viewer_shows_them(add):
    from PIL import Image

    ink = np.stack([IMAGES * 0, 255 - IMAGES], axis=3)
    assert_holds(add(pictures(ink)))
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    turned = {f"{LABELS[i]}/{i}.png": picture(IMAGES[i, ::-1, ::-1], exif=exif) for i in range(30)}
    assert_holds(add(turned))
    assert_holds(add(pictures(IMAGES.astype(np.uint16) * 257)))


def zip_with_link():
    link = zipfile.ZipInfo("a.csv")
    link.external_attr = 0o120777 << 16
    return zipped({link: "../elsewhere"})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped({"../a.csv": TEXT}), "'../a.csv' escapes its folder"),
        (lambda: zipped({"a\\..\\..\\a.csv": TEXT}), "escapes its folder"),
        (lambda: tarred({"/a.csv": TEXT}), "'/a.csv' escapes its folder"),
        (lambda: tarred({"a.csv": "../elsewhere"}), "'a.csv' is a link"),
        (zip_with_link, "'a.csv' is a link"),
        (lambda: gzip.compress(TEXT)[:-20], "truncated"),
        (lambda: tarred(pictures())[: 1024 * 20], "truncated"),
        (lambda: zipped({"a": zipped({"b": zipped({"c": zipped({"d": zipped({})})})})}), "nested"),
        (lambda: gzip.compress(bytes(2**20)) * 5000, "500 times its own size"),
        (lambda: zipped({"a": bytes(2**25 + 1)}), "500 times its own size"),
        (lambda: zipped({"a": TEXT}, zipfile.ZIP_BZIP2), "zip it with Deflate"),
        (lambda: zipped({}), "holds no data files"),
        (lambda: zipped({"[Content_Types].xml": ""}), "save it as CSV"),
        (lambda: pictures() | {"set/1/cut.png": picture(IMAGES[0])[:50]}, "set/1/cut.png"),
        (lambda: pictures() | {"set/1/a.heic": b"\0"}, "set/1/a.heic: not an image"),
        (lambda: pictures() | {"set/1/more/a.png": picture(IMAGES[0])}, "set/1/more/a.png"),
        (lambda: pictures(labels=LABELS * 0), "one folder for each class"),
    ],
)
def test_faults_are_named(refusal, make, cause):
    assert cause in refusal(make())


@pytest.mark.parametrize(
    "limit", ["MAX_BYTES", "MAX_IMAGES", "MAX_IMAGE_VALUES", "MAX_VALUES", "MAX_FILES"]
)
@pytest.mark.parametrize("make", [lambda: CSV, libsvm, lambda: npz(x=IMAGES, y=LABELS), pictures])
def test_limits_hold_for_every_form(refusal, monkeypatch, limit, make):
    value = 0 if limit == "MAX_FILES" else 20
    monkeypatch.setattr(limits, limit, value)
    assert f"past the limit of {value} " in refusal(make())


@pytest.mark.parametrize(
    "option",
    [
        {"shape": "5"},
        {"shape": "0x5"},
        {"shape": "99999x99999"},
        {"range": "5,1"},
        {"range": "0,100"},
        {"encoding": "hex"},
        {"separator": "::"},
        {"splits": "all"},
        {"splits": "train,test"},
        {"resize": "8x8"},
    ],
    ids=str,
)
def test_bad_options_are_named(refusal, option):
    assert f"the {next(iter(option))} option" in refusal(CSV, **option)
