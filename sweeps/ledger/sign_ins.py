"""The browsers that are signed in. The ledger knows each by a hash of its cookie."""

import hmac
import time

import sqlalchemy as sa

from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.ledger import schema, users
from depthsweep.sweeps.ledger.database import Database

COOKIE = "depthsweep"
"""The cookie's name, which a hyphen and the dashboard's port may follow."""
_TABLE = schema.sign_ins


def hash_of(cookie: str, service_token: bytes) -> str:
    """It is keyed by the service's token, so that a new token ends every sign-in."""
    return hmac.digest(service_token, cookie.encode(), "sha256").hex()


def add(db: Database, cookie_hash: str, token_hash: str | None, seconds: float) -> None:
    """Record a sign-in, and forget the expired ones. The service's own token has no hash."""
    now = time.time()
    row = {"cookie_hash": cookie_hash, "token_hash": token_hash, "expires_at": now + seconds}
    with db.writing() as connection:
        connection.execute(_TABLE.delete().where(_TABLE.c.expires_at <= now))
        connection.execute(_TABLE.insert(), row)


def remove(db: Database, cookie_hash: str) -> None:
    with db.writing() as connection:
        connection.execute(_TABLE.delete().where(_TABLE.c.cookie_hash == cookie_hash))


def user_of(db: Database, cookie_hash: str) -> User | None:
    """None once the sign-in has ended or expired, or its user's token has been replaced."""
    query = sa.select(_TABLE.c.token_hash).where(
        _TABLE.c.cookie_hash == cookie_hash, _TABLE.c.expires_at > time.time()
    )
    with db.reading() as connection:
        row = connection.execute(query).first()
    if row is None:
        return None
    return users.with_token_hash(db, row.token_hash) if row.token_hash else ADMIN
