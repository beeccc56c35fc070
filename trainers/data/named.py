"""The built-in data sets: their facts, their files, and how those are read."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.download import Remote
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.files import read_files
from depthsweep.trainers.data.readers.unpack import unpack


@dataclass(frozen=True)
class NamedSet:
    info: DataInfo
    read: Callable[[list[Path], Path], list[Part]]
    """Takes the files, in the order of `remotes` or the one `alternative`, and a scratch folder."""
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


def _digits(_: list[Path], scratch: Path) -> list[Part]:
    """scikit-learn's copy. Importing the library to read it would take seconds."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    return read_files([Path(str(file))], [], ReadOptions(labels="last", header=False), scratch)


def _usps(files: list[Path], scratch: Path) -> list[Part]:
    """Not by the table reader, which takes three times as long."""
    parts = []
    for split, path in zip(("train", "test"), files, strict=True):
        with reading(str(path), "rows of a digit and 256 pixels"):
            (source,) = unpack([path], [], [], scratch)
            rows = np.loadtxt(source.path, ndmin=2)
            pixels = rows[:, 1:].reshape(len(rows), 1, 16, 16)
        parts.append(Part(split, pixels, list(map(label_text, rows[:, 0])), str(path)))
    return parts


def _mnist(files: list[Path], scratch: Path) -> list[Part]:
    options = ReadOptions(shape="28x28", sample_axis=0, splits="train,train,test,test")
    return read_files(files, list(map(str, files)), options, scratch)


def _coil20(files: list[Path], scratch: Path) -> list[Part]:
    from PIL import Image

    (path,) = files
    if path.suffix.lower() == ".mat":
        options = ReadOptions(images="fea", labels="gnd", shape="32x32", sample_axis=0)
        return read_files(files, [str(path)], options, scratch)
    images, labels = [], []
    with reading(str(path), "a zip of 128×128 PNGs"), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if match := re.search(r"(?:^|/)obj(\d+)__\d+\.png$", member):
                full = np.asarray(Image.open(archive.open(member)).convert("L"))
                # Means of 4×4 blocks: the set has the same shape from either source.
                images.append(full.reshape(1, 32, 4, 32, 4).mean(axis=(2, 4)) / 255)
                labels.append(label_text(match[1]))
        return [Part("train", np.stack(images), labels, str(path))]


def _info(name: str, side: int, labels: range, train: int, test: int) -> DataInfo:
    shape, classes, sizes = [1, side, side], list(map(str, labels)), {"train": train, "test": test}
    return DataInfo(name=name, shape=shape, classes=classes, sizes=sizes, fingerprint=None)


def _remotes(names: list[str], mirrors: tuple[str, ...], *checksums: str) -> tuple[Remote, ...]:
    return tuple(Remote(n, mirrors, c) for n, c in zip(names, checksums, strict=True))


_IDX = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
_SETS = (
    NamedSet(_info("digits", 8, range(10), 1438, 359), _digits),
    NamedSet(
        _info("usps", 16, range(10), 7291, 2007),
        _usps,
        _remotes(
            ["zip.train.gz", "zip.test.gz"],
            ("https://hastie.su.domains/ElemStatLearn/datasets/",),
            "sha256:66ebf231ab51f2cf6ac1a892d0f98ccffee1079d7a5db638c1f11f366046ca16",
            "sha256:8dacc3c6e136af6c3488de9e5113a7daf140c8c2f1f0b61c54ee02f03f1a962f",
        ),
    ),
    NamedSet(
        _info("mnist", 28, range(10), 60_000, 10_000),
        _mnist,
        _remotes(
            _IDX,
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
        _remotes(
            _IDX,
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
        _remotes(
            ["coil-20-proc.zip"],
            ("https://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-20/",),
            "sha256:517c5594820eb40066ba0ff6842e7f09392bf7fde849bf9cb9c28445b0f29e88",
        ),
        alternative="COIL20.mat",
    ),
)
NAMED = {named.info.name: named for named in _SETS}
