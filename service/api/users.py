"""Accounts. Everyone may read them, and admins change them."""

from fastapi import APIRouter

from depthsweep.service.api.bodies import SmallBodyRoute
from depthsweep.service.api.datasets import TheStore
from depthsweep.service.api.deps import TheService, TheUser
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.users import Account, User
from depthsweep.sweeps.ledger import users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.trainers.data.store import DataStore

router = APIRouter(tags=["users"], route_class=SmallBodyRoute)


@router.get("/whoami")
def whoami(service: TheService, user: TheUser) -> schemas.Identity:
    """Whose token this is, and whether the service takes code."""
    return schemas.Identity(
        name=user.name, admin=user.admin, may_upload=service.settings.allow_code
    )


@router.get("/users")
def list_users(service: TheService) -> schemas.Page[Account]:
    """With their limits and their usage, on one page."""
    return schemas.Page[Account](items=list(users.accounts(service.db).values()))


@router.post("/users", status_code=201)
def add_user(service: TheService, store: TheStore, wanted: schemas.NewUser) -> schemas.Token:
    """The token is shown only this once.

    The name of a removed user who still owns sweeps or data sets needs `take_over`.
    """
    if not service.settings.token:
        raise Conflict("with no DEPTHSWEEP_TOKEN, everyone is the admin; set it on the service")
    if not wanted.take_over:
        _check_nothing_is_inherited(service.db, store, wanted.name)
    token = users.add(service.db, User(**wanted.model_dump(exclude={"take_over"})))
    return schemas.Token(name=wanted.name, token=token)


def _check_nothing_is_inherited(db: Database, store: DataStore, name: str) -> None:
    account = users.accounts(db).get(name)
    if not (account and account.removed):
        return
    datasets = sum(store.owner(dataset) == name for dataset in store.names())
    counts = {"sweep": users.sweeps_of(db, name), "data set": datasets}
    if owned := [f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items() if n]:
        raise Conflict(
            f"a removed user named {name} still owns {' and '.join(owned)}; choose another name, "
            "or set the take-over option to hand over all of it, with any outputs and secrets"
        )


@router.patch("/users/{name}")
def change_user(
    service: TheService, user: TheUser, name: str, wanted: schemas.UserChange
) -> Account:
    """Set their role or their limits. Null lifts a limit. The only admin cannot step down."""
    users.change(service.db, name, by=user, **wanted.model_dump(exclude_unset=True))
    return users.accounts(service.db)[name]


@router.post("/users/{name}/token")
def replace_token(service: TheService, name: str) -> schemas.Token:
    """The old token, and every sign-in made with it, stops working at once."""
    return schemas.Token(name=name, token=users.replace_token(service.db, name))


@router.delete("/users/{name}", status_code=204)
def remove_user(service: TheService, user: TheUser, name: str) -> None:
    """Their token stops working at once. Their sweeps and data sets stay."""
    users.remove(service.db, name, by=user)
