"""Answers from a home what the client would ask of a service, when none is running."""

import shutil
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import models, winner
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.home.written_files import WrittenFiles
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.ledger import reading


class HomeReader:
    """Its methods are the client's of the same names."""

    def __init__(self, settings: Settings) -> None:
        if not settings.database_url and not (settings.home / "ledger.db").exists():
            raise NotFound(f"there are no sweeps in {settings.home}")
        self.settings, self.db = settings, open_ledger(settings)

    def close(self) -> None:
        self.db.close()

    def sweep(self, id: str) -> schemas.Sweep:
        return schemas.Sweep.of(reading.sweep(self.db, id), mlflow_url="")

    def trial(self, id: str, number: int) -> schemas.Trial:
        return schemas.Trial.of(reading.trial(self.db, id, number))

    def replicates(self, id: str, number: int) -> list[schemas.Replicate]:
        return [schemas.Replicate(**vars(one)) for one in reading.replicates(self.db, id, number)]

    def best(self, id: str, python: str = "python") -> schemas.Best:
        return winner.best(self.settings, self.db, id, python)

    def outputs(self, id: str, number: int | None = None) -> list[schemas.Outputs]:
        written = WrittenFiles(self.db, self.settings.storage_url, id)
        return written.kept() if number is None else written.of_trial(number)

    def download_outputs(self, id: str, number: int, to: Path, replicate: int = 0) -> None:
        written = WrittenFiles(self.db, self.settings.storage_url, id)
        with written.archive(number, replicate) as archive, to.open("wb") as file:
            shutil.copyfileobj(archive, file)

    def download_model(self, id: str, number: int, to: Path) -> None:
        sweep, trial = reading.sweep(self.db, id), reading.trial(self.db, id, number)
        with (
            models.archive(self.settings.storage_url, sweep, trial) as zipped,
            to.open("wb") as file,
        ):
            shutil.copyfileobj(zipped, file)
