import gzip
import pickle

import numpy as np
import pytest

from tests.trainers.data.samples import (
    COLOUR,
    FLAT,
    IMAGES,
    LABELS,
    NAMES,
    assert_holds,
    hdf5,
    idx,
    mat,
    npy,
    npz,
)

BY_COLUMN = IMAGES.swapaxes(1, 2).reshape(30, 25)
SAME = {
    "npz": lambda: npz(x=IMAGES, y=LABELS),
    "any names": lambda: npz(arr_0=FLAT, arr_1=LABELS[:, None].astype(float)),
    "other arrays too": lambda: npz(images=IMAGES, labels=LABELS, mean=IMAGES[0], id=range(30)),
    "one-hot": lambda: npz(X=IMAGES, Y=np.eye(3)[LABELS]),
    "channel last": lambda: npz(x=IMAGES[..., None] / 255, y=LABELS),
    "channel first": lambda: npz(x=np.float32(IMAGES[:, None] / 127.5 - 1), y=LABELS),
    "samples last": lambda: npz(x=np.moveaxis(IMAGES, 0, 2), y=LABELS),
    "npy": lambda: {"x.npy": npy(IMAGES), "y.npy": npy(LABELS)},
    "idx": lambda: {"images.gz": gzip.compress(idx(IMAGES)), "labels": idx(LABELS)},
    "hdf5": lambda: hdf5({"set/data": FLAT, "set/target": LABELS}),
    "matlab": lambda: mat(fea=BY_COLUMN, gnd=LABELS),
    "matlab struct": lambda: mat(set={"images": np.moveaxis(IMAGES, 0, 2), "labels": LABELS}),
    "matlab 7.3": lambda: hdf5({"data": BY_COLUMN.T, "label": LABELS[None]}, matlab=True),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_images_and_fingerprint(add, form):
    data = add(SAME[form]())
    assert_holds(data)
    assert data.info.fingerprint == "2ca20692fe08a7eaf5dfd0246fdab833"  # stored sweeps rest on it


def matlab_cells(file):
    cells = [
        file.create_dataset(f"#refs#/{i}", data=np.uint16([[ord(c)] for c in name]))
        for i, name in enumerate(NAMES)
    ]
    for cell in cells:
        cell.attrs["MATLAB_class"] = np.bytes_("char")
    file.create_dataset("y", data=[[cell.ref for cell in cells]])
    file["y"].attrs["MATLAB_class"] = np.bytes_("cell")


@pytest.mark.parametrize(
    "make",
    [
        lambda: npz(x=IMAGES, y=NAMES),
        lambda: hdf5({"x": IMAGES, "y": NAMES.tolist()}),
        lambda: mat(x=IMAGES, y=NAMES.astype(object)),
        lambda: hdf5({"x": IMAGES.T}, matlab_cells, matlab=True),
    ],
)
def test_text_labels(add, make):
    assert_holds(add(make()), labels=NAMES)


@pytest.mark.parametrize("keys", ["x_{0} y_{0}", "{0}_images {0}_labels", "{0}X {0}Y", "x{0} y{0}"])
def test_own_splits_are_kept(add, keys):
    arrays = {"class_names": np.array(["a", "b", "c"])}
    for split, rows in {"train": slice(19), "val": slice(19, 24), "test": slice(24, 30)}.items():
        arrays |= zip(keys.format(split).split(), (IMAGES[rows], LABELS[rows]), strict=True)
    data = add({"my_test.npz": npz(**arrays)})
    assert data.info.sizes == {"train": 19, "val": 5, "test": 6}
    assert {image.tobytes() for image in data.test.images} == {i.tobytes() for i in IMAGES[24:]}


def test_colour_in_each_layout(add, refusal):
    assert_holds(add(npz(x=COLOUR, y=LABELS)), COLOUR)
    assert_holds(add(npz(x=np.moveaxis(COLOUR, 3, 1), y=LABELS)), COLOUR)
    assert_holds(add(npz(X=np.moveaxis(COLOUR, 0, 3), y=LABELS)), COLOUR)
    square = COLOUR[:, :6]
    together, planes = square.reshape(30, -1), np.moveaxis(square, 3, 1).reshape(30, -1)
    assert "6x6x3" in refusal(npz(x=together, y=LABELS))
    assert_holds(add(npz(x=together, y=LABELS), shape="6x6x3"), square)
    assert_holds(add(npz(x=planes, y=LABELS), shape="3x6x6"), square)
    assert "does not fit the shape" in refusal(npz(x=COLOUR, y=LABELS), shape="6x8x3")


def test_open_questions_need_their_options(add, refusal):
    two = npz(x=IMAGES, fine=LABELS, coarse=LABELS // 2)
    assert "set the labels option to one of: coarse (30), fine (30)" in refusal(two)
    assert_holds(add(two, labels="fine"))
    two = npz(raw=IMAGES, clean=255 - IMAGES, y=LABELS)
    assert "set the images option" in refusal(two)
    assert_holds(add(two, images="raw"))
    square = npz(x=FLAT[:25].T, y=LABELS[:25])
    assert "set the sample-axis option" in refusal(square)
    assert_holds(add(square, sample_axis=1), IMAGES[:25], LABELS[:25])
    assert_holds(add(npz(x=BY_COLUMN, y=LABELS), transpose=True))


@pytest.mark.parametrize(
    ("values", "option", "expected"),
    [
        ([0, 8, 16], None, [0, 0.5, 1]),
        ([51, 102, 204], None, [0.2, 0.4, 0.8]),
        ([0.1, 0.25, 0.5], None, [0.1, 0.25, 0.5]),
        ([-0.5, 0, 0.5], None, [0.25, 0.5, 0.75]),
        ([-1000, 0, 3000], None, [0, 0.25, 1]),
        ([0, 8, 16], "0,32", [0, 0.25, 0.5]),
    ],
)
def test_pixels_are_scaled_to_0_1(add, values, option, expected):
    images = add(npz(x=np.array(values)[IMAGES % 3], y=LABELS), range=option).train.images
    assert np.unique(images) / (255 if images.dtype == np.uint8 else 1) == pytest.approx(expected)


def with_test(images, labels=LABELS):
    return npz(x_train=IMAGES, y_train=LABELS, x_test=images, y_test=labels)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: npz(x=IMAGES, y=LABELS.astype(object)), "y.npy: is a pickled array"),
        (lambda: pickle.dumps({"x": IMAGES}), "is pickled"),
        (lambda: npz(x=IMAGES, y=LABELS)[:-50], "truncated"),
        (lambda: {"x": npy(IMAGES)[:-5], "y": npy(LABELS)}, "x: cannot be read"),
        (lambda: {"x": idx(IMAGES)[:-5], "y": idx(LABELS)}, "x: truncated"),
        (lambda: hdf5({"x": IMAGES, "y": LABELS})[:-50], "truncated"),
        (lambda: mat(x=IMAGES, y=LABELS)[:-50], "truncated"),
        (lambda: idx(IMAGES), "found no labels"),
        (lambda: npz(x=IMAGES, y=LABELS[1:]), "does not match the 29 labels"),
        (lambda: npz(x=np.where(LABELS == 2, np.nan, FLAT.T), y=LABELS), "image 3 has a NaN"),
        (lambda: npz(x=IMAGES, y=np.where(LABELS == 1, np.nan, LABELS)), "image 2 has no label"),
        (lambda: npz(x=IMAGES, y=np.ones((30, 3))), "one-hot"),
        (lambda: npz(x=IMAGES, y=LABELS * 0), "needs 2 to"),
        (lambda: npz(x=IMAGES * 0, y=LABELS), "no images"),
        (lambda: npz(x_train=IMAGES, y_train=LABELS, x_test=IMAGES), "no labels among: x_test"),
        (lambda: with_test(IMAGES / 255), "bring them to one scale"),
        (lambda: with_test(IMAGES[:, :4]), "1×4×5"),
        (lambda: with_test(IMAGES, LABELS + 1), "'3' has 0"),
    ],
)
def test_faults_are_named(refusal, make, cause):
    assert cause in refusal(make())


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_cannot_reach_other_files(refusal, tmp_path, way):
    import h5py

    (tmp_path / "other.h5").write_bytes(hdf5({"x": IMAGES}))
    other = str(tmp_path / "other.h5")
    with h5py.File(tmp_path / "upload.h5", "w") as file:
        file["y"] = LABELS
        if way == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif way == "storage":
            file.create_dataset("x", IMAGES.shape, "u1", external=[(other, 0, IMAGES.size)])
        else:
            layout = h5py.VirtualLayout(IMAGES.shape, "u1")
            layout[:] = h5py.VirtualSource(other, "x", IMAGES.shape)
            file.create_virtual_dataset("x", layout)
    assert "another file" in refusal((tmp_path / "upload.h5").read_bytes())


def test_hdf5_that_only_claims_to_be_huge(refusal):
    content = hdf5({"y": LABELS}, lambda file: file.create_dataset("x", (30, 9000, 9000), "u1"))
    assert "past the limit" in refusal(content)


def test_a_file_that_crashes_the_matlab_parser_is_refused(refusal):
    content = bytearray(mat(x=IMAGES, y=LABELS))
    content[content.index(IMAGES.tobytes("F")) - 8] = 200  # the pixels' type code
    assert "damaged" in refusal(bytes(content))
