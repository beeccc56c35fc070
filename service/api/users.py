"""Accounts. Everyone may read them, and admins change them."""

from fastapi import APIRouter

from depthsweep.service.api.bodies import SmallBodyRoute
from depthsweep.service.api.deps import TheService, TheUser
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.users import Account, User
from depthsweep.sweeps.ledger import users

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
def add_user(service: TheService, wanted: schemas.NewUser) -> schemas.Token:
    """The token is shown only this once."""
    if not service.settings.token:
        raise Conflict("with no DEPTHSWEEP_TOKEN, everyone is the admin; set it on the service")
    token = users.add(service.db, User(**wanted.model_dump()))
    return schemas.Token(name=wanted.name, token=token)


@router.patch("/users/{name}")
def change_user(service: TheService, name: str, wanted: schemas.Limits) -> Account:
    """Set their limits. Null lifts one."""
    users.change(service.db, name, **wanted.model_dump(exclude_unset=True))
    return users.accounts(service.db)[name]


@router.post("/users/{name}/token")
def replace_token(service: TheService, name: str) -> schemas.Token:
    """The old token, and every sign-in made with it, stops working at once."""
    return schemas.Token(name=name, token=users.replace_token(service.db, name))


@router.delete("/users/{name}", status_code=204)
def remove_user(service: TheService, name: str) -> None:
    """Their token stops working at once. Their sweeps and data sets stay."""
    users.remove(service.db, name)
