"""Which of the storage's files go with a copy of the ledger."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver import checkpoints
from depthsweep.sweeps.ledger import schema

S, T, R = schema.sweeps.c, schema.trials.c, schema.replicates.c
_CHECKPOINT = re.compile(rf"(sweeps/[^/]+/{checkpoints.FOLDER}/.+)/(\d+)[^/]*\.zip")


@dataclass(frozen=True)
class NeededFiles:
    """Names are relative to the storage's root."""

    sweeps: set[str]
    named: set[str]
    """The models and checkpoints that the ledger counts on."""
    epochs: dict[str, int]
    """How far each job has come, by its folder of checkpoints."""

    def include(self, name: str) -> bool:
        """A checkpoint from after the ledger's copy would skip epochs that the copy lacks."""
        if checkpoint := _CHECKPOINT.fullmatch(name):
            return name in self.named or int(checkpoint[2]) <= self.epochs.get(checkpoint[1], -1)
        return name.split("/")[1] in self.sweeps


def needed_files(ledger: sa.Connection) -> NeededFiles:
    """The ledger must have the present version."""
    ids = sa.select(S.id).where(~S.deleted)
    models = sa.select(T.sweep_id, T.model).where(T.sweep_id.in_(ids), T.model.is_not(None))
    named = {f"sweeps/{sweep_id}/{model}" for sweep_id, model in ledger.execute(models)}
    attempts = sa.select(R.sweep_id, R.trial, R.job, R.epochs_done, R.checkpoint)
    attempts = attempts.where(R.sweep_id.in_(ids), R["index"] == R.job).order_by(R.attempt)
    latest = {
        f"sweeps/{row.sweep_id}/{checkpoints.folder_of(JobId(row.trial, row.job))}": row
        for row in ledger.execute(attempts)
    }
    named |= {f"sweeps/{r.sweep_id}/{r.checkpoint}" for r in latest.values() if r.checkpoint}
    epochs = {folder: row.epochs_done for folder, row in latest.items()}
    return NeededFiles(set(ledger.scalars(ids)), named, epochs)
