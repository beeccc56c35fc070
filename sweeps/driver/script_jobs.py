"""Gives a script's jobs their secrets, and keeps them all to the same packages."""

from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.script.environments.recipe import Packages, differences
from depthsweep.trainers.script.trainer import ScriptTrainer


class ScriptJobs:
    def __init__(self, writer: DriverWriter, storage: Storage) -> None:
        self._writer, self._storage = writer, storage
        self._secrets = reading.secrets(writer.db, writer.sweep_id)
        self._packages = reading.packages(writer.db, writer.sweep_id)

    def equip(self, trainer: Trainer) -> Trainer:
        if not isinstance(trainer, ScriptTrainer):
            return trainer
        return trainer.for_sweep(self._writer.sweep_id, self._secrets, self._packages)

    def accepts(self, packages: Packages) -> bool:
        """The first job to tell settles them. One that has others must start again."""
        if self._packages is None:
            self._writer.record_packages(packages)
            self._packages = packages
        return not differences(packages, self._packages)
