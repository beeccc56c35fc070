"""Changes to a command line. The worker repeats them, to record a command that works by hand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

START = ""
"""As an edit's `before`, all other words."""


class Edit(NamedTuple):
    old: Sequence[str]
    """The words to take out, if they are there."""
    new: Sequence[str]
    last: bool = False
    greedy: bool = False
    """Whether the parser would take a bare word that follows for one more value."""
    before: str | None = None
    """A subcommand, which the options of the parser above it must precede."""


def find(words: Sequence[str], wanted: Sequence[str]) -> int | None:
    """Where they last stand together. Some parsers have put hyphens for underscores by now."""
    have, want = ([_with_hyphens(word) for word in each] for each in (words, wanted))
    starts = range(len(have) - len(want), -1, -1) if want else ()
    return next((at for at in starts if have[at : at + len(want)] == want), None)


def _with_hyphens(word: object) -> str:
    name, equals, value = str(word).partition("=")
    return name.replace("_", "-") + equals + value


def apply(words: Sequence[str], edits: Iterable[Edit]) -> list[str]:
    edited = list(words)
    for edit in sorted(edits, key=lambda edit: edit.greedy):
        at = find(edited, edit.old)
        if at is not None:
            del edited[at : at + len(edit.old)]
        at = _place(edited, edit, at)
        edited[at:at] = edit.new
    return edited


def _place(words: list[str], edit: Edit, old_place: int | None) -> int:
    end = words.index("--") if "--" in words else len(words)
    if edit.before is not None:
        end = words.index(edit.before) if edit.before in words else 0
    at = end if old_place is None or edit.last else min(old_place, end)
    if edit.greedy and words[at:] and not words[at].startswith("-"):
        options = (k for k, word in enumerate(words[:end]) if word.startswith("-"))
        return end if edit.before is None else next(options, end)
    return at
