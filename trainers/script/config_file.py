"""Writes parameters into a YAML, JSON or TOML file, and leaves the rest with its meaning."""

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from depthsweep.trainers.error_text import did_you_mean
from depthsweep.trainers.script.adapters.seed_settings import leaves, seed_paths
from depthsweep.trainers.script.yaml_text import YamlText

SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_Path = tuple[str | int, ...]


class ConfigError(ValueError):
    pass


class ConfigFile:
    """Raises `ConfigError` for a file that cannot be read, and for a name that it lacks."""

    def __init__(self, name: str, content: bytes) -> None:
        self._name, suffix = name, PurePath(name).suffix.lower()
        if suffix not in SUFFIXES:
            raise ConfigError(f"{name} should end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
        kind = {".json": _Json, ".toml": _Toml}.get(suffix, YamlText)
        try:
            self._document: _Json | _Toml | YamlText = kind(content.decode("utf-8-sig"))
            self._settings = self._document.settings()
        except Exception as error:  # Each library has errors of its own.
            why = " ".join(str(error).split())[:300]
            raise ConfigError(f"{name} cannot be read as {suffix[1:].upper()}: {why}") from error
        if not isinstance(self._settings, dict):
            raise ConfigError(f"{name} is not a mapping of names to values")

    def _path_of(self, name: str) -> _Path:
        if (path := _find(self._settings, name)) is None:
            names = [known for known, _ in leaves(self._settings)]
            nested = [known for known in names if known.endswith(f".{name}")]
            hint = did_you_mean(nested[0] if nested else name, names)
            raise ConfigError(f"{self._name} has no {name}" + (f"; {hint}" if hint else ""))
        return path

    def has(self, name: str) -> bool:
        """At any depth."""
        return any(f".{name}." in f".{known}." for known, _ in leaves(self._settings))

    def values_of(self, name: str) -> list[Any]:
        """Of each setting with that name, at any depth."""
        found = ((f".{known}".replace("-", "_"), value) for known, value in leaves(self._settings))
        return [value for known, value in found if known.endswith(f".{name}")]

    def values(self) -> list[tuple[str, Any]]:
        """Each setting, by its dotted name."""
        return list(leaves(self._settings))

    def seed_names(self) -> list[str]:
        return seed_paths(self._settings)

    def check(self, name: str, value: Any) -> None:
        list(self._changes(name, value))

    def set(self, name: str, value: Any) -> None:
        for path, part in self._changes(name, value):
            self._document.set(path, part)

    def _changes(self, name: str, value: Any) -> Iterator[tuple[_Path, Any]]:
        """A mapping sets only its own keys in a mapping of the file's."""
        path, present = self._path_of(name), self._settings
        for key in path:
            present = present[key]
        if isinstance(value, dict) and isinstance(present, dict) and present:
            for key, part in value.items():
                yield from self._changes(f"{name}.{key}", part)
        elif isinstance(self._document, _Toml) and _holds_null(value):
            raise ConfigError(f"{name} cannot be null, which TOML has no way to write")
        else:
            yield path, value

    def content(self) -> bytes:
        return self._document.text().encode()


def _find(settings: Any, name: str) -> _Path | None:
    """A key may hold dots itself, and a number is a place in a list."""
    keys: Sequence[Any] = list(settings) if isinstance(settings, dict) else ()
    for key in range(len(settings)) if isinstance(settings, list) else keys:
        if name == str(key):
            return (key,)
        if name.startswith(f"{key}.") and (rest := _find(settings[key], name[len(f"{key}.") :])):
            return (key, *rest)
    return None


def _holds_null(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_null, parts))


class _Json:
    def __init__(self, text: str) -> None:
        self._root = json.loads(text)

    def settings(self) -> Any:
        return json.loads(self.text())

    def set(self, path: _Path, value: Any) -> None:
        holder = self._root
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value

    def text(self) -> str:
        return json.dumps(self._root, indent=2) + "\n"


class _Toml(_Json):
    def __init__(self, text: str) -> None:
        import tomlkit

        self._root = tomlkit.parse(text)

    def settings(self) -> Any:
        return self._root.unwrap()

    def text(self) -> str:
        return str(self._root.as_string())
