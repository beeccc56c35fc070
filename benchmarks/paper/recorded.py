"""Sweeps' results as CSV files with a row for each seed. A preset's has its spec beside it."""

import csv
import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.records import Role, SearchId, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.tables import Table, replicate_table
from depthsweep.trainers.data.named import NAMED
from depthsweep.trainers.interface import FLAW

FOLDER = Path(__file__).parent / "results"


def record(home: Path) -> list[str]:
    """Write a file for each finished preset and search in a home. The newest of a name counts."""
    if not (ledger := home / "ledger.db").exists():
        raise SystemExit(f"{home} is no home of a sweep: it has no {ledger.name}")
    db = Database(f"sqlite:///{ledger}")
    finished, _ = reading.sweeps(db, states=[SweepState.FINISHED], limit=1000)
    newest = {s.name: s for s in reversed(finished) if s.name.startswith(("paper-", "search-"))}
    for sweep in newest.values():
        _write(sweep, reading.trials(db, sweep.id))
    return list(newest)


def _write(sweep: Sweep, trials: Sequence[Trial]) -> None:
    table = _trimmed(_with_roles(replicate_table(trials), trials), sweep.name)
    (FOLDER / f"{sweep.name}.csv").write_bytes(table.csv().replace(b"\r", b""))
    if sweep.name.startswith("paper-"):
        (FOLDER / f"{sweep.name}.json").write_text(json.dumps(sweep.spec) + "\n")


def _with_roles(table: Table, trials: Sequence[Trial]) -> Table:
    """What a finding must know of a trial besides its results."""
    roles = {
        t.number: [t.first_seeds, t.confirms, t.group and list(t.group), t.details.get(FLAW)]
        for t in trials
    }
    at = table.header.index("seconds")
    header = [*table.header[:at], "first_seeds", "confirms", "search", FLAW, *table.header[at:]]
    return Table(header, [[*row[:at], *roles[row[0]], *row[at:]] for row in table.rows])


def _trimmed(table: Table, name: str) -> Table:
    """A search's test metrics are left out, so that nobody is tempted to choose by them."""
    hidden = ("test_",) if name.startswith("search-") else ()
    kept = [i for i, column in enumerate(table.header) if not column.startswith(hidden)]
    rows = [[_short(table.header[i], row[i]) for i in kept] for row in table.rows]
    return Table([table.header[i] for i in kept], rows)


def _short(column: str, value: Any) -> Any:
    """Errors stay exact, since a paired test must see equal counts as equal."""
    rough = isinstance(value, float) and column.startswith(("grad_norm", "seconds"))
    return float(f"{value:.3g}") if rough else value


def load(name: str) -> list[Trial]:
    """Empty for a sweep that has not been recorded."""
    if not (file := FOLDER / f"{name}.csv").exists():
        return []
    rows = list(csv.DictReader(file.read_text().splitlines()))
    header = list(rows[0])
    params, metrics = header[2 : header.index("seed")], header[header.index("seconds") + 1 :]
    trials = []
    for number, group in groupby(rows, lambda row: int(row["trial"])):
        first, *_ = seeds = list(group)
        trials.append(
            Trial(
                number=number,
                state=TrialState(first["state"]),
                params={key: _value(first[key]) for key in params if first[key]},
                seeds=[int(row["seed"]) for row in seeds],
                first_seeds=int(first.get("first_seeds") or len(seeds)),
                role=Role.RERUN if first.get("confirms") else Role.SEARCH,
                parent=int(first["confirms"]) if first.get("confirms") else None,
                group=SearchId(*_value(first["search"])) if first.get("search") else None,
                details={FLAW: first[FLAW]} if first.get(FLAW) else {},
                seconds=sum(float(row["seconds"]) for row in seeds),
                metrics={key: [float(row[key]) for row in seeds] for key in metrics if first[key]},
            )
        )
    return trials


def sweep_of(name: str) -> Sweep:
    spec = json.loads((FOLDER / f"{name}.json").read_text())
    data = NAMED[spec["dataset"]].info
    return Sweep(id=name, name=name, state=SweepState.FINISHED, spec=spec, data=data)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def find(name: str, **params: Any) -> Trial | None:
    """The one complete trial with these parameters, if it has been recorded."""
    found = [trial for trial in load(name) if params.items() <= trial.params.items()]
    if len(found) > 1:
        raise ValueError(f"{len(found)} trials of {name} have {params}")
    return found[0] if found and found[0].state is TrialState.COMPLETE else None
