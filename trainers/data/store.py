"""The data sets of one home folder.

`datasets/names/NAME.json` points at `datasets/copies/FINGERPRINT.npz`. A copy never changes, so a
sweep that holds a fingerprint keeps its data when the name is given to other data. Each file
appears in one step, the copy before its name, so reading needs no lock.
"""

import fcntl
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from depthsweep.trainers.data.canonical import build
from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.data.download import Progress, download
from depthsweep.trainers.data.errors import DataError, NameTaken, NotOwner, UnknownDataset, reading
from depthsweep.trainers.data.named import NAMED, NamedSet
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.files import read_files
from depthsweep.trainers.data.sheet import draw_sheet
from depthsweep.trainers.error_text import did_you_mean

VERSION = 1
_ADMIN = "admin"
NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


class DataStore:
    def __init__(self, home: Path, data_dir: Path | None = None) -> None:
        self._root = home / "datasets"
        self._data_dir = data_dir

    def names(self) -> list[str]:
        """The built-in names, then the registered ones."""
        registered = {path.stem for path in (self._root / "names").glob("*.json")}
        return [*NAMED, *sorted(name for name in registered - set(NAMED) if NAME.fullmatch(name))]

    def all(self) -> list[DataInfo]:
        found = []
        for name in self.names():
            with suppress(UnknownDataset):  # It has just been removed.
                found.append(self.info(name))
        return found

    def info(self, name: str) -> DataInfo:
        """The facts as last fetched or added. Reads no images and never downloads."""
        name = self._resolve_name(name)
        if record := self._record(name):
            return DataInfo(**record["info"])
        if name not in NAMED:
            raise UnknownDataset(f"the data set '{name}' has just been removed")
        return NAMED[name].info

    def owner(self, name: str) -> str:
        """Built-in sets, and those from before there were users, are the admin's."""
        return str((self._record(self._resolve_name(name)) or {}).get("owner", _ADMIN))

    def fetch(self, name: str, progress: Progress | None = None) -> DataInfo:
        """Make the data set loadable: from the data folder, else as kept, else by download."""
        name = self._resolve_name(name)
        named, record = NAMED.get(name), self._record(name)
        files = named.files_in(self._data_dir / name) if named and self._data_dir else []
        source = [[str(f.resolve()), (s := f.stat()).st_size, s.st_mtime_ns] for f in files]
        unchanged = record and (not files or record["source"] == source)
        if record and unchanged and self._copy_path(record["info"]["fingerprint"]).exists():
            return DataInfo(**record["info"])
        if named is None:
            raise DataError(f"the stored copy of '{name}' is gone; add its files again")
        with self.scratch() as folder:
            data = build(name, named.read(files or self._download(named, folder, progress), folder))
        self._save(data, source)
        return data.info

    def add(
        self,
        name: str,
        paths: Sequence[Path],
        options: ReadOptions | None = None,
        *,
        replace: bool = False,
        known_as: Sequence[str] = (),
        note: Callable[[str], None] = lambda _: None,
        owner: str = _ADMIN,
        as_admin: bool = True,
    ) -> DataInfo:
        """Register files or folders under a name. `note` is told how they were read.

        `known_as` gives the files' own names, when they were saved under others.
        Raises `NameTaken` if the name stands for other data, unless `replace` is set, and
        `NotOwner` if it is someone else's. It keeps its owner. A refusal leaves nothing behind.
        """
        name, options = name.strip().lower(), options or ReadOptions()
        if not NAME.fullmatch(name):
            raise DataError(
                f"'{name[:100]}' cannot name a data set: use up to 64 of a-z, 0-9, '.', '_' and "
                "'-', starting with a letter or digit"
            )
        if name in NAMED:
            raise NameTaken(f"'{name}' is a built-in data set; choose another name")
        with self.scratch() as folder:
            parts = read_files(paths, known_as, options, folder, note)
            data = build(name, parts, options.pixel_range)
        with self.locked():
            try:
                record = self._record(name)
            except DataError:
                if not (replace and as_admin):
                    raise
                record = None  # It is damaged, and this mends it.
            first_owner = record.get("owner", _ADMIN) if record else owner
            if first_owner != owner and not as_admin:
                raise NotOwner(f"the data set '{name}' is {first_owner}'s; choose another name")
            if record and not replace and record["info"]["fingerprint"] != data.info.fingerprint:
                raise NameTaken(
                    f"'{name}' already names other data; choose another name, "
                    "or set the replace option"
                )
            self._save(data, owner=first_owner)
        return data.info

    def remove(
        self,
        name: str,
        needed: Callable[[str], Collection[str]],
        *,
        owner: str = _ADMIN,
        as_admin: bool = True,
    ) -> None:
        """Forget a registered set, and delete its images and those that it has replaced.

        `needed` is called under the lock, with the name as it is stored. It gives the fingerprints
        whose images must stay, or raises to refuse. Another name's images stay too.
        """
        self._resolve_name(name)  # The lock would make a folder of a home that was mistyped.
        with self.locked():
            name = self._resolve_name(name)
            if name in NAMED:
                raise NameTaken(f"'{name}' is a built-in data set, and cannot be removed")
            if not as_admin and (its_owner := self.owner(name)) != owner:
                only = "only they or an admin remove it"
                raise NotOwner(f"the data set '{name}' is {its_owner}'s; {only}")
            kept = {*needed(name), *(self._fingerprint(n) for n in self.names() if n != name)}
            unwanted = {self._fingerprint(name), *self._saved_as(name)} - kept
            (self._root / "names" / f"{name}.json").unlink()
            for fingerprint in filter(None, unwanted):
                self._copy_path(fingerprint).unlink(missing_ok=True)
                self._sheet_path(fingerprint).unlink(missing_ok=True)

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        """Nobody else adds or removes a set meanwhile."""
        self._root.mkdir(parents=True, exist_ok=True)
        # The file may be another user's, and sharing its lock needs no right to write.
        access, kind = (os.O_RDONLY, fcntl.LOCK_SH) if shared else (os.O_WRONLY, fcntl.LOCK_EX)
        lock = os.open(self._root / ".lock", access | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, kind)
            yield
        finally:
            os.close(lock)

    def has_copy(self, info: DataInfo) -> bool:
        return self._copy_path(info.fingerprint).exists()

    def contact_sheet(self, name: str) -> Path:
        """A PNG of some training images of each class. Never downloads."""
        path = self.sheet_path(name)
        if not path.exists():
            data = self.load(path.stem)
            with _atomic_write(path) as file:
                draw_sheet(data, file)
        return path

    def sheet_path(self, name: str) -> Path:
        """Where its contact sheet is once drawn. The file is named by the fingerprint."""
        info = self.info(name)
        if info.fingerprint is None:
            raise UnknownDataset(f"fetch it first: depthsweep data fetch {info.name}")
        return self._sheet_path(info.fingerprint)

    def load(self, fingerprint: str) -> Dataset:
        """The data that `fetch` or `add` gave this fingerprint."""
        path = self._copy_path(fingerprint)
        if not re.fullmatch(r"[0-9a-f]+", fingerprint) or not path.exists():
            raise UnknownDataset(
                f"no data set in {self._root} has the fingerprint {fingerprint}; "
                "if it was removed, add the same files again, with the same options"
            )
        with reading(str(path), "a stored data set"), np.load(path) as arrays:
            info = DataInfo(**_check_version(json.loads(arrays["record"].item()), path)["info"])
            splits = {
                split: Split(images=arrays[f"{split}_images"], labels=arrays[f"{split}_labels"])
                for split in info.sizes
            }
        return Dataset(info=info, **splits)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for files on their way in. It is on the store's disk, as /tmp may be memory."""
        self._root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".incoming-", dir=self._root) as folder:
            yield Path(folder)

    def _resolve_name(self, name: str) -> str:
        names, wanted = self.names(), name.strip().lower()
        if wanted in names:
            return wanted
        hint = did_you_mean(wanted, names) or f"there are {', '.join(names[:20])}"
        raise UnknownDataset(f"no data set is named '{name[:100]}'; {hint}")

    def _copy_path(self, fingerprint: str | None) -> Path:
        return self._root / "copies" / f"{fingerprint}.npz"

    def _sheet_path(self, fingerprint: str) -> Path:
        return self._root / "sheets" / f"{fingerprint}.png"

    def _fingerprint(self, name: str) -> str | None:
        """None if its record is damaged, which must not keep a set from being removed."""
        try:
            return self.info(name).fingerprint
        except DataError:
            return None

    def _saved_as(self, name: str) -> Iterator[str]:
        """The fingerprints of the copies that were last saved under this name."""
        for path in (self._root / "copies").glob("*.npz"):
            with suppress(DataError), reading(str(path), "a copy"), np.load(path) as arrays:
                if json.loads(arrays["record"].item())["info"]["name"] == name:
                    yield path.stem

    def _record(self, name: str) -> dict[str, Any] | None:
        path = self._root / "names" / f"{name}.json"
        if not path.exists():
            return None
        with reading(str(path), "a data set's record"):
            return _check_version(json.loads(path.read_bytes()), path)

    def _download(self, named: NamedSet, folder: Path, progress: Progress | None) -> list[Path]:
        try:
            return [download(remote, folder, progress) for remote in named.remotes]
        except DataError as error:
            name = named.info.name
            files = ", ".join(remote.name for remote in named.remotes)
            files += f" or {named.alternative}" if named.alternative else ""
            where = f"DIR/{name}/ and set DEPTHSWEEP_DATA_DIR=DIR"
            raise DataError(
                f"cannot download {name} ({error}). To work offline, put {files} in "
                f"{self._data_dir / name if self._data_dir else where}"
            ) from error

    def _save(self, data: Dataset, source: object = None, owner: str = _ADMIN) -> None:
        record = {"version": VERSION, "info": asdict(data.info)}
        arrays: dict[str, Any] = {"record": json.dumps(record)}
        for name in data.info.sizes:
            split = getattr(data, name)
            arrays |= {f"{name}_images": split.images, f"{name}_labels": split.labels}
        with _atomic_write(self._copy_path(data.info.fingerprint)) as file:
            np.savez(file, **arrays)
        with _atomic_write(self._root / "names" / f"{data.info.name}.json") as file:
            file.write(json.dumps(record | {"source": source, "owner": owner}).encode())


def _check_version(record: dict[str, Any], path: Path) -> dict[str, Any]:
    if record["version"] > VERSION:
        raise DataError(f"{path} was written by a newer depthsweep; upgrade to read it")
    return record


@contextmanager
def _atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
