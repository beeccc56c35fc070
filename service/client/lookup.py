"""Finds the sweep that a user means."""

import re
from collections.abc import Sequence
from typing import Literal

from depthsweep.service.client.connection import ApiError
from depthsweep.service.client.http import Client
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.problems import problem

_MOST_LISTED = 5
_LEAST_SAFE_PREFIX = 4
"""`cancel 3` is more likely meant for trial 3 than for the sweep whose id starts with 3."""

Purpose = Literal["use", "stop", "delete"]


def find_sweep(client: Client, name: str | None, *, to: Purpose = "use") -> schemas.Sweep:
    """By its id, its name or the start of its id; or with no `name`, the user's latest.

    Of several with that name it is the user's own latest, or else anyone's. But to delete one,
    no other may fit, and to stop one, no other that is running.
    """
    if name is None:
        user = client.whoami().name
        if not (latest := next(client.sweeps(owner=user), None)):
            raise ApiError(problem(404, "there is no sweep of yours"))
        if to == "stop":
            _check_no_other_runs(latest, list(client.sweeps(["queued", "running"], owner=user)))
        return latest
    may_be_an_id = re.fullmatch("[0-9a-f]+", name)
    if may_be_an_id:
        try:
            return client.sweep(name)
        except ApiError as error:
            if error.status != 404:
                raise
    found = [sweep for sweep in client.sweeps(name=name[:200]) if name in (sweep.name, sweep.id)]
    if len(found) > 1 and to != "delete":
        user = client.whoami().name
        own = [sweep for sweep in found if sweep.owner == user] or found
        if to == "stop":
            _check_no_other_runs(own[0], [sweep for sweep in own if sweep.state.active])
        return own[0]
    if may_be_an_id and not found:
        found = [sweep for sweep in client.sweeps() if sweep.id.startswith(name)]
        if found and to != "use" and len(name) < _LEAST_SAFE_PREFIX:
            why = f"give at least {_LEAST_SAFE_PREFIX} characters of its id, such as {found[0].id}"
            raise ApiError(problem(409, f"to {to} a sweep, {why}"))
    if len(found) > 1:
        ids = ", ".join(sweep.id for sweep in found[:_MOST_LISTED])
        raise ApiError(
            problem(409, f"{name!r} fits {len(found)} sweeps, such as {ids}; give an id")
        )
    if not found:
        raise ApiError(problem(404, f"there is no sweep {name!r}"))
    return found[0]


def _check_no_other_runs(latest: schemas.Sweep, running: Sequence[schemas.Sweep]) -> None:
    if others := [sweep.id for sweep in running if sweep.id != latest.id]:
        ids = ", ".join([latest.id, *others][:_MOST_LISTED])
        raise ApiError(problem(409, f"several sweeps may be meant, such as {ids}; give an id"))
