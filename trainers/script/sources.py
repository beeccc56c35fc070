"""The text of a project as it was submitted, for what a script's process cannot tell."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from depthsweep.trainers.script.adapters.options import agrees
from depthsweep.trainers.script.config_file import SUFFIXES, ConfigError, ConfigFile
from depthsweep.trainers.script.function import PICKLE

_CODE = (".py", ".sh", ".bash", ".r", ".jl", ".lua", ".js")
_IMPORTS = re.compile(r"\b(?:from +\.*([\w.]*) +)?import +(\([^)]*|[^\n;#]*)")
_SCRIPTS = re.compile(r"\w[\w/-]{0,200}\.(?:py|sh)\b")
_IMPORTS_UNSEEN = re.compile(r"importlib|__import__|sys\.path|PYTHONPATH|runpy|hydra| -m ")
_MOST_CONFIG_BYTES, _MOST_CONFIGS = 100_000, 50


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text.strip()[:120]}".removesuffix(": ")


class Sources:
    def __init__(self, folder: Path, started: Collection[str]) -> None:
        """`started` are the files that the command names."""
        self._folder, self._started = folder, started

    def _files(self, suffixes: tuple[str, ...]) -> list[Path]:
        paths = (path for path in self._folder.rglob("*") if path.suffix.lower() in suffixes)
        plain = (path for path in paths if path.is_file() and not path.is_symlink())
        return sorted(plain, key=lambda path: (len(path.parts), path))

    def _texts(self, paths: list[Path]) -> dict[str, str]:
        return {str(p.relative_to(self._folder)): p.read_text(errors="replace") for p in paths}

    @cached_property
    def code(self) -> dict[str, str]:
        """What the command may run, since a project may hold other scripts too."""
        if (function := self._folder / PICKLE).is_file():
            return self._texts([*self._files(_CODE), function])
        reached: dict[str, str] = {}
        waiting = [Path(name) for name in self._started if Path(name).suffix.lower() in _CODE]
        starts = [folder for path in waiting for folder in path.parents]
        while waiting:
            path = self._folder / (name := waiting.pop())
            if str(name) not in reached and os.path.isfile(path) and not path.is_symlink():  # noqa: PTH113
                reached[str(name)] = text = path.read_text(errors="replace")
                folders = {*name.parents, *starts, Path("src")}
                named = _files_named(text)
                waiting += [folder / other for other in named for folder in folders]
        if not reached or any(map(_IMPORTS_UNSEEN.search, reached.values())):
            return self._texts(self._files(_CODE))
        return reached

    @cached_property
    def _configs(self) -> dict[str, str]:
        small = [p for p in self._files(SUFFIXES) if p.stat().st_size <= _MOST_CONFIG_BYTES]
        return self._texts(small[:_MOST_CONFIGS])

    def mention(self, text: str) -> bool:
        return any(text in source for source in self.code.values())

    def lines(self, pattern: str, *, in_configs: bool = False) -> Iterator[Line]:
        wanted = re.compile(pattern, re.IGNORECASE)
        for file, source in (self.code | self._configs if in_configs else self.code).items():
            for found in wanted.finditer(source) if file != PICKLE else ():
                number = source.count("\n", 0, found.start()) + 1
                yield Line(file, number, source.split("\n")[number - 1])

    def may_assign(self, name: str) -> bool:
        """Whether the code sets an attribute or key of that name, on whatever object."""
        name, becomes = re.escape(name), r"[-+*/]*=(?!=)"
        attribute = rf"\.{name}\b[\w., ]*{becomes}"
        key = rf"""["']{name}["']\] *{becomes}|(setattr\(|update\(|for \w+ in [\[(]).*\b{name}\b"""
        return any(self.lines(f"{attribute}|{key}"))

    def file_that_sets(self, name: str, value: Any) -> str | None:
        """One that has this value for a setting of that name: a config, or code."""
        for file, config in self._configs_with(name):
            if any(agrees(value, held) or agrees(held, value) for held in config.values_of(name)):
                return file
        written = re.escape(repr(value)).replace("'", "[\"']")
        key = re.escape(name)
        entry = rf"""(?m:(?:["']{key}["'] *:|^{key} *=) *{written} *(?:[,}}#]|$))"""
        return next((line.file for line in self.lines(entry)), None)

    def config_with(self, name: str) -> str | None:
        """A file that has a setting of that name."""
        return next((file for file, config in self._configs_with(name) if config.has(name)), None)

    def _configs_with(self, name: str) -> Iterator[tuple[str, ConfigFile]]:
        """Those that hold that word, and are no sweep's spec."""
        for file, text in self._configs.items():
            with suppress(ConfigError):
                if name.rpartition(".")[2].replace("-", "_") in text.replace("-", "_"):
                    config = ConfigFile(file, text.encode())
                    if not config.has("parameters"):
                        yield file, config


def _files_named(text: str) -> set[str]:
    """Those that its imports may mean, and the scripts that it may start."""
    files = set(_SCRIPTS.findall(text))
    for package, names in _IMPORTS.findall(text):
        for name in re.findall(r"[\w.]+|\*", names):
            parts = [part for part in f"{package}.{name}".split(".") if part]
            for module in ("/".join(parts[:count]) for count in range(1, len(parts) + 1)):
                files |= {f"{module}.py", f"{module}/__init__.py"}
    return files
