"""Sweeps' results as CSV files with a row for each seed.

Beside a preset's are its spec, and the test images that each seed got wrong.
"""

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
from depthsweep.trainers.interface import FLAW, TEST_MISTAKES

FOLDER = Path(__file__).parent / "results"
ABLATION = "sresnet-ablation"
_SEARCH = "search-"


def record(home: Path) -> list[str]:
    """Write a file for each finished preset and search in a home. The newest of a name counts."""
    if not (ledger := home / "ledger.db").exists():
        raise SystemExit(f"{home} is no home of a sweep: it has no {ledger.name}")
    db = Database(f"sqlite:///{ledger}")
    finished, _ = reading.sweeps(db, states=[SweepState.FINISHED], limit=1000)
    newest = {
        sweep.name: sweep
        for sweep in reversed(finished)
        if sweep.name == ABLATION or sweep.name.startswith(("paper-", _SEARCH))
    }
    for sweep in newest.values():
        _write(sweep, reading.trials(db, sweep.id))
    return list(newest)


def _write(sweep: Sweep, trials: Sequence[Trial]) -> None:
    table = _trimmed(_with_roles(replicate_table(trials), trials), sweep.name)
    (FOLDER / f"{sweep.name}.csv").write_bytes(table.csv().replace(b"\r", b""))
    if not sweep.name.startswith(_SEARCH):
        (FOLDER / f"{sweep.name}.json").write_text(json.dumps(sweep.spec) + "\n")
        wrong = {t.number: t.details[TEST_MISTAKES] for t in trials if TEST_MISTAKES in t.details}
        _mistakes_file(sweep.name).write_text(json.dumps(wrong, indent=0) + "\n")


def _mistakes_file(name: str) -> Path:
    return FOLDER / f"{name}.mistakes.json"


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
    hidden = ("test_",) if name.startswith(_SEARCH) else ()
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
    wrong = json.loads(_mistakes_file(name).read_text()) if _mistakes_file(name).exists() else {}
    trials = []
    for number, group in groupby(rows, lambda row: int(row["trial"])):
        first, *_ = seeds = list(group)
        details = {FLAW: first.get(FLAW), TEST_MISTAKES: wrong.get(str(number))}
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
                details={key: value for key, value in details.items() if value},
                seconds=sum(float(row["seconds"]) for row in seeds),
                metrics={key: [float(row[key]) for row in seeds] for key in metrics if first[key]},
            )
        )
    return trials


def sweep_of(name: str) -> Sweep:
    spec = json.loads((FOLDER / f"{name}.json").read_text())
    data = NAMED[spec["dataset"]].info
    return Sweep(id=name, name=name, state=SweepState.FINISHED, spec=spec, data=data)


def image_count(name: str) -> int:
    """Of the test set of a recorded sweep."""
    data = sweep_of(name).data
    assert data
    return data.sizes["test"]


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
