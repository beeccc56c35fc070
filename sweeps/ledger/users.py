"""The users' accounts. A token is random, so a plain hash of it is safe to store.

A removed user keeps their row, with no token: their sweeps stay within their limits.
"""

import hashlib
import secrets
from dataclasses import asdict, fields

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.users import ADMIN, Account, User
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database

U = schema.users.c
_USERS = sa.select(*(U[field.name] for field in fields(User)))
_HAS_TOKEN = U.token_hash.is_not(None)
_WITH_TOKEN = _USERS.where(U.token_hash == sa.bindparam("hash"))
_ADMINS = sa.select(U.name).where(U.admin, _HAS_TOKEN).order_by(U.name)
_ACCOUNTS = _USERS.add_columns(
    (~_HAS_TOKEN & (U.name != ADMIN.name)).label("removed"), U.cpu_hours, U.gpu_hours
).order_by(U.name)


def hash_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def _new_token() -> str:
    return f"ds_{secrets.token_hex(24)}"


def add(db: Database, user: User) -> str:
    """Returns the token. A removed user's name comes with all that they owned."""
    token = _new_token()
    values = asdict(user) | {"token_hash": hash_of(token.encode())}
    removed = (U.name == user.name) & ~_HAS_TOKEN & (U.name != ADMIN.name)
    try:
        with db.writing() as connection:
            if not connection.execute(schema.users.update().where(removed), values).rowcount:
                connection.execute(schema.users.insert(), values)
    except sa.exc.IntegrityError:
        raise Conflict(f"there is a user {user.name!r} already") from None
    return token


def replace_token(db: Database, name: str) -> str:
    token = _new_token()
    change(db, name, token_hash=hash_of(token.encode()))
    return token


def remove(db: Database, name: str, *, by: User = ADMIN) -> None:
    change(db, name, by=by, token_hash=None)


def change(db: Database, name: str, *, by: User = ADMIN, **values: object) -> None:
    """Raises `Conflict` if `by` would leave only the service's own token to manage the users."""
    if name == ADMIN.name:
        raise Conflict("that user is the service's own; its token is DEPTHSWEEP_TOKEN")
    update = schema.users.update().where(U.name == name, _HAS_TOKEN)
    with db.writing() as connection:
        connection.execute(_ADMINS.with_for_update()).all()  # Two may be stepping down at once.
        if not connection.execute(update, values or {"name": name}).rowcount:
            raise NotFound(f"there is no user {name!r}")
        if by.name != ADMIN.name and not connection.execute(_ADMINS).first():
            raise Conflict(
                f"{name} is the only admin, apart from whoever has DEPTHSWEEP_TOKEN; "
                "make someone else an admin first"
            )


def sweeps_of(db: Database, name: str) -> int:
    """How many the user owns."""
    sweeps = schema.sweeps.c
    query = sa.select(sa.func.count()).where(sweeps.owner == name, ~sweeps.deleted)
    with db.reading() as connection:
        return connection.scalar(query) or 0


def with_token_hash(db: Database, token_hash: str) -> User | None:
    with db.reading() as connection:
        row = connection.execute(_WITH_TOKEN, {"hash": token_hash}).mappings().first()
    return User(**row) if row else None


def accounts(db: Database) -> dict[str, Account]:
    with db.reading() as connection:
        return {row["name"]: Account(**row) for row in connection.execute(_ACCOUNTS).mappings()}


def is_members_upload(db: Database, code_hash: str) -> bool:
    """Whether the earliest sweep that has this uploaded code is a member's, or had it from one."""
    sweeps = schema.sweeps.c
    earliest = (
        sa.select(U.admin, sweeps.code)
        .join(schema.sweeps, sweeps.owner == U.name)
        .where(sweeps.code["hash"].as_string() == code_hash)
        .order_by(sweeps.position)
        .limit(1)
    )
    with db.reading() as connection:
        row = connection.execute(earliest).first()
    return row is not None and (not row.admin or row.code.get("from_member", False))


def charge(connection: sa.Connection, name: str, cpu_seconds: float, gpu_seconds: float) -> None:
    hours = {
        "cpu_hours": U.cpu_hours + cpu_seconds / 3600,
        "gpu_hours": U.gpu_hours + gpu_seconds / 3600,
    }
    connection.execute(schema.users.update().where(U.name == name).values(hours))
