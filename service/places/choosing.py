"""Decides whether a command means a home or a service, and opens it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from depthsweep.service.client import ApiError, Client, login
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake, NotFound
from depthsweep.sweeps.processes.imports import quick_imports

if TYPE_CHECKING:
    from depthsweep.service.places.home_client import HomeClient

Found = TypeVar("Found")


@dataclass(frozen=True)
class Place:
    client: Client
    home: HomeClient | None
    """The same client, if the place is a home."""
    option: str
    """What another command needs to reach it from this shell, such as `--home DIR`."""

    def __str__(self) -> str:
        if self.home:
            return f"the home {self.home.settings.home}"
        return f"the service at {self.client.shown_url}"


def home_option(home: Path | None, absolute: Path) -> str:
    """`home` is what the user gave, if anything."""
    return f"--home {shlex.quote(str(absolute))}" if home or login.names_a_service() else ""


@contextmanager
def opened(
    home: Path | None,
    url: str | None,
    find: Callable[[Client], Found],
    *,
    may_make_home: bool = False,
) -> Iterator[tuple[Place, Found]]:
    """The place, with what `find` gives there.

    It is the home or the service that the user named, if need be by a variable or a login. With
    neither, it is the default home unless that cannot be opened now or `find` gets a 404 there,
    and then the default service.
    """
    if home and url:
        raise BadInput(Mistake("--home", "cannot go with --url, whose service has its own"))
    is_service_named = not home and (bool(url) or login.names_a_service())
    not_at_home = None
    with ExitStack() as cleanup:
        # The client's light install lacks what opens a home.
        if home or (not is_service_named and find_spec("sqlalchemy")):
            try:
                place = _home(home, cleanup, may_make_home)
                found = find(place.client)
            except (ApiError, NotFound, Conflict, PermissionError) as error:
                if home or (isinstance(error, ApiError) and error.status != 404):
                    raise
                not_at_home = error
            else:
                yield place, found
                return
        client = cleanup.enter_context(Client(url))
        try:
            found = find(client)
        except ApiError as error:
            if url or error.status not in (404, 503):
                raise
            raise _nowhere(error, not_at_home) from None
        yield Place(client, None, f"--url {shlex.quote(client.shown_url)}" if url else ""), found


def _home(home: Path | None, cleanup: ExitStack, may_make: bool) -> Place:
    from depthsweep.service.config.settings import load_settings

    settings = load_settings(home=home)
    if not (may_make or settings.database_url or (settings.home / "ledger.db").exists()):
        raise NotFound(f"there are no sweeps in {settings.home}")
    with quick_imports():
        from depthsweep.service.home.ledger import check_may_migrate, slurm_folder
        from depthsweep.service.places.home_client import HomeClient

        kind: type[HomeClient] = HomeClient
        if slurm_folder(settings.home).exists():
            from depthsweep.service.places.slurm_home import SlurmHomeClient

            kind = SlurmHomeClient

    check_may_migrate(settings)
    client = cleanup.enter_context(kind(settings))
    return Place(client, client, home_option(home, settings.home))


def _nowhere(error: ApiError, not_at_home: Exception | None) -> ApiError:
    if not_at_home is None:
        detail = f"{error} (--home names another place: a home, which needs no service)"
    else:
        where = " in the default home" if isinstance(not_at_home, ApiError) else ""
        detail = f"{not_at_home}{where}, and --home names another. As for the service: {error}"
    return ApiError(error.problem.model_copy(update={"detail": detail}))
