"""Unpacks zip archives into a user's folder, and overwrites nothing there."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from depthsweep.sweeps.domain.errors import Conflict


def unpack(archives: Mapping[Path, Path]) -> int:
    """Each archive goes into its folder. Returns the number of their files.

    Nothing is written if any other file is in the way. An equal one is left as it is.
    """
    with ExitStack() as cleanup:
        wanted = {}
        for path, folder in archives.items():
            archive = cleanup.enter_context(zipfile.ZipFile(path))
            for entry in (entry for entry in archive.infolist() if not entry.is_dir()):
                name = PurePosixPath(entry.filename)
                if name.is_absolute() or ".." in name.parts:
                    raise Conflict(f"the stored file {entry.filename!r} would lie outside {folder}")
                wanted[folder / name] = archive, entry
        new = {path: found for path, found in wanted.items() if not _is_there(path, found[1])}
        for path, (archive, entry) in new.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as source, path.open("xb") as file:
                shutil.copyfileobj(source, file)
    return len(wanted)


def _is_there(path: Path, entry: zipfile.ZipInfo) -> bool:
    """Raises `Conflict` if something else is."""
    nearest = next(at for at in (path, *path.parents) if os.path.lexists(at))
    if nearest != path and nearest.is_dir():
        return False
    if path.is_file() and path.stat().st_size == entry.file_size and _checksum(path) == entry.CRC:
        return True
    raise Conflict(f"{str(nearest)!r} exists and differs, so nothing was copied; name a new folder")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
