"""One plain file on its way in, with its name as the user knows it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.split_names import split_named

Note = Callable[[str], None]
"""Told each choice that a reader makes for the user."""

MAX_LINE = 2**25
_BYTE_ORDER_MARKS = {
    b"\xff\xfe\0\0": "utf-32",
    b"\0\0\xfe\xff": "utf-32",
    b"\xff\xfe": "utf-16",
    b"\xfe\xff": "utf-16",
    b"\xef\xbb\xbf": "utf-8-sig",
}


@dataclass(frozen=True)
class Source:
    path: Path
    name: tuple[str, ...]
    """The path as the user knows it, through any archives. It is never opened."""
    split: str | None = None
    """Set when the splits option names it."""
    shared: int = 0
    """How many steps of the name all files have in common. Those tell no splits apart."""

    def split_of(self, name: tuple[str, ...]) -> str | None:
        """The split of this file, or of something in or above it: the innermost one named."""
        named = map(split_named, reversed(name[self.shared :]))
        return self.split or next(filter(None, named), None)

    @property
    def place(self) -> str:
        return "/".join(self.name)

    def head(self) -> bytes:
        with reading(self.place, "a file"), self.path.open("rb") as file:
            return file.read(4096)

    def lines(self, encoding: str | None) -> Iterator[str]:
        """The text's lines, whatever ends them."""
        encoding = bom_encoding(self.head()) or encoding or "utf-8"
        with reading(self.place, "text"), self.path.open(encoding=encoding) as file:
            try:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE:
                        raise DataError(f"{self.place}: a line is past the limit of 32 MiB")
                    yield line
            except UnicodeDecodeError as error:
                near = error.object[max(0, error.start - 15) : error.end + 15]
                raise DataError(
                    f"{self.place}: not {encoding} text near '{near.decode(errors='replace')}'; "
                    "set the encoding option (cp1252 for a Western European Excel)"
                ) from error


def bom_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def shared_depth(names: Sequence[tuple[str, ...]]) -> int:
    """How many leading steps all the paths have in common."""
    steps = [len(set(step)) == 1 for step in zip(*names, strict=False)]
    return [*steps, False].index(False)
