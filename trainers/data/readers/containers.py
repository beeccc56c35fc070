"""Takes the arrays out of HDF5 and MATLAB files.

Their C parsers can crash or hang on a damaged file. So a child process runs them, with bounded
time and memory, and leaves plain .npy files behind.
"""

import contextlib
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data import limits
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.source import Source

MAX_ARRAYS = 1000
CPU_SECONDS = 10
"""Granted to any file, and one more for each megabyte of it."""
_HDF5 = b"\x89HDF\r\n\x1a\n"
_Arrays = Iterator[tuple[str, NDArray[Any]]]


def is_matlab(head: bytes) -> bool:
    return head.startswith(b"MATLAB ") and b"MAT-file" in head[:20]


def is_hdf5(head: bytes) -> bool:
    return any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048))


def extract(source: Source, scratch: Path) -> dict[str, NDArray[Any]]:
    """The arrays by name, mapped from `scratch`. MATLAB's have their axes as MATLAB shows them."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
        "HDF5_PLUGIN_PRELOAD": "::",  # no file may make HDF5 load a library
    }
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, source.path.absolute(), folder],
        input=json.dumps(source.place).encode(),
        capture_output=True,
        env=os.environ | settings,
    )
    if child.returncode < 0:
        raise DataError(f"{source.place}: damaged; the HDF5 or MATLAB reader crashed or hung on it")
    if child.returncode:
        raise OSError(f"cannot unpack {source.place}: {child.stderr.decode()[-300:]}")
    answer = json.loads(child.stdout)
    if isinstance(answer, str):
        raise DataError(answer)
    return {name: np.asarray(np.load(folder / f"{i}.npy", "r")) for i, name in enumerate(answer)}


def _hdf5(path: Path, place: str, matlab: bool) -> _Arrays:
    import h5py

    def values(name: str, node: Any) -> Any:
        if node.external or node.is_virtual:
            raise DataError(f"{place}: '{name}' keeps its data in another file")
        limits.check_unpacked(node.nbytes, node.id.get_storage_size(), f"{place}/{name}")
        return node[()]

    with h5py.File(path, "r", locking=False) as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise DataError(f"{place}: '{name}' links to another file")
        for name, link in links.items():
            if not isinstance(link, h5py.HardLink) or name.startswith("#"):
                continue
            node = file[name]
            if not isinstance(node, h5py.Dataset) or not node.shape:
                continue
            array, kind = values(name, node), node.attrs.get("MATLAB_class")
            if kind == b"char":
                array = np.array(["".join(map(chr, row)) for row in array.T])
            elif kind == b"cell" and array.dtype == object:
                cells = [file[reference] for reference in array.ravel()]
                if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
                    array = np.array(["".join(map(chr, values(name, c).ravel())) for c in cells])
            elif array.dtype == object and h5py.check_string_dtype(node.dtype):
                array = array.astype(bytes)
            yield name, array.T if matlab else array


def _matlab(path: Path, place: str) -> _Arrays:
    from scipy.io import loadmat, whosmat
    from scipy.sparse import issparse

    def walk(name: str, value: Any) -> _Arrays:
        if issparse(value):
            limits.check_unpacked(math.prod(value.shape), path.stat().st_size, place)
            yield name, value.toarray()
        elif value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                if isinstance(inner := value.flat[0][field], np.ndarray) or issparse(inner):
                    yield from walk(f"{name}/{field}", inner)
        elif value.dtype == object and all(c.dtype.kind == "U" for c in value.flat):
            yield name, np.array(["".join(cell) for cell in value.flat])
        else:
            yield name, np.asarray(value)

    declared = sum(math.prod(shape) for _, shape, _ in whosmat(path, appendmat=False))
    limits.check_unpacked(declared, path.stat().st_size, place)
    for name, value in loadmat(path, appendmat=False).items():
        if not name.startswith("__"):
            yield from walk(name, value)


def _convert(path: Path, folder: Path, place: str) -> list[str]:
    head, names, total = Source(path, (place,)).head(), list[str](), 0
    with reading(place, "a MATLAB file" if is_matlab(head) else "an HDF5 file"):
        arrays = _hdf5(path, place, is_matlab(head)) if is_hdf5(head) else _matlab(path, place)
        for name, array in arrays:
            if array.dtype.kind in "biufSU":
                total += array.nbytes
                limits.check_unpacked(total, total, place)
                if len(names) == MAX_ARRAYS:
                    raise DataError(f"{place}: past the limit of {MAX_ARRAYS:,} arrays")
                np.save(folder / f"{len(names)}.npy", array.view(array.dtype.str))
                names.append(name)
    return names


def _main(path: Path, folder: Path) -> None:
    size = path.stat().st_size
    for kind, limit in (
        (resource.RLIMIT_CPU, CPU_SECONDS + size // 2**20),
        (resource.RLIMIT_AS, 2**30 + min(3 * limits.MAX_BYTES, 2 * limits.MAX_RATIO * size)),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(kind, (limit, limit))
    try:
        print(json.dumps(_convert(path, folder, json.load(sys.stdin))))
    except DataError as error:
        print(json.dumps(str(error)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Path(sys.argv[2]))
