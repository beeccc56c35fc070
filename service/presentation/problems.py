"""The one place where the domain's errors get an HTTP status and a problem document."""

from http import HTTPStatus

from depthsweep.service.presentation.schemas import FieldError, Problem
from depthsweep.sweeps.domain.errors import (
    BadInput,
    Conflict,
    Forbidden,
    NotFound,
    Outdated,
    StorageError,
    SweepError,
    Unavailable,
)
from depthsweep.trainers.data.errors import DataError, NameTaken, NotOwner, UnknownDataset


class TooLarge(SweepError):
    """The request's body is past its limit."""


_STATUS: dict[type[Exception], int] = {
    BadInput: 422,
    Forbidden: 403,
    NotOwner: 403,
    NotFound: 404,
    UnknownDataset: 404,
    Outdated: 412,
    Conflict: 409,
    NameTaken: 409,
    TooLarge: 413,
    DataError: 422,
    Unavailable: 503,
    StorageError: 503,
    SweepError: 503,
    OSError: 503,  # a full disk, most often
}
EXPECTED = tuple(_STATUS)


def problem(status: int, detail: str, errors: list[FieldError] | None = None) -> Problem:
    title = HTTPStatus(status).phrase
    return Problem(title=title, status=status, detail=_printable(detail), errors=errors or [])


def problem_of(error: Exception) -> Problem:
    status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
    mistakes = error.mistakes if isinstance(error, BadInput) else []
    errors = [
        FieldError(field=_printable(m.field), message=_printable(m.message), line=m.line)
        for m in mistakes
    ]
    return problem(status, str(error), errors)


def _printable(text: str) -> str:
    """Messages quote their input, which may hold what UTF-8 cannot."""
    return text.encode(errors="replace").decode()
