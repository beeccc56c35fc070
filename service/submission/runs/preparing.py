"""From a source to the runs that `import` sends, and an account of how its columns were taken."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from depthsweep.service.submission.runs import cells, column_names, lengths, roles, sources
from depthsweep.service.submission.runs.roles import Column, Corrections, Role
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.processes.imports import collector_paused
from depthsweep.sweeps.spec.diagnostics import explain, normalize_name
from depthsweep.sweeps.spec.limits import MAX_IMPORTED_VALUES, MAX_PARAMETERS, MAX_SEEDS
from depthsweep.sweeps.spec.metric_names import default_goal, implied_goal
from depthsweep.sweeps.spec.run_table import UNCLEAR_NUMBER, RunTable
from depthsweep.sweeps.spec.scalars import show
from depthsweep.sweeps.spec.space import ABSENT
from depthsweep.sweeps.studies.imported.runs import Ending, ExistingRuns, Run

_MOST_OTHER_METRICS, _MOST_NAMED = 30, 12
_ROOM_FOR_EXTRAS = MAX_IMPORTED_VALUES // 2
"""Constants and further metrics are kept while the runs have fewer values than this in all."""
_IDS = ("runid", "runname", "name", "id", "trialid", "number")
_SECONDS = ("seconds", "runtime", "timetotals")


@dataclass(frozen=True)
class Prepared:
    runs: ExistingRuns
    account: list[str]
    """Lines that say which role each column was given."""

    def as_json(self) -> bytes:
        return self.runs.model_dump_json(exclude_defaults=True).encode()


@collector_paused()
def prepare(
    source: str,
    metric: str,
    *,
    goal: str | None = None,
    test: str | None = None,
    part: str | None = None,
    parameters: Sequence[str] = (),
    seeds: Sequence[str] = (),
    ignore: Sequence[str] = (),
    **settings: Any,
) -> Prepared:
    """Raises `BadInput`. `settings` are the `name`, `margin` and `method` of `ExistingRuns`."""
    label, corrections = (
        sources.name_of(source),
        Corrections(parameters=parameters, seeds=seeds, ignored=ignore),
    )
    with sources.errors_of(label):
        table = sources.read(source, [metric, *parameters], part, [Path()])
        parents = _drop_parents(table)
        copies = _drop_copies(table)
        if not table.rows:
            raise ValueError("has no runs")
        columns = roles.columns_of(table)
        table.rows = []
        results = [roles.find_metric(columns, name) for name in (metric, test) if name]
        roles.decide(columns, results, corrections)
        direction = goal or _direction(table, results[0])
        kept, dropped = _within_limits(columns, results)
        seeding = [c for c in columns if c.role is Role.SEED]
        seeding = [c for c in seeding if c.varies] or seeding[:1]
        progress = lengths.length_column([c for c in columns if c not in results])
        rows = list(_runs(columns, kept, seeding, results, progress, table.lines))
        last_rows = lengths.furthest(rows) if progress else rows
        runs = [run for run, _ in last_rows]
        if not any(run.state == "complete" for run in runs):
            raise ValueError(f"has no finished run with a value of {results[0].name}")
    folds = next(
        (len(c.values) for c in seeding if column_names.is_fold(c.name) and c.varies), None
    )
    given = {
        "source": table.name or label,
        "metric": results[0].name,
        "goal": direction,
        "test": results[1].name if test else None,
        "is_from_a_search": any(column.title.startswith("params_") for column in columns),
        "is_a_whole_sweep": roles.is_our_export(table.titles) and _has_no_gap(columns[0].values),
        "folds": folds and min(max(2, folds), MAX_SEEDS),
        "copies": copies,
        "continued": len(rows) - len(runs),
        "uneven_lengths": progress and lengths.uneven(last_rows, progress.name),
        "runs": runs,
    }
    try:
        existing = ExistingRuns.model_validate(given | settings)
    except ValidationError as error:
        raise BadInput(*(Mistake(str(path[0]), why) for path, why in explain(error))) from None
    return Prepared(existing, list(_account(existing, columns, seeding, dropped, parents)))


def _has_no_gap(numbers: set[str]) -> bool:
    return numbers == set(map(str, range(len(numbers))))


def _drop_parents(table: RunTable) -> int:
    """An MLflow run that has children only sums them up, and holds the settings that they share."""
    if not {"run_id", "tags.mlflow.parentRunId"} <= {*table.titles}:
        return 0
    ids, parents = (
        table.column(table.titles.index(t)) for t in ("run_id", "tags.mlflow.parentRunId")
    )
    children = defaultdict(list)
    for row, parent in enumerate(parents):
        children[parent].append(row)
    for place, title in enumerate(table.titles):
        values = table.column(place) if title.startswith("params.") else []
        for row, value in enumerate(values):
            own = children.get(ids[row], [])
            for child in own if value and not any(values[child] for child in own) else ():
                table.put(child, title, value)
                values[child] = value
    return _keep(table, [not id or id not in children for id in ids])


def _drop_copies(table: RunTable) -> int:
    """As from exports that overlap. They were joined, so a column of row numbers tells nothing."""
    first = int(table.titles[:1] in ([""], ["Unnamed: 0"]))
    has_ids = bool({*map(normalize_name, table.titles)} & {*_IDS, "seed"})
    last = {hash(tuple(row[first:])): k for k, row in enumerate(table.rows)} if has_ids else None
    wanted = set(range(len(table.rows)) if last is None else last.values())
    return _keep(table, [k in wanted for k in range(len(table.rows))])


def _keep(table: RunTable, wanted: Sequence[bool]) -> int:
    table.rows = [row for row, keep in zip(table.rows, wanted, strict=True) if keep]
    table.lines = [line for line, keep in zip(table.lines, wanted, strict=False) if keep]
    return wanted.count(False)


def _direction(table: RunTable, metric: Column) -> str:
    searched, implied = table.directions.get(metric.title), implied_goal(metric.name)
    if searched and implied and searched != implied:
        raise ValueError(f"was to {searched} its goal, unlike {metric.name}; say which with --goal")
    if direction := searched or default_goal(metric.name):
        return direction
    raise ValueError(
        f"does not say whether a higher {metric.name} is better; "
        "add --goal maximize or --goal minimize"
    )


def _within_limits(
    columns: Sequence[Column], results: Sequence[Column]
) -> tuple[list[Column], list[Column]]:
    """The parameters and metrics to keep, and those that there is no room for."""
    runs = len(results[0].cells)
    parameters = [column for column in columns if column.role is Role.PARAMETER]
    varied = [column for column in parameters if column.varies]
    needed = list(dict.fromkeys([*varied, *results]))
    if len(varied) > MAX_PARAMETERS or runs * len(needed) > MAX_IMPORTED_VALUES:
        raise ValueError(
            f"has {runs:,} runs with {len(varied)} parameters that vary, and the limits are "
            f"{MAX_PARAMETERS} parameters and {MAX_IMPORTED_VALUES:,} values; --ignore some"
        )
    for name, count in Counter(column.name for column in varied).items():
        if count > 1 and len({tuple(c.cells) for c in varied if c.name == name}) > 1:
            raise ValueError(
                f"has several columns for the parameter {name}; rename or --ignore one"
            )
    names = {column.name for column in results}
    metrics = [c for c in columns if c.role is Role.METRIC and c.name not in names]
    metrics.sort(key=lambda column: implied_goal(column.name) is None)
    constants = [column for column in parameters if not column.varies]
    extras = [*metrics[:_MOST_OTHER_METRICS], *constants[: MAX_PARAMETERS - len(varied)]]
    kept = {*needed, *extras[: max(0, _ROOM_FOR_EXTRAS // runs - len(needed))]}
    return [c for c in columns if c in kept], [c for c in (*metrics, *constants) if c not in kept]


def _runs(
    columns: Sequence[Column],
    kept: Sequence[Column],
    seeds: Sequence[Column],
    results: Sequence[Column],
    progress: Column | None,
    lines: Sequence[int],
) -> Iterator[lengths.Measured]:
    for column in results:
        for row, cell in enumerate(column.cells):
            if cells.result(cell) is None and UNCLEAR_NUMBER.fullmatch(cell):
                raise ValueError(
                    f"has {show(cell)} as a value of {column.name}"
                    f"{f' on line {lines[row]}' if lines else ''}; "
                    "write it as a plain number, such as 1234.5"
                )
    values = {c.name: cells.as_values(c.cells) for c in kept if c.role is Role.PARAMETER}
    metrics = {c.name: c.cells for c in kept if c.role is Role.METRIC}
    states = [_endings(column) for column in columns if column.role is Role.STATE]
    seed_values = [cells.as_seeds(column.cells) for column in seeds]
    names, seconds = _bookkeeping(columns, _IDS), _bookkeeping(columns, _SECONDS)
    for row, cell in enumerate(results[0].cells):
        measured = ((name, cells.result(own[row])) for name, own in metrics.items())
        seed = [own[row] for own in seed_values if own[row] is not None]
        took = cells.result(seconds[row]) if seconds else None
        run = Run(
            params={name: own[row] for name, own in values.items() if own[row] is not ABSENT},
            metrics={name: v for name, v in measured if v is not None and v != math.inf},
            state=_ending([own[row] for own in states], cells.result(cell)),
            seed="/".join(map(str, seed))[:200] if seed[1:] else next(iter(seed), None),
            name=names[row][:200] if names else None,
            seconds=took if took and 0 < took < 1e9 else 0.0,
        )
        # A line with none of these, such as one of units, is no run.
        if run.params or run.metrics or any(own[row] != "complete" for own in states):
            length = cells.result(progress.cells[row]) if progress else None
            yield run, None if length == math.inf else length


def _endings(column: Column) -> list[Ending]:
    known = {}
    for cell in dict.fromkeys(column.cells):
        if (ending := cells.ending(cell)) is None:
            raise ValueError(
                f"has {show(cell)} as a run's {column.name}; write finished, failed, running or "
                f"pruned, or count every run with --ignore {column.name}"
            )
        known[cell] = ending
    return [known[cell] for cell in column.cells]


def _bookkeeping(columns: Sequence[Column], names: Sequence[str]) -> list[str] | None:
    known = {normalize_name(c.name): c.cells for c in columns if c.role is Role.BOOKKEEPING}
    return next((known[name] for name in names if name in known), None)


def _ending(stated: Sequence[Ending], result: float | None) -> Ending:
    if unfinished := next((state for state in stated if state != "complete"), None):
        return unfinished
    return "failed" if result is None else "diverged" if result == math.inf else "complete"


def _account(
    given: ExistingRuns,
    columns: Sequence[Column],
    seeds: Sequence[Column],
    dropped: Sequence[Column],
    parents: int,
) -> Iterator[str]:
    def listed(among: Sequence[Column], most: int = _MOST_NAMED) -> str:
        names = [column.name or "(no title)" for column in among]
        return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")

    def having(role: Role) -> list[Column]:
        return [column for column in columns if column.role is role and column not in dropped]

    parameters = having(Role.PARAMETER)
    groups = {
        "Goal": f"{given.goal} {given.metric}",
        "Parameters": listed([c for c in parameters if c.varies], MAX_PARAMETERS) or "none varies",
        "Constant": listed([column for column in parameters if not column.varies]),
        "Folds" if given.folds else "Seed": listed(seeds) or "none",
        "State": listed(having(Role.STATE)),
        "Other metrics": listed([c for c in having(Role.METRIC) if c.name != given.metric]),
        "Bookkeeping": listed(having(Role.BOOKKEEPING)),
        "No room for": listed(dropped),
        "Left out": f"{parents} parent run{'s' if parents > 1 else ''}" if parents else "",
    }
    count = len(given.runs) + given.copies + given.continued
    yield f"Read {count:,} {'run' if count == 1 else 'runs'} from {given.source}."
    yield from (f"  {title + ':':15}{text}" for title, text in groups.items() if text)
