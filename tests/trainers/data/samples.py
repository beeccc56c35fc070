"""One small data set, and writers that put it into each form."""

import io
import struct
import tarfile
import zipfile

import numpy as np

_rng = np.random.default_rng(0)
IMAGES = _rng.integers(0, 256, (30, 5, 5), dtype=np.uint8)
COLOUR = _rng.integers(0, 256, (30, 8, 6, 3), dtype=np.uint8)
LABELS = np.arange(30) % 3
FLAT = IMAGES.reshape(30, 25)
NAMES = np.array(["cat", "tree frog", "café"])[LABELS]
PIXELS = [f"pixel{i}" for i in range(25)]
ROWS = [[label, *pixels] for label, pixels in zip(LABELS, FLAT, strict=True)]


def assert_holds(data, images=IMAGES, labels=LABELS):
    """The data set holds exactly these images (N × H × W, or N × H × W × C) and labels."""
    images = images[:, None] if images.ndim == 3 else np.moveaxis(images, 3, 1)
    assert data.info.shape == list(images.shape[1:])
    found = [
        pair
        for s in (data.train, data.val, data.test)
        if s
        for pair in zip(s.labels, s.images, strict=True)
    ]
    assert sorted((data.info.classes[label], image.tobytes()) for label, image in found) == sorted(
        (str(label), image.tobytes()) for label, image in zip(labels, images, strict=True)
    )


def table(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


CSV = table([["label", *PIXELS], *ROWS])


def libsvm(flat=FLAT, labels=LABELS, first=1):
    cells = [[f"{i}:{v}" for i, v in enumerate(row, first) if v] for row in flat]
    return table([[label, *own] for label, own in zip(labels, cells, strict=True)], " ")


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def mat(**arrays):
    from scipy.io import savemat

    savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def hdf5(arrays, edit=lambda file: None, matlab=False):
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w", userblock_size=512 if matlab else 0) as file:
        for name, array in arrays.items():
            file[name] = array
        edit(file)
    mark = b"MATLAB 7.3 MAT-file" if matlab else b""
    return mark + buffer.getvalue()[len(mark) :]


def picture(image, form="PNG", **settings):
    from PIL import Image

    Image.fromarray(image).save(file := io.BytesIO(), form, **settings)
    return file.getvalue()


def pictures(images=IMAGES, labels=LABELS, root="set/"):
    return {f"{root}{labels[i]}/{i}.png": picture(image) for i, image in enumerate(images)}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    """A member given as text is a symbolic link to that path."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()
