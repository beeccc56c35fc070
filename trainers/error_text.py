"""The phrases that error messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def first_line(error: object, limit: int = 500) -> str:
    """Libraries' errors can run to pages, and a reason is one line."""
    return str(error).strip().partition("\n")[0][:limit]


def without_logins(text: str) -> str:
    """Libraries quote an address whole, with its password."""
    return re.sub(r"://[^/\s]*@", "://", text)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    close = get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return f"did you mean {close[0]!r}?" if close else None
