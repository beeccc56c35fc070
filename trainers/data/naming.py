"""Suggests a name for a data set from the names of its files."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import chain, count, takewhile

_FALLBACK = "images"
_LONGEST = 56
"""This leaves room for a number."""
_EXTENSION = re.compile(r"(?<=.)(\.[a-z][a-z0-9]{0,7})?(\.(gz|bz2|xz|zst))?$")
# Unicode does not take these letters apart into a plain one and an accent.
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i"}
)


def suggest_name(file_names: Sequence[str], taken: Collection[str]) -> str:
    """A name that a store accepts, made of the words with which all the files' names start."""
    places = zip(*map(_words, file_names), strict=False)
    shared = [words[0] for words in takewhile(lambda words: len(set(words)) == 1, places)]
    if not shared or shared[0][0].isdigit():  # In a spec, YAML would read 2024 as a number.
        shared.insert(0, _FALLBACK)
    stem = "-".join(shared)[:_LONGEST].rstrip("-")
    candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in candidates if name not in taken)


def _words(file_name: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", file_name).casefold().translate(_PLAIN_LETTERS)
    plain = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall("[a-z0-9]+", _EXTENSION.sub("", plain, count=1))
