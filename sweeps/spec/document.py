"""Parses a spec file into JSON values, and records the line of each.

JSON is read as the YAML 1.2 that it is. ruamel.yaml parses the text, and the values are built here
from its events. Its own loader reads a whole file before any limit can apply, forgets an alias's
line, and turns text such as `2026-01-01`, `1_0` and the key `1.10` into other types.
"""

import json
import math
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.limits import MAX_DEPTH, MAX_NODES, MAX_SPEC_BYTES

Path = tuple[str | int, ...]

_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_DIGITS = r"[0-9]+(?:_[0-9]{3})*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_PREFIXED = re.compile(r"0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}")
_REAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)|NaN|-?Infinity|\.Inf|\.NaN")
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, "!"} | {_TAG + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map")}
_COMMON_TYPOS = {
    r"(?m)^```": "remove the lines of backticks",
    r"(?m)^ *(//|/\*)": "start comments with #",
    r"(?m)^ *\t+[\w-]": "indent with spaces, not tabs",
}


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield a JSON value and every key and value inside it, each with its path."""
    yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from walk(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from walk(item, (*path, index))


@dataclass
class Document:
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)
    unquoted: dict[Path, str] = field(default_factory=dict)
    """The text of each unquoted scalar, so that a name such as `1.10` does not become 1.1."""
    overridden: list[Path] = field(default_factory=list)
    """Fields whose values no longer come from the file."""
    mistakes: list[Mistake] = field(default_factory=list)
    """The mistakes after which the rest of the file could still be read."""


def why_not_text(text: str) -> str | None:
    """Why no database, command line or UTF-8 answer could hold this string; None if they can."""
    if "\0" in text:
        return "text cannot hold a NUL character"
    if re.search("[\ud800-\udfff]", text):
        return "text holds half of a surrogate pair, or a byte that is not UTF-8"
    return None


def decode(raw: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    if len(raw) > MAX_SPEC_BYTES:
        raise BadInput(Mistake("", f"the spec is larger than {MAX_SPEC_BYTES // 1024} KiB"))
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(Mistake("", "this is not Unicode text; save it as UTF-8", line)) from None


def parse(text: str) -> Document:
    """Read one YAML or JSON document. Raises `BadInput` when it cannot be read to its end."""
    # Pasted from a web page, these look like indentation, but would become part of a key.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text)).read()
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = f"not valid YAML or JSON: {error.problem}"
        if advice := [advice for sign, advice in _COMMON_TYPOS.items() if re.search(sign, text)]:
            message += f"; {advice[0]}"
        elif error.context and error.context_mark:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        message = f"not valid YAML or JSON: it holds the control character {error.character:#04x}"
    except (ValueError, OverflowError, AssertionError) as error:  # bad escapes and directives
        line, message = None, f"not valid YAML or JSON: {error}"
    raise BadInput(Mistake("", message, line))


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self.stream = stream
        self.document = Document()
        self.anchors: dict[str, Any] = {}
        self.nodes = self.characters = self.line = 0

    def read(self) -> Document:
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                value = self.node(next(self.stream), ())
                if value is not None and self.document.value is not None:
                    self.line = event.start_mark.line + 1
                    self.refuse((), "a second document starts here; a file holds one spec")
                if value is not None:
                    self.document.value = value
        return self.document

    def refuse(self, path: Path, message: str) -> NoReturn:
        raise BadInput(*self.document.mistakes, Mistake(dotted(path[:4]), message, self.line))

    def count(self, path: Path, value: Any = None) -> None:
        self.nodes += 1
        self.characters += len(value) if isinstance(value, str) else 0
        if len(path) > MAX_DEPTH:
            self.refuse(path, f"nested more than {MAX_DEPTH} levels deep")
        if self.nodes > MAX_NODES:
            self.refuse(path, f"more than {MAX_NODES:,} keys and values, with aliases expanded")
        if self.characters > MAX_SPEC_BYTES:
            self.refuse(path, f"larger than {MAX_SPEC_BYTES // 1024} KiB with aliases expanded")

    def node(self, event: Any, path: Path) -> Any:
        self.line = event.start_mark.line + 1
        self.document.lines.setdefault(path, self.line)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                self.refuse(path, f"*{event.anchor} refers to no finished &{event.anchor} above")
            for place, part in walk(self.anchors[event.anchor], path):
                self.count(place, part)
            return deepcopy(self.anchors[event.anchor])
        if event.tag not in _TAGS:
            self.refuse(path, f"the tag {event.tag.replace(_TAG, '!!')} is not supported")
        self.count(path, getattr(event, "value", None))
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = self.scalar(event, path)
        elif isinstance(event, events.MappingStartEvent):
            value = self.mapping(path)
        else:
            value = []
            while not isinstance(item := next(self.stream), events.SequenceEndEvent):
                value.append(self.node(item, (*path, len(value))))
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.stream), events.MappingEndEvent):
            self.line = line = event.start_mark.line + 1
            if not isinstance(event, events.ScalarEvent):
                self.refuse(path, "a key must be a plain name")
            key = self.text(event, path)
            self.count(path, key)
            first = self.document.lines.setdefault((*path, key), line)
            value = self.node(next(self.stream), (*path, key))
            if key == "<<" and not event.style:
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        self.refuse(path, "<< merges mappings only")
                    merged = part | merged
            elif key in own:
                message = f"given twice, on lines {first} and {line}; keep one"
                self.document.mistakes.append(Mistake(dotted((*path, key)), message, line))
            else:
                own[key] = value
        return merged | own

    def text(self, event: Any, path: Path) -> str:
        # JSON writes an emoji as two escapes, which this joins.
        text: str = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if why := why_not_text(text):
            self.refuse(path, why)
        return text

    def scalar(self, event: Any, path: Path) -> Any:
        text = self.text(event, path)
        if event.tag in ("!", _TAG + "str") or (event.style and event.tag is None):
            return text
        self.document.unquoted[path] = text
        if text.lower() in _KEYWORDS:
            return _KEYWORDS[text.lower()]
        if _INTEGER.fullmatch(text) and len(text) < 100 and event.tag != _TAG + "float":
            return int(text)
        if _PREFIXED.fullmatch(text):
            return int(text, 0)
        if _REAL.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        if _NOT_FINITE.fullmatch(text):
            self.refuse(path, f"{text} is not a finite number; quote it if you mean the text")
        return text
