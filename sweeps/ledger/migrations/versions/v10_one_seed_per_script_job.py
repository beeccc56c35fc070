"""Each seed of a script becomes a job of its own. The first release ran a trial's seeds in turn.

Such a job had one checkpoint for all of its seeds. Each later seed that had started is given its
part as a checkpoint of its own. No file is changed or removed, so this is safe to repeat.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from depthsweep.sweeps.storage.files import Storage

revision = "10"
down_revision = "9"
_OPEN = ("pending", "running")
_MAY_RUN_AGAIN = (*_OPEN, "failed", "cancelled")


def upgrade() -> None:
    connection, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(connection, only=["sweeps", "trials", "replicates"])
    sweeps, trials, replicates = (metadata.tables[n] for n in ("sweeps", "trials", "replicates"))
    storage_url = context.config.attributes.get("storage_url")
    for sweep in connection.execute(sa.select(sweeps.c.id, sweeps.c.spec)).all():
        if not (sweep.spec.get("program") or sweep.spec.get("command")):
            continue
        grouped = replicates.select().where(
            replicates.c.sweep_id == sweep.id,
            replicates.c.job != replicates.c["index"],
            replicates.c.state.in_(_MAY_RUN_AGAIN),
        )
        for replicate in connection.execute(grouped).mappings().all():
            trial, index = replicate["trial"], replicate["index"]
            values: dict[str, Any] = {
                "job": index,
                "epochs_done": 0,
                "metrics": {},
                "checkpoint": None,
            }
            if storage_url:
                storage = Storage(storage_url, sweep.id)
                values |= _split_checkpoint(storage, trial, replicate["job"], index)
            key = {"sweep_id": sweep.id, "trial": trial, "index": index}
            change = replicates.update().filter_by(**key, attempt=replicate["attempt"])
            connection.execute(change.values(values))
            if replicate["state"] in _OPEN:
                for change in (
                    trials.update().filter_by(sweep_id=sweep.id, number=trial),
                    sweeps.update().filter_by(id=sweep.id),
                ):
                    connection.execute(change.values(open_jobs=change.table.c.open_jobs + 1))


def _split_checkpoint(storage: Storage, trial: int, job: int, index: int) -> dict[str, Any]:
    """Write the replicate's part of its job's newest checkpoint. Return its changed columns."""
    names = [name for name in storage.names(f"checkpoints/{trial}/{job}") if name.endswith(".zip")]
    with TemporaryDirectory() as scratch:
        whole, part, place = Path(scratch, "whole"), Path(scratch, "part"), index - job
        if not any(storage.read_folder(name, whole) for name in reversed(names)):
            return {}
        state = json.loads((whole / "state/script.json").read_text())
        run, files = state["runs"][place], whole / f"state/runs/{place}"
        if not files.is_dir():  # It had not started.
            return {}
        shutil.copytree(files, part / "state/runs/0")
        times = {
            f"0/{name.partition('/')[2]}": modified
            for name, modified in state["times"].items()
            if name.startswith(f"{place}/")
        }
        own = {"format": state["format"], "runs": [run], "times": times}
        own["failure"] = None if run["done"] else state["failure"]
        (part / "state/script.json").write_text(json.dumps(own))
        # A later seed's epochs were counted but not kept, so its history starts after them.
        epoch = run["count"] - len(run["epochs"])
        (part / "manifest.json").write_text(json.dumps({"format": 1, "epoch": epoch}))
        storage.write_folder(name := f"checkpoints/{trial}/{index}/{epoch:08}.zip", part)
    return {"epochs_done": epoch, "checkpoint": name}
