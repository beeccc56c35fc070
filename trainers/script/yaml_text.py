"""Changes one value in YAML's text, and no other character.

Loading and dumping would change what `no`, `010` or `!!float 1e-3` mean to the script's reader.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

_MERGE = "<<"


@dataclass
class _Node:
    event: Any
    """The one that opens it."""
    end: int
    children: "dict[str | int, _Node] | None" = None
    keys: "dict[str | int, _Node]" = field(default_factory=dict)
    target: "_Node | None" = None
    """What an alias stands for."""

    @property
    def start(self) -> int:
        return int(self.event.start_mark.index)

    @property
    def is_list(self) -> bool:
        return type(self.event).__name__ == "SequenceStartEvent"

    def entries(self) -> "dict[str | int, _Node]":
        """With those that `<<` brings in."""
        own = dict(self.children or {})
        merged = own.pop(_MERGE, None)
        sources = (merged.entries().values() if merged.is_list else [merged]) if merged else ()
        for source in sources:
            own = (source.target or source).entries() | own
        return own


class YamlText:
    def __init__(self, text: str) -> None:
        self._read(text)

    def _read(self, text: str) -> None:
        from ruamel.yaml import YAML

        events = list(YAML(typ="safe", pure=True).parse(text))
        if sum(type(event).__name__ == "DocumentStartEvent" for event in events) != 1:
            raise ValueError("it should hold one document")
        rest = iter(events[2:])
        self._text, self._root = text, _node(next(rest), rest, {})

    def text(self) -> str:
        return self._text

    def settings(self) -> Any:
        """Of the values, only whole numbers and null are told from text."""
        return _settings(self._root)

    def set(self, path: Sequence[str | int], value: Any) -> None:
        """As after an edit by hand, aliases follow their anchor, and an anchor follows no alias."""
        parent = self._root
        for depth, key in enumerate(path, 1):
            node, rest = parent.entries()[key], path[depth:]
            if key not in (parent.children or {}):
                self._add(parent, f"{json.dumps(key)}: {_flow(node, rest, value)}")
                return
            if node.target or not rest:
                self._replace(parent.keys.get(key), node, _flow(node, rest, value))
                return
            parent = node

    def _add(self, mapping: _Node, entry: str) -> None:
        merge = mapping.keys[_MERGE]
        indent = "\n" + " " * merge.event.start_mark.column
        self._splice(
            merge.start, merge.start, entry + (", " if mapping.event.flow_style else indent)
        )

    def _replace(self, key: _Node | None, node: _Node, text: str) -> None:
        if node.event.anchor and not node.target:
            text = f"&{node.event.anchor} {text}"
        start = key.end if key else node.start
        end = start + len(self._text[start : node.end].rstrip())
        self._splice(start, end, f": {text}" if key else text)

    def _splice(self, start: int, end: int, text: str) -> None:
        self._read(self._text[:start] + text + self._text[end:])


def _node(event: Any, events: Iterator[Any], anchors: dict[str, _Node]) -> _Node:
    kind, node = type(event).__name__, _Node(event, event.end_mark.index)
    if kind == "AliasEvent":
        if event.anchor not in anchors:
            raise ValueError(f"there is no anchor for *{event.anchor}")
        node.target = anchors[event.anchor]
        return node
    if kind != "ScalarEvent":
        parts = []
        while not type(inner := next(events)).__name__.endswith("EndEvent"):
            parts.append(_node(inner, events, anchors))
        node.end = inner.end_mark.index if event.flow_style else parts[-1].end
        if node.is_list:
            node.children = dict(enumerate(parts))
        else:
            names = [str(getattr(key.event, "value", key.start)) for key in parts[::2]]
            node.keys = dict(zip(names, parts[::2], strict=True))
            node.children = dict(zip(names, parts[1::2], strict=True))
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _settings(node: _Node, seen: dict[int, Any] | None = None) -> Any:
    """Aliases share what they stand for, so that nesting them costs nothing."""
    node, seen = node.target or node, {} if seen is None else seen
    if node.children is None:
        text = node.event.value
        if node.event.style or text not in ("", "~", "null", "Null", "NULL"):
            return int(text) if not node.event.style and re.fullmatch(r"-?\d{1,20}", text) else text
        return None
    if id(node) not in seen:
        entries = {key: _settings(child, seen) for key, child in node.entries().items()}
        seen[id(node)] = list(entries.values()) if node.is_list else entries
    return seen[id(node)]


def _flow(node: _Node, path: Sequence[str | int] | None, value: Any) -> str:
    """The node on one line, with the value at that path within it."""
    node = node.target or node
    if path is not None and not path:
        return _written(value)
    tag = f"!<{node.event.tag}> " if node.event.tag else ""
    if node.children is None:
        text = node.event.value
        stays_plain = not node.event.style and re.fullmatch(r"[\w.+~-]*|\d[\d:.]*\d", text)
        return tag + ((text or "null") if stays_plain else _written(text))
    parts = {
        key: _flow(child, path[1:] if path and key == path[0] else None, value)
        for key, child in node.entries().items()
    }
    if node.is_list:
        return f"{tag}[{', '.join(parts.values())}]"
    keys = (key if re.fullmatch(r"\w+", str(key)) else _written(key) for key in parts)
    return tag + "{" + ", ".join(map("{}: {}".format, keys, parts.values())) + "}"


def _written(value: Any) -> str:
    """So that readers of YAML 1.1 and 1.2 agree: PyYAML takes `1e-05` for text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(k)}: {_written(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())
