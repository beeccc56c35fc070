"""A sweep's conclusion as data. The terminal, the dashboard, the report and MLflow only show it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

NOTHING_MORE = "Nothing more is worth running."


@dataclass(frozen=True)
class Claim:
    text: str
    parameter: str | None = None
    """The one that it is about, if any."""
    size: float = 0.0
    """The difference that it reports, in the metric's units; 0 if it reports none."""


@dataclass(frozen=True)
class Caveat:
    text: str


@dataclass(frozen=True, kw_only=True)
class NextStep:
    text: str
    """What it costs, and what it will probably settle."""
    command: str
    change: dict[str, Any] | None = None
    """The body of the `PATCH /sweeps/{id}` that does what the command does, if one does."""
    runs: int | None = None
    seconds: float | None = None
    """A guess at how long it takes, from the sweep's pace."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    headline: str
    claims: list[Claim] = field(default_factory=list)
    """The largest first."""
    caveats: list[Caveat] = field(default_factory=list)
    next: NextStep | None = None
    settled: bool = False
    """Whether nothing more is worth running."""

    def closing_line(self) -> str | None:
        if self.next:
            return f"{self.next.text} Run `{self.next.command}`."
        return NOTHING_MORE if self.settled else None

    def lines(self) -> list[str]:
        texts = [part.text for parts in (self.claims, self.caveats) for part in parts]
        return [self.headline, *texts, *filter(None, [self.closing_line()])]

    def __str__(self) -> str:
        return " ".join(self.lines())


def largest_first(claims: Iterable[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda claim: -claim.size)
