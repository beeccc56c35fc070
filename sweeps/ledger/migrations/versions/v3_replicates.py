"""Replicates become rows, each with its own epochs, and the stored copies of the API's JSON go."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from alembic import op

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.replicates import replicate_seeds, split
from depthsweep.sweeps.domain.summary import summaries

revision = "3"
down_revision = "2"
Row = Mapping[Any, Any]
_UNFINISHED = ("pending", "running")


def upgrade() -> None:
    _change_tables()
    connection, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(connection, only=["sweeps", "trials", "replicates", "epochs", "old_epochs"])
    tables = metadata.tables
    for sweep in connection.execute(tables["sweeps"].select()).mappings().all():
        _convert_sweep(connection, tables, sweep)
    op.drop_table("old_epochs")
    for name in ("seeds_done", "crashes"):
        op.drop_column("trials", name)


def _change_tables() -> None:
    def column(name: str, kind: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=nullable, **options)

    def keyed_by(*names: str) -> list[sa.Column[Any]]:
        sweep = sa.Column("sweep_id", sa.Text, sa.ForeignKey("sweeps.id"), primary_key=True)
        return [sweep, *(column(name, sa.Integer, primary_key=True) for name in names)]

    for table in ("sweeps", "trials"):
        op.drop_column(table, "rendered")
        op.drop_column(table, "rendered_revision")
        op.add_column(table, column("open_jobs", sa.Integer, server_default="0"))
    op.execute("ALTER TABLE sweeps RENAME COLUMN untidy TO needs_cleanup")
    op.add_column("sweeps", column("search_cancelled", sa.Boolean, server_default=sa.false()))
    for name in ("first_seeds", "settled_epochs"):
        op.add_column("trials", column(name, sa.Integer, server_default="0"))
    for name in ("curve_replicates", "summaries"):
        op.add_column("trials", column(name, sa.JSON, server_default="null"))
    op.rename_table("epochs", "old_epochs")
    op.create_table(
        "epochs",
        *keyed_by("trial", "replicate", "epoch"),
        column("metrics", sa.JSON),
        *(column(name, sa.Double) for name in ("seconds", "recorded_at")),
    )
    op.create_table(
        "replicates",
        *keyed_by("trial", "index", "attempt"),
        *(column(name, sa.Integer) for name in ("seed", "job", "epochs_done", "crashes")),
        column("state", sa.Text),
        column("metrics", sa.JSON),
        column("seconds", sa.Double),
        *(column(name, sa.Text, nullable=True) for name in ("reason", "checkpoint")),
        *(column(name, sa.Double, nullable=True) for name in ("started_at", "ended_at")),
    )
    op.create_index("ix_replicates_state", "replicates", ["sweep_id", "state", "trial"])


def _convert_sweep(connection: sa.Connection, tables: Mapping[str, sa.Table], sweep: Row) -> None:
    trials, old = tables["trials"], tables["old_epochs"]
    own, counts = trials.c.sweep_id == sweep["id"], dict.fromkeys(sweep["counts"], 0)
    epochs_of = old.select().where(old.c.sweep_id == sweep["id"], old.c.trial == sa.bindparam("n"))
    change = trials.update().where(own, trials.c.number == sa.bindparam("n"))
    open_jobs, leaders, seeds, unfinished = 0, [], [], False
    for trial in connection.execute(trials.select().where(own)).mappings().all():
        found = connection.execute(epochs_of, {"n": trial["number"]}).mappings().all()
        values, replicates, epochs = _convert_trial(sweep, trial, list(found))
        connection.execute(change, values | {"n": trial["number"]})
        key = {"sweep_id": sweep["id"], "trial": trial["number"]}
        for name, rows in (("replicates", replicates), ("epochs", epochs)):
            if rows:
                connection.execute(tables[name].insert(), [row | key for row in rows])
        counts[values["state"]] += 1
        open_jobs += values["open_jobs"]
        if trial["confirms"] is None:
            unfinished |= values["state"] == "cancelled"
            seeds += [len(values["seeds"])] * (values["state"] == "complete")
            if values["score"] is not None:
                leaders.append((values["score"], values["tiebreak"], trial["number"]))
    values = {"counts": counts, "open_jobs": open_jobs}
    # Trials that were being given more seeds had been left out of the ranking.
    if leaders and open_jobs and not (sweep["spec"].get("confirm") and sweep["best_number"]):
        values["best_number"] = min(leaders)[2]
    if sweep["state"] == "cancelled":
        room = sweep["planned"] is None or sweep["searched"] < sweep["planned"]
        values["search_cancelled"] = unfinished or (room and not sweep["closed"])
        values["spec"] = sweep["spec"] | {"seeds": min([sweep["spec"]["seeds"], *seeds])}
    connection.execute(tables["sweeps"].update().filter_by(id=sweep["id"]), values)


def _convert_trial(
    sweep: Row, trial: Row, old_epochs: list[Row]
) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]]]:
    """The trial's changed columns, its replicates and their epochs.

    Seeds that were trained together stay one job, since they share a checkpoint.
    """
    spec, seeds, done = sweep["spec"], trial["seeds"], trial["seeds_done"]
    firsts = sorted({0, done, *(epoch["first_replicate"] for epoch in old_epochs)} - {len(seeds)})
    replicates, epochs = [], []
    values: dict[str, Any]
    for first, end in pairwise([*firsts, len(seeds)]):
        own = sorted((e for e in old_epochs if e["first_replicate"] == first), key=_number)
        complete = first < done
        for index in range(first, end):
            values = {
                "state": "complete",
                "reason": None,
                "metrics": split(trial["metrics"], index),
            }
            if not complete:
                values |= {"state": trial["state"], "reason": trial["reason"]}
                values["metrics"] = split(own[-1]["metrics"], index - first) if own else {}
            values |= {"epochs_done": _number(own[-1]) if own else 0, "job": first}
            values |= {"index": index, "seed": seeds[index], "crashes": trial["crashes"]}
            ended_at = trial["ended_at"] or (complete and trial["started_at"]) or None
            values |= {"started_at": trial["started_at"], "ended_at": ended_at}
            replicates.append(values | {"attempt": 0, "seconds": trial["seconds"] / len(seeds)})
        for epoch in own:
            width = min(end - first, max(map(len, epoch["metrics"].values()), default=1))
            for place in range(width):
                row = {"replicate": first + place, "metrics": split(epoch["metrics"], place)}
                row |= {"epoch": epoch["epoch"], "recorded_at": epoch["recorded_at"]}
                epochs.append(row | {"seconds": epoch["seconds"] / width})
    # Added seeds that failed had left only a reason on their complete trial.
    if trial["state"] == "complete" and trial["reason"] and sweep["state"] != "cancelled":
        lost = {"state": "failed", "reason": trial["reason"].partition(": ")[2], "job": done}
        lost |= {"epochs_done": 0, "metrics": {}, "seconds": 0.0}
        for index, seed in list(enumerate(replicate_seeds(spec["seed"], spec["seeds"])))[done:]:
            replicates.append(replicates[0] | lost | {"index": index, "seed": seed})

    is_open = trial["state"] in _UNFINISHED
    values = {name: trial[name] for name in ("state", "seeds", "score", "tiebreak", "ended_at")}
    if done and is_open:
        values |= {"state": "complete", "seeds": seeds[:done], "ended_at": trial["started_at"]}
        key = Objective(spec["metric"]["name"], spec["metric"]["goal"]).key(trial["metrics"])
        values["score"], values["tiebreak"] = key or (None, None)
    first_seeds = [*firsts, len(seeds)][1]
    width = len(values["seeds"]) if values["state"] == "complete" else first_seeds
    is_script = spec.get("program") or spec.get("command")
    values["curve_replicates"] = list(range(1 if is_script else width))
    values["summaries"] = {name: vars(one) for name, one in summaries(trial["metrics"]).items()}
    values |= {"first_seeds": first_seeds, "settled_epochs": trial["epochs_done"]}
    return values | {"open_jobs": int(is_open)}, replicates, epochs


def _number(epoch: Row) -> int:
    return int(epoch["epoch"])
