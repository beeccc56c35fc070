"""A spec's `warm_start`: earlier sweeps by their ids, and other tools' trials as a table."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)

from depthsweep.sweeps.spec.fields import Line
from depthsweep.sweeps.spec.parameter import Section

_MOST_SOURCES = 20


class EarlierTrials(Section):
    """Results from another tool. The client reads a file or a study, and sends it as `table`."""

    source: str | None = None
    """Any file, folder or address that `depthsweep import` reads."""
    experiment: Line | None = None
    """Its MLflow experiment, if it has several."""
    csv: str | None = None
    """A file with a row for each run, and a column for each parameter and metric."""
    optuna: str | None = None
    """An Optuna storage: a SQLite file, or a database's URL."""
    study: Line | None = None
    """Its study, if it has several."""
    table: str | None = None
    """The text of such a CSV file."""
    name: Line | None = None
    """What messages call the table."""
    left_out: dict[Line, NonNegativeInt] | None = None
    """By fixed parameter, how many rows of a long table the client dropped for another value."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.source, self.csv, self.optuna, self.table].count(None) != 3:
            raise ValueError("give one of source, csv, optuna and table")
        return self

    @model_serializer(mode="wrap")
    def _compact(self, handler: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in handler(self).items() if value is not None}


Source = Line | EarlierTrials
_ID = TypeAdapter(Line)
_PATH = re.compile(r"/|\.[a-z]\w*$|^mlruns$", re.IGNORECASE)
"""No sweep's id has a slash or a file's suffix."""


def _source(given: Any) -> Source:
    if isinstance(given, str) and _PATH.search(given):
        return EarlierTrials(source=given)
    if isinstance(given, dict | EarlierTrials):
        return EarlierTrials.model_validate(given)
    return _ID.validate_python(given)


def _sources(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Validate only the form that the user meant, so that a mistake is reported once."""
    if isinstance(given, list) and len(given) > _MOST_SOURCES:
        raise ValueError(f"more than {_MOST_SOURCES} entries")
    return list(map(_source, given)) if isinstance(given, list) else _source(given)


WarmStart = Annotated[Source | list[Source], WrapValidator(_sources)]
