"""Finds the values of a user's modules that have changed since they were imported.

A worker imports those modules afresh, and would lose a line such as `settings.TARGET = 0.3`.
Sending every value would be wrong too, since some depend on the node, such as a device or a path.
So this file, run as a program, imports the modules in a new process to compare with.
"""

import ast
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

Place = tuple[Any, ...]
"""A module's name, then the names and keys that lead to a value."""
Marks = dict[Place, str | Place]
"""Equal for equal values. A container that was met before is marked by that place."""

_MOST_KEYS, _DEEPEST = 200, 6
_WEIGHTS = "weights "
_COMPARING = "DEPTHSWEEP_COMPARING_MODULES"


class _Found(NamedTuple):
    mark: str | Place
    value: Any


def changes(pickled: bytes, modules: Mapping[str, Path]) -> dict[Place, Any]:
    """Of those among the user's `modules` that the `pickled` function can reach."""
    names = _reachable(pickled, modules)
    if not names or _COMPARING in os.environ:  # A module may start a sweep as it is imported.
        return {}
    fresh = _marks_when_imported(names, modules)
    ours = _Survey(modules).of([name for name in names if (name,) in fresh])
    differing = {place for place, found in ours.items() if fresh.get(place) != found.mark}
    removed = {place for place in fresh if place not in ours and _is_record(ours, place[:-1])}
    if not differing | removed:
        return {}
    # What differs between any two imports, such as a time or a random draw, is each run's own.
    # Not so a network's weights, which may have been trained or loaded since.
    again = _marks_when_imported(names, modules)
    changed = {place for place in differing if fresh.get(place) == again.get(place)}
    changed |= {place for place in differing if str(ours[place].mark).startswith(_WEIGHTS)}
    changed |= {place[:-1] for place in removed if place in again}
    changed |= {
        place
        for place, (mark, _) in ours.items()
        if isinstance(mark, tuple) and changed & {mark, *_above(mark)}
    }
    return {
        place: found.value
        for place, found in ours.items()
        if place in changed and changed.isdisjoint(_above(place))
    }


def _above(place: Place) -> Iterator[Place]:
    return (place[:length] for length in range(1, len(place)))


def _is_record(survey: Mapping[Place, _Found], place: Place) -> bool:
    return place in survey and not isinstance(survey[place].value, ModuleType | type)


def _reachable(pickled: bytes, modules: Mapping[str, Path]) -> list[str]:
    """A pickle names each module that it needs, and each that its code imports later."""
    found = [name for name in sorted(modules) if _is_named(name, pickled)]
    for name in found:  # It grows meanwhile.
        words = {*name.split("."), *_imported_words(modules[name])}
        found += [m for m in sorted(modules) if m not in found and m.rpartition(".")[2] in words]
    return sorted(found)


def _is_named(module: str, pickled: bytes) -> bool:
    texts = module.encode(), module.rpartition(".")[2].encode()
    return any(pickle.SHORT_BINUNICODE + bytes([len(text)]) + text in pickled for text in texts)


def _imports(source: Path) -> list[ast.Import | ast.ImportFrom]:
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse(source.read_bytes()))
        return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return []


def _imported_words(source: Path) -> Iterator[str]:
    for node in _imports(source):
        for alias in node.names:
            yield from f"{getattr(node, 'module', '')}.{alias.name}".split(".")


def _marks_when_imported(names: list[str], users: Mapping[str, Path]) -> Marks:
    """Without the modules that a new process cannot import, as no worker could either."""
    with tempfile.NamedTemporaryFile() as answer:
        subprocess.run(
            [sys.executable, "-P", __file__, answer.name],
            input=pickle.dumps((sys.path, names, dict(users))),
            env=os.environ | {"PYTHONHASHSEED": "0", _COMPARING: "1"},
            capture_output=True,
            check=False,
        )
        content = Path(answer.name).read_bytes()
    return pickle.loads(content) if content else {}


class _Survey:
    """Goes into dictionaries, namespaces, and the user's own classes and their objects."""

    def __init__(self, users: Mapping[str, Path]) -> None:
        self._users = users
        self._found: dict[Place, _Found] = {}
        self._containers: dict[int, Place] = {}

    def of(self, names: list[str]) -> dict[Place, _Found]:
        for module in names:
            self._found[(module,)] = _Found("module", sys.modules[module])
            libraries = list(self._libraries_of(module))
            for name, value in _attributes(sys.modules[module]).items():
                if all(library.get(name, library) is not value for library in libraries):
                    self._visit((module, name), value)
        return self._found

    def _libraries_of(self, module: str) -> Iterator[dict[str, Any]]:
        """What it takes from these, as with `from os import environ`, is each process's own."""
        for node in _imports(self._users[module]):
            name = node.module if isinstance(node, ast.ImportFrom) and not node.level else None
            if name in sys.modules and name not in self._users:
                yield vars(sys.modules[name])

    def _visit(self, place: Place, value: Any) -> None:
        parts = self._parts(value) if len(place) < _DEEPEST else None
        if parts is None:
            if _own_name(value) != ".".join(map(str, place)):  # A definition is its source's.
                self._found[place] = _Found(_mark(value), value)
        elif (first := self._containers.setdefault(id(value), place)) != place:
            self._found[place] = _Found(first, value)
        else:
            self._found[place] = _Found(_own_name(value) or str(_own_name(type(value))), value)
            for key, part in parts.items():
                self._visit((*place, key), part)

    def _parts(self, value: Any) -> dict[Any, Any] | None:
        kind = type(value)
        if kind in (dict, OrderedDict, defaultdict):
            is_small = len(value) <= _MOST_KEYS and all(type(key) in (str, int) for key in value)
            return dict(value) if is_small else None
        if issubclass(kind, type):
            return _attributes(value) if value.__module__ in self._users else None
        is_ours = kind.__module__ in self._users or kind in (Namespace, SimpleNamespace)
        holds_more = issubclass(kind, dict | list | tuple | set)
        return _attributes(value) if is_ours and kind.__dictoffset__ and not holds_more else None


def _attributes(owner: Any) -> dict[str, Any]:
    named = list(vars(owner).items())
    return {name: value for name, value in named if name.isidentifier() and name[:2] != "__"}


def _own_name(value: Any) -> str | None:
    """Of a module, a class or a function."""
    if issubclass(type(value), ModuleType):
        return str(value.__name__)
    with suppress(Exception):
        return f"{value.__module__}.{value.__qualname__}"
    return None


class _Digester(cloudpickle.Pickler):  # type: ignore[misc]
    met_weights = False

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):  # Its own pickle holds its address.
            self.met_weights |= isinstance(value, torch.nn.Parameter)
            numbers = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return tuple, ((str(value.dtype), tuple(value.shape), numbers),)
        return super().reducer_override(value)


def _mark(value: Any) -> str:
    digest = hashlib.sha256()
    if type(value) in (set, frozenset):
        value = sorted(map(_mark, value))
    digester = _Digester(SimpleNamespace(write=digest.update))
    try:
        digester.dump(value)
    except Exception:  # Such as a lock or an open file.
        return str(_own_name(type(value)))
    return (_WEIGHTS if digester.met_weights else "") + digest.hexdigest()


def _main(answer: Path) -> None:
    sys.path[:], names, users = pickle.load(sys.stdin.buffer)
    del sys.argv[1:]
    imported = []
    for name in names:
        with suppress(Exception, SystemExit):
            import_module(name)
            imported.append(name)
    marks = {place: found.mark for place, found in _Survey(users).of(imported).items()}
    answer.write_bytes(pickle.dumps(marks))
    os._exit(0)  # Neither a module's threads nor its exit handlers are wanted.


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
