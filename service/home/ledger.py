"""Opens the folder that holds a service's state."""

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.store import relocate


def open_ledger(settings: Settings) -> Database:
    """Make the home and the ledger if they are new, and update them if they are old or moved."""
    try:
        settings.home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(Mistake("home", f"cannot make {settings.home}: {error.strerror}")) from error
    db = Database(settings.ledger_url)
    db.migrate()
    relocate(settings.home)
    return db


def kept_models(db: Database) -> set[str]:
    """The model files that the ledger counts on, named from the storage's root."""
    ids = [sweep.id for sweep in reading.sweeps(db, limit=2**30)[0]]
    return {f"sweeps/{id}/{t.model}" for id in ids for t in reading.trials(db, id) if t.model}
