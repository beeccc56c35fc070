"""The data sets known by name: their facts, their files, and how those are read."""

import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.download import Remote
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.idx import read_idx


@dataclass(frozen=True)
class NamedSet:
    info: DataInfo
    read: Callable[[Sequence[Path]], list[Part]]
    """Takes the files in the order of `remotes`, or the one `alternative`."""
    remotes: tuple[Remote, ...] = ()
    alternative: str | None = None

    def files_in(self, folder: Path) -> list[Path]:
        """The set's files in a local folder, gzipped or not; none if it has none of them."""
        present = {p.name.lower(): p for p in folder.glob("*") if p.is_file()}
        if self.alternative and self.alternative.lower() in present:
            return [present[self.alternative.lower()]]
        found = {
            r.name: present.get(r.name) or present.get(r.name.removesuffix(".gz"))
            for r in self.remotes
        }
        files = [path for path in found.values() if path]
        if files and (missing := [name for name, path in found.items() if not path]):
            raise DataError(f"{folder} lacks {', '.join(missing)}")
        return files


def _content(path: Path) -> bytes:
    with reading(str(path), "a gzip file"):
        content = path.read_bytes()
        return gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content


def _part(split: str, images: NDArray[Any], labels: Iterable[Any], place: object) -> Part:
    return Part(split, images[:, None], [label_text(label) for label in labels], str(place))


def _digits(_: Sequence[Path]) -> list[Part]:
    """scikit-learn's copy. Importing the library to read it would take seconds."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    return [_part("train", rows[:, :-1].reshape(-1, 8, 8), rows[:, -1].astype(int), "digits")]


def _usps(files: Sequence[Path]) -> list[Part]:
    parts = []
    for split, path in zip(("train", "test"), files, strict=True):
        with reading(str(path), "rows of a digit and 256 pixels"):
            rows = np.loadtxt(io.BytesIO(_content(path)), ndmin=2)
            parts.append(_part(split, rows[:, 1:].reshape(len(rows), 16, 16), rows[:, 0], path))
    return parts


def _mnist(files: Sequence[Path]) -> list[Part]:
    arrays = [read_idx(_content(path), str(path)) for path in files]
    for path, array, shape in zip(files, arrays, [(28, 28), ()] * 2, strict=True):
        if array.shape[1:] != shape:
            raise DataError(f"{path}: does not hold {'28×28 images' if shape else 'labels'}")
    return [
        _part("train", arrays[0], arrays[1], files[0]),
        _part("test", arrays[2], arrays[3], files[2]),
    ]


def _coil20(files: Sequence[Path]) -> list[Part]:
    from PIL import Image
    from scipy.io import loadmat

    (path,) = files
    if path.suffix.lower() == ".mat":
        with reading(str(path), "a MATLAB file with the arrays fea and gnd"):
            mat = loadmat(path, variable_names=["fea", "gnd"])
            by_column = mat["fea"].reshape(len(mat["fea"]), 32, 32)
            return [_part("train", by_column.swapaxes(1, 2), mat["gnd"].ravel(), path)]
    images, labels = [], []
    with reading(str(path), "a zip of 128×128 PNGs"), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if match := re.search(r"(?:^|/)obj(\d+)__\d+\.png$", member):
                full = np.asarray(Image.open(io.BytesIO(archive.read(member))).convert("L"))
                # Means of 4×4 blocks: the set has the same shape from either source.
                images.append(full.reshape(32, 4, 32, 4).mean(axis=(1, 3)) / 255)
                labels.append(match[1])
        return [_part("train", np.stack(images), labels, path)]


def _info(name: str, side: int, classes: range, train: int, test: int) -> DataInfo:
    return DataInfo(
        name=name,
        shape=[1, side, side],
        classes=[str(label) for label in classes],
        sizes={"train": train, "test": test},
        fingerprint=None,
    )


def _idx_files(mirrors: tuple[str, ...], *checksums: str) -> tuple[Remote, ...]:
    names = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
    return tuple(Remote(n, mirrors, c) for n, c in zip(names, checksums, strict=True))


_USPS = ("https://hastie.su.domains/ElemStatLearn/datasets/",)
_SETS = (
    NamedSet(_info("digits", 8, range(10), 1438, 359), _digits),
    NamedSet(
        _info("usps", 16, range(10), 7291, 2007),
        _usps,
        (
            Remote(
                "zip.train.gz",
                _USPS,
                "sha256:66ebf231ab51f2cf6ac1a892d0f98ccffee1079d7a5db638c1f11f366046ca16",
            ),
            Remote(
                "zip.test.gz",
                _USPS,
                "sha256:8dacc3c6e136af6c3488de9e5113a7daf140c8c2f1f0b61c54ee02f03f1a962f",
            ),
        ),
    ),
    NamedSet(
        _info("mnist", 28, range(10), 60_000, 10_000),
        _mnist,
        _idx_files(
            (
                "https://ossci-datasets.s3.amazonaws.com/mnist/",
                "https://storage.googleapis.com/cvdf-datasets/mnist/",
            ),
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    NamedSet(
        _info("fashion-mnist", 28, range(10), 60_000, 10_000),
        _mnist,
        _idx_files(
            ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:bef4ecab320f06d8554ea6380940ec79",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    NamedSet(
        _info("coil20", 32, range(1, 21), 1160, 280),
        _coil20,
        (
            Remote(
                "coil-20-proc.zip",
                ("https://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-20/",),
                "sha256:517c5594820eb40066ba0ff6842e7f09392bf7fde849bf9cb9c28445b0f29e88",
            ),
        ),
        alternative="COIL20.mat",
    ),
)
NAMED = {named.info.name: named for named in _SETS}
