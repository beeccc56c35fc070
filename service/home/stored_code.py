"""What can be told of a sweep's script from the copy of its code."""

import json
import re
import sys
import zipfile
from collections.abc import Iterable
from functools import cached_property
from io import BytesIO
from pathlib import PurePosixPath

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.spec.model import Spec, spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.script.function import PICKLE
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace

_MAY_READ_VARIABLES = {
    *(".py", ".pyx", ".sh", ".r", ".jl", ".lua", ".js", ".c", ".cpp", ".cu", ".h", ""),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"),
}
# As in "NAME", $NAME, ${NAME}, ${oc.env:NAME} and env.NAME. A constant of that name is no sign.
_VARIABLE = re.compile(
    rb"""(DEPTHSWEEP_\w*)|["'](\w+)(?=["'])|(?:\$\{?(?:envvar:|env:)?|env[:.])(\w+)"""
)
_PICKLED_TEXT = re.compile(rb"\x8c.(\w+)\x94", re.DOTALL)
_IMPORTED = re.compile(rb"^\s*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)


class StoredCode:
    def __init__(self, archive: bytes, spec: Spec) -> None:
        self.archive, self._spec = archive, spec
        self._files = zipfile.ZipFile(BytesIO(archive))

    @classmethod
    def of(cls, storage_url: str, sweep: Sweep) -> "StoredCode":
        if archive := Storage(storage_url, sweep.id).read(CODE_ARCHIVE):
            return cls(archive, spec_of(sweep))
        raise NotFound(f"the code of sweep {sweep.id} is missing from the storage")

    @property
    def workplace(self) -> Workplace:
        return Workplace.from_json(self._files.read(MANIFEST))

    def names(self, variables: Iterable[str]) -> list[str]:
        """Those of the variables that the code or the command seems to read."""
        return sorted(name for name in variables if name in self._words)

    @cached_property
    def _words(self) -> set[str]:
        texts = [json.dumps(self._spec.command).encode()]
        texts += [self._files.read(str(path)) for path in self._paths(_MAY_READ_VARIABLES)]
        words = {b"".join(found) for text in texts for found in _VARIABLE.findall(text)}
        if f"{CODE}/{PICKLE}" in self._files.namelist():
            words.update(_PICKLED_TEXT.findall(self._files.read(f"{CODE}/{PICKLE}")))
        return {word.decode() for word in words}

    def libraries(self) -> set[str]:
        """What it imports but its own modules and the standard library."""
        sources = self._paths({".py"})
        own_modules = {part.removesuffix(".py") for path in sources for part in path.parts}
        texts = (self._files.read(str(path)) for path in sources)
        lines = (b"".join(found).decode() for text in texts for found in _IMPORTED.findall(text))
        names = {re.split(r"[. ]", name.strip())[0] for line in lines for name in line.split(",")}
        return names - own_modules - sys.stdlib_module_names

    def always_imports(self, library: str) -> bool:
        """And not only under some option."""
        line = re.compile(rf"^(from|import( [\w.]+,)*) {library}\b".encode(), re.MULTILINE)
        return any(line.search(self._files.read(str(path))) for path in self._paths({".py"}))

    def _paths(self, suffixes: set[str]) -> list[PurePosixPath]:
        paths = (
            PurePosixPath(entry.filename) for entry in self._files.infolist() if not entry.is_dir()
        )
        return [path for path in paths if path.suffix.lower() in suffixes]
