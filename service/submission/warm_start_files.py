"""Reads the files and Optuna studies that `warm_start` names, on the machine that has them."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.spec.limits import MAX_EARLIER_TRIALS
from depthsweep.sweeps.spec.settings import read_parts
from depthsweep.sweeps.spec.warm_start import EarlierTrials, as_text, finished_rows, numbers


def as_overrides(raw: bytes, overrides: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """One that puts their tables into the spec, which then reruns without them; or none."""
    if not (parts := read_parts(raw, overrides)):
        return []
    spec, sources = parts[0], parts[0].warm_starts
    if all(isinstance(one, str) or one.table is not None for one in sources):
        return []
    names = list(_dotted_names(parts[1]))
    read = [
        one if isinstance(one, str) else _read(one, names, spec.objective, folders)
        for one in sources
    ]
    return [f"warm_start={json.dumps(read)}"]


def _dotted_names(group: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    parameters = group.get("parameters")
    for name, entry in parameters.items() if isinstance(parameters, dict) else ():
        yield prefix + name
        if isinstance(entry, dict):
            yield from _dotted_names(entry, f"{prefix}{name}.")


def _read(
    source: EarlierTrials, names: Collection[str], objective: Objective, folders: Sequence[Path]
) -> dict[str, str]:
    given = source.csv or source.optuna or ""
    is_url = "://" in given and not source.csv
    # A database's URL may hold a password.
    name = source.name or source.study or ("the study" if is_url else Path(given).name[-100:])
    try:
        if source.table is not None:
            return source.model_dump()
        if source.csv:
            content = _find(given, folders).read_bytes()
            text = content.decode(json.detect_encoding(content), errors="replace")
        else:
            from depthsweep.sweeps.search.stored_studies import study_as_csv

            if given.startswith("sqlite:///") or not is_url:  # Optuna would make a missing one.
                given = f"sqlite:///{_find(given.removeprefix('sqlite:///'), folders)}"
            text = study_as_csv(given, source.study, list(objective.goals.values()))
        rows = finished_rows(text, [*names, *objective.needs], list(objective.goals))
        if not rows:
            raise ValueError(f"has no finished run with a value of {objective.metric}")
    except ImportError as error:
        raise BadInput(Mistake("warm_start", f"reading {name} needs {error.name}")) from None
    except (OSError, ValueError) as error:
        raise BadInput(Mistake("warm_start", f"{name} {error}")) from None
    rows.sort(key=lambda row: objective.oriented(numbers(row)[objective.metric]))
    if len(rows) > MAX_EARLIER_TRIALS:  # The best, and an even sample of the rest.
        best, rest = rows[: MAX_EARLIER_TRIALS // 4], rows[MAX_EARLIER_TRIALS // 4 :]
        room = MAX_EARLIER_TRIALS - len(best)
        rows = best + [rest[k * len(rest) // room] for k in range(room)]
    return {"name": name, "table": as_text(rows)}


def _find(name: str, folders: Sequence[Path]) -> Path:
    for folder in folders:
        if (path := folder / Path(name).expanduser()).is_file():
            return path.absolute()
    raise ValueError(f"is not at {' or '.join(dict.fromkeys(str(f / name) for f in folders))}")
