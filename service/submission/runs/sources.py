"""Reads any source of runs into one kind of table, for `import` and `warm_start`.

A source is never changed. Only a client comes here: a service opens no path or address of a user's.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.limits import MAX_TABLE_BYTES
from depthsweep.sweeps.spec.run_table import RunTable, check_size, read_csv
from depthsweep.trainers.error_text import first_line

_LOCAL = ("sqlite:///", "file://")


def name_of(source: str) -> str:
    """What messages call it. An address may hold a password."""
    if "://" in source and not source.startswith(_LOCAL):
        return "the server" if source.startswith("http") else "the database"
    name = Path(source).name or Path(source).absolute().name or source
    return "".join(c if c.isprintable() else "?" for c in name[-100:])


@contextmanager
def errors_of(name: str, field: str = "") -> Iterator[None]:
    """The readers raise `ValueError` with the end of a sentence. This begins it."""
    try:
        yield
    except ImportError as error:
        raise BadInput(Mistake(field, f"reading {name} needs {error.name or error}")) from None
    except OSError as error:
        message = f"{name} cannot be read: {error.strerror or error}"
        raise BadInput(Mistake(field, message)) from None
    except ValueError as error:
        raise BadInput(Mistake(field, f"{name} {error}")) from None


def read(
    source: str, names: Collection[str], part: str | None, folders: Sequence[Path]
) -> RunTable:
    """`names` are of columns to expect, and `part` is a study or an experiment."""
    if source.startswith(("http://", "https://")):
        from depthsweep.sweeps.mirror import stored_runs

        return stored_runs.read_server(source, part)
    if "://" in source and not source.startswith(_LOCAL):
        return _read_database(source, part)
    path = _find(source.removeprefix(_LOCAL[0]).removeprefix(_LOCAL[1]), folders)
    if path.is_dir():
        return _read_folder(path, part)
    if not path.is_file():
        raise ValueError("is no regular file; save the runs in one")
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"SQLite format 3"):
        return _read_database(f"sqlite:///file:{quote(quote(str(path)))}?mode=ro&uri=true", part)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB; export a part")
    if start.startswith(b"PAR1"):
        return _read_parquet(path)
    if start.startswith(b'{"op_code"'):
        from depthsweep.sweeps.search import stored_studies

        return stored_studies.read_journal(path, part)
    content = path.read_bytes()
    # Bytes that are no text stay apart as escapes, so that no two values become one.
    text = content.decode(json.detect_encoding(content), errors="backslashreplace")
    if "\0" in text[:1000] or path.suffix in (".db", ".sqlite", ".sqlite3", ".parquet", ".xlsx"):
        raise ValueError("cannot be read: it is no CSV, Parquet or SQLite file")
    return read_csv(text, names)


def _find(name: str, folders: Sequence[Path]) -> Path:
    for folder in folders:
        if (path := folder / Path(name).expanduser()).exists():
            return path.absolute()
    raise ValueError(f"is not at {' or '.join(dict.fromkeys(str(f / name) for f in folders))}")


def _read_folder(folder: Path, part: str | None) -> RunTable:
    from depthsweep.service.submission.runs import tensorboard
    from depthsweep.sweeps.mirror import stored_runs

    if stored_runs.experiments_in(folder):
        return stored_runs.read_folder(folder, part)
    if not (table := tensorboard.read_runs(folder)).rows:
        raise ValueError("holds neither TensorBoard's event files nor MLflow's experiments")
    return table


def _read_parquet(path: Path) -> RunTable:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(file.metadata.num_rows, file.metadata.num_columns)
            records = (record for batch in file.iter_batches(1000) for record in batch.to_pylist())
            table = RunTable([field.name for field in file.schema_arrow])
            for record in records:
                table.add_row()
                for title, value in _without_nulls(record).items():
                    table.put(-1, title, value)
            return table
    except pa.ArrowException as error:
        raise ValueError(f"cannot be read as Parquet: {first_line(error)}") from None


def _without_nulls(record: dict[str, object]) -> dict[str, object]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in record.items()
        if value is not None
    }


def _read_database(url: str, part: str | None) -> RunTable:
    import sqlalchemy as sa

    from depthsweep.sweeps.mirror import stored_runs

    try:
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            tables = set(sa.inspect(connection).get_table_names())
            if tables >= stored_runs.TABLES:
                return stored_runs.read_database(connection, part)
            from depthsweep.sweeps.search import stored_studies

            if tables >= stored_studies.TABLES:
                return stored_studies.read_database(connection, part)
    except sa.exc.SQLAlchemyError as error:
        cause = first_line(getattr(error, "orig", None) or error)
        raise ValueError(f"cannot be read: {cause}") from None
    raise ValueError("cannot be read: it has the tables of neither MLflow nor Optuna")
