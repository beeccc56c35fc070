"""What can go wrong with a request, in the domain's terms. The service maps these to HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass


class SweepError(Exception):
    """An expected failure, whose message is fit to show to the user."""


class NotFound(SweepError):
    """No such sweep, trial or file."""


class Forbidden(SweepError):
    """The request is not this user's to make."""


class Conflict(SweepError):
    """The present state forbids the request."""


class Outdated(Conflict):
    """The request was made for the sweep as it was before another change."""


class Unavailable(SweepError):
    """Something we depend on is down or full. The request may succeed later."""


class StorageError(Exception):
    """The storage is full or out of reach. That is no fault of a trial."""


@dataclass(frozen=True)
class Mistake:
    field: str
    """A dotted path such as `parameters.lr.min`; empty for the input as a whole."""
    message: str
    line: int | None = None

    def __str__(self) -> str:
        place = self.field + (f" (line {self.line})" if self.line else "")
        return f"{place.strip()}: {self.message}" if place else self.message


class BadInput(SweepError):
    """The input is wrong, in one or more named places."""

    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("; ".join(map(str, mistakes)))
        self.mistakes: Sequence[Mistake] = mistakes

    def without_lines(self) -> "BadInput":
        """For the mistakes of a text that the user never saw."""
        return BadInput(*(Mistake(mistake.field, mistake.message) for mistake in self.mistakes))
