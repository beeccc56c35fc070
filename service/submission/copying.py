"""What a copy of a sweep takes from the original: its uploaded code, and its owner's secrets."""

from collections.abc import Mapping
from dataclasses import replace

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import member_code, uploads
from depthsweep.service.submission.submission import Sent
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import reading, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of


def original(db: Database, sweep_id: str) -> Sweep:
    """Raises `Conflict` if the sweep cannot be copied."""
    sweep = reading.sweep(db, sweep_id)
    if why := study_of(sweep).why_not(Capability.TRAINING):
        raise Conflict(why)
    return sweep


def secrets_for(db: Database, sweep: Sweep, user: User) -> Mapping[str, str]:
    """Only its owner's copy gets any. An admin's does not, since its script could print them."""
    return reading.secrets(db, sweep.id) if user.name == sweep.owner else {}


def as_a_copy(settings: Settings, db: Database, sweep_id: str, user: User, sent: Sent) -> Sent:
    """Secrets that were sent replace the original's."""
    if sent.upload:
        raise BadInput(Mistake("code", "cannot go with `copy`, which runs the original's code"))
    sweep, upload = original(db, sweep_id), None
    if sweep.code:
        upload = member_code.with_origin(db, users.accounts(db)[sweep.owner], sweep.code)
        upload = replace(upload, hash=uploads.restore(settings, sweep))
    secrets = {**secrets_for(db, sweep, user), **sent.secrets}
    return replace(sent, upload=upload, secrets=secrets, original=sweep)
