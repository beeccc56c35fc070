"""Opens the folder that holds a service's state."""

import atexit
from contextlib import ExitStack, closing
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.slurm.sharing import may_be_shared
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.store import relocate

UNFINISHED_RESTORE = "unfinished-restore"
"""The folder in which a restore works. It is in the home until the restore has ended."""
_TURN_SECONDS = 20.0


def slurm_folder(home: Path) -> Path:
    """A home that has one is seen by several machines."""
    return home / "slurm"


class _SharedHomesLedger(Database):
    """While it is open, no other machine opens it, or MLflow's store."""

    def __init__(self, settings: Settings) -> None:
        from depthsweep.service.home.turns import turn

        super().__init__(settings.ledger_url)
        self._turn = ExitStack()
        folder, what = slurm_folder(settings.home), f"the home {settings.home}"
        check_restored_whole(settings.home)  # A restore brings that folder itself.
        folder.mkdir(parents=True, exist_ok=True)
        self._turn.enter_context(turn(folder, what, patience=_TURN_SECONDS))
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._turn:
            super().close()


def connect(settings: Settings) -> Database:
    """The home's ledger as it is."""
    has_sqlite = settings.ledger_url.startswith("sqlite") or not settings.mlflow_tracking_uri
    is_shared = slurm_folder(settings.home).exists() or (
        has_sqlite and may_be_shared(settings.home)
    )
    return _SharedHomesLedger(settings) if is_shared else Database(settings.ledger_url)


def take_back_from_slurm(settings: Settings, db: Database) -> None:
    """The sweeps whose jobs have left them."""
    if slurm_folder(settings.home).exists():
        from depthsweep.service.home.loans import settle_all

        settle_all(settings, db)


def check_may_migrate(settings: Settings) -> None:
    """A command such as `ls` must not migrate the ledger under an earlier release's service."""
    if not (settings.database_url or (settings.home / "ledger.db").exists()):
        return
    with closing(connect(settings)) as db:
        if db.is_outdated_and_in_use():
            raise Conflict(
                f"the ledger of {settings.home} is of an earlier release, and another process is "
                "using it; stop that first, or ask its service with --url"
            )


def open_ledger(settings: Settings) -> Database:
    """Make the home and the ledger if they are new, and update them if they are old or moved."""
    check_restored_whole(settings.home)
    try:
        settings.home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(Mistake("home", f"cannot make {settings.home}: {error.strerror}")) from error
    db = connect(settings)
    db.migrate(settings.storage_url)
    relocate(settings.home)
    take_back_from_slurm(settings, db)
    return db


def check_restored_whole(home: Path) -> None:
    if (home / UNFINISHED_RESTORE).exists():
        raise Conflict(
            f"the restore into {home} has not ended; if it was cut short, "
            "run the same `depthsweep restore` again"
        )


def kept_models(db: Database) -> set[str]:
    """The model files that the ledger counts on, named from the storage's root."""
    ids = [sweep.id for sweep in reading.sweeps(db, limit=2**30)[0]]
    return {f"sweeps/{id}/{t.model}" for id in ids for t in reading.trials(db, id) if t.model}
