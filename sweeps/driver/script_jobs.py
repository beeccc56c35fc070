"""Gives a script's jobs their secrets and their starter, and keeps them to the same packages."""

from contextvars import ContextVar
from dataclasses import replace

from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.script.environments.recipe import Packages, differences
from depthsweep.trainers.script.environments.starter import Starter
from depthsweep.trainers.script.trainer import ScriptTrainer

STARTER: ContextVar[Starter | None] = ContextVar("starter", default=None)
"""Of this process's sweep. It holds the user's keys, so it comes with the driver's orders."""


class ScriptJobs:
    def __init__(self, writer: DriverWriter) -> None:
        self._writer, self._starter = writer, STARTER.get()
        self._secrets = reading.secrets(writer.db, writer.sweep_id)
        self._packages = reading.packages(writer.db, writer.sweep_id)

    def equip(self, trainer: Trainer) -> Trainer:
        if not isinstance(trainer, ScriptTrainer):
            return trainer
        equipped = trainer.for_sweep(self._writer.sweep_id, self._secrets, self._packages)
        equipped.recipe = replace(equipped.recipe, started_by=self._starter)
        return equipped

    def accepts(self, packages: Packages) -> bool:
        """The first job to tell settles them. One that has others must start again."""
        if self._packages is None:
            self._writer.record_packages(packages)
            self._packages = packages
        return not differences(packages, self._packages)
