"""Spares later runs the download that earlier ones made into a folder such as `./data`.

Which file a script downloads may depend on its parameters. So downloads are passed on only after
two runs have got the very same bytes, and only to runs that differ from those in nothing new.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthsweep.trainers.script.folder.layout import entries, entries_below

_FILES, _MAKERS = "files", "makers"

Settings = Mapping[str, Any]
"""All that a run is given: its parameters, its seed and its fold."""


class FetchedData:
    def __init__(self, common: Path, root: Path, settings: Settings) -> None:
        """`common` is the sweep's folder on this node, and `root` is the run's folder."""
        self._cache, self._root, self._settings = common / "fetched", root, settings

    def offered(self) -> dict[Path, Path]:
        """Paths in the run's folder, each with the file that earlier runs made there."""
        for known in entries(self._cache):
            files = Path(known.path, _FILES)
            if files.is_dir() and _would_make_the_same(self._settings, _makers(Path(known.path))):
                found = (Path(entry.path) for entry in entries_below(files) if entry.is_file())
                return {self._root / path.relative_to(files): path for path in found}
        return {}

    def note(self, copy_out: Callable[[Path], None]) -> None:
        """`copy_out` copies the files that the run has downloaded to a folder."""
        self._cache.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._cache.parent) as scratch:
            copy_out(draft := Path(scratch, _FILES))
            (known := self._cache / _digest(draft) / _MAKERS).mkdir(parents=True, exist_ok=True)
            (maker := Path(scratch, "maker")).write_text(json.dumps(self._settings, sort_keys=True))
            maker.replace(known / hashlib.sha256(maker.read_bytes()).hexdigest())
            if len(_makers(known.parent)) > 1:
                for path in (self._cache, known.parent, draft, *draft.rglob("*")):
                    path.chmod(0o755)  # The script may run as another OS user.
                with suppress(OSError):  # Another run has put them there.
                    draft.rename(known.with_name(_FILES))


def _makers(known: Path) -> list[Settings]:
    return [json.loads(Path(entry.path).read_text()) for entry in entries(known / _MAKERS)]


def _would_make_the_same(settings: Settings, makers: list[Settings]) -> bool:
    """Each setting is the one that all the makers had, or has been seen to change nothing."""
    for name in {*settings, *(name for maker in makers for name in maker)}:
        tried = {json.dumps(maker.get(name)) for maker in makers}
        if len(tried) == 1 and json.dumps(settings.get(name)) not in tried:
            return False
    return True


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
        digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + content)
    return digest.hexdigest()
