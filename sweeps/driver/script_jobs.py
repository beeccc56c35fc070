"""Gives a script's jobs their secrets and their starter, and keeps them to the same packages."""

import json
from contextvars import ContextVar
from dataclasses import replace

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.ledger import reading, sweep_secrets
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.script.environments.recipe import Packages, differences
from depthsweep.trainers.script.environments.starter import Starter
from depthsweep.trainers.script.trainer import ScriptTrainer

_FORMAT = 1
STARTER: ContextVar[Starter | None] = ContextVar("starter", default=None)
"""Of this process's sweep. It holds the user's keys, so it comes with the driver's orders."""


class ScriptJobs:
    def __init__(self, writer: DriverWriter, storage: Storage) -> None:
        """Pauses a sweep that lacks a secret, whose script might give other numbers without it."""
        if reason := sweep_secrets.why_it_cannot_run(writer.db, writer.sweep_id):
            writer.halt(reason)
            raise Dismissed(reason)
        self._writer, self._starter = writer, STARTER.get()
        self._secrets = reading.secrets(writer.db, writer.sweep_id)
        self._storage = storage
        self._spec = spec_of(reading.sweep(writer.db, writer.sweep_id))
        self._packages = {None: reading.packages(writer.db, writer.sweep_id)} | {
            commit: packages_at(storage, commit) for commit in self._spec.commits
        }

    def _commit_of(self, number: int) -> str | None:
        if not self._spec.commits:
            return None
        trial = reading.trial(self._writer.db, self._writer.sweep_id, number)
        if trial.confirms is not None:
            return self._commit_of(trial.confirms)
        return self._spec.commit_of(trial.group)

    def equip(self, trainer: Trainer, trial: int) -> Trainer:
        if not isinstance(trainer, ScriptTrainer):
            return trainer
        commit = self._commit_of(trial)
        packages = self._packages[commit]
        equipped = trainer.for_sweep(self._writer.sweep_id, self._secrets, packages, commit)
        equipped.recipe = replace(equipped.recipe, started_by=self._starter)
        return equipped

    def accepts(self, packages: Packages, trial: int) -> bool:
        """A revision's first job to tell settles them. One that has others must start again."""
        commit = self._commit_of(trial)
        if (settled := self._packages[commit]) is None:
            if commit:
                record = {"format": _FORMAT, "packages": packages}
                self._storage.write(_packages_file(commit), json.dumps(record).encode())
            else:
                self._writer.record_packages(packages)
            settled = self._packages[commit] = packages
        return not differences(packages, settled)


def packages_at(storage: Storage, commit: str) -> Packages | None:
    """Those of a variant's revision. The sweep's own are in the ledger."""
    if not (stored := storage.read(_packages_file(commit))):
        return None
    if (record := json.loads(stored))["format"] > _FORMAT:
        raise StorageError("a newer depthsweep recorded this sweep's packages; upgrade this one")
    return dict(record["packages"])


def _packages_file(commit: str) -> str:
    return f"packages-{commit}.json"
