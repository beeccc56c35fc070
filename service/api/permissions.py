"""Who may use a route. Everyone reads all but outputs; a change is an admin's unless opened."""

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from depthsweep.service.api.deps import Service, TheService, TheUser
from depthsweep.sweeps.domain.errors import Conflict, Forbidden
from depthsweep.sweeps.ledger import lending, reading

_OPEN_TO_MEMBERS = {"/sweeps", "/imports", "/datasets", "/datasets/{name}", "/uploads/{hash}"}
"""What these make is the member's own. The store of data sets checks their owners itself."""


async def authorize(request: Request, service: TheService) -> None:
    if request.method in ("GET", "HEAD"):
        return
    user, route = request.state.user, request.scope["route"].path
    if route.startswith("/sweeps/{id}"):
        await run_in_threadpool(_check_not_lent, service, request.path_params["id"])
    if user.admin:
        return
    if route.startswith("/sweeps/{id}"):
        sweep = await run_in_threadpool(reading.sweep, service.db, request.path_params["id"])
        if not user.may_change(sweep.owner):
            raise Forbidden(f"sweep {sweep.id} is {sweep.owner}'s; only they or an admin change it")
    elif route not in _OPEN_TO_MEMBERS:
        raise Forbidden(f"only an admin may do this, and {user.name} is a member")


def _check_not_lent(service: Service, id: str) -> None:
    """The change would be lost when the sweep comes back."""
    if id in lending.lent_sweeps(service.db):
        how = f"a command with --home {service.settings.home}"
        raise Conflict(f"sweep {id} is with Slurm; until its job ends, change it by {how}")


def owner_only(service: TheService, user: TheUser, id: str) -> None:
    """For what a script wrote, where no secret is masked."""
    if not user.may_change(owner := reading.sweep(service.db, id).owner):
        raise Forbidden(f"sweep {id} is {owner}'s; only they or an admin read its outputs")
