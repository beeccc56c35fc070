"""What can go wrong with a data set."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from depthsweep.trainers.error_text import first_line


class DataError(Exception):
    """A refusal. Its message is one line that names the cause and the place."""

    def __init__(self, message: str) -> None:
        # Messages quote file names and cells, which may hold line ends or terminal codes.
        super().__init__("".join(c if c.isprintable() else " " for c in message))


class UnknownDataset(DataError):
    """No data set has this name or fingerprint."""


class NotOwner(DataError):
    """The name is someone else's."""


class NameTaken(DataError):
    """The name already stands for other data."""


@contextmanager
def reading(place: str, expected: str) -> Iterator[None]:
    """Blame the file for whatever a parsing library raises: their error types are open-ended."""
    try:
        yield
    except DataError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"{place}: {error.strerror}") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = (error.strerror if isinstance(error, OSError) else None) or error
        raise DataError(
            f"{place}: cannot be read as {expected}; it may be truncated or damaged "
            f"({first_line(cause, 200) or type(error).__name__})"
        ) from error
