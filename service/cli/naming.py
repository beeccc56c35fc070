"""How a command names a sweep and the place that keeps it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import err, point_commands_at, reporting
from depthsweep.sweeps.processes.imports import quick_imports

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.client.lookup import Purpose
    from depthsweep.service.places.choosing import Place
    from depthsweep.service.presentation import schemas

_HOW = "Its id, the start of that, or its name."
Url = Annotated[
    str | None,
    typer.Option(help="The service. Default: DEPTHSWEEP_URL, your login, or 127.0.0.1:8000."),
]
SweepName = Annotated[
    str | None, typer.Argument(metavar="SWEEP", help=f"{_HOW} Default: your latest.")
]
RequiredSweepName = Annotated[str, typer.Argument(metavar="SWEEP", help=_HOW)]
LeadingSweepName = Annotated[
    list[str] | None, typer.Argument(metavar="SWEEP", help=f"{_HOW} Default: your latest.")
]
"""Only a list may be left out before other arguments. `single` gives the name."""


def single(names: list[str] | None) -> str | None:
    if names and len(names) > 1:
        raise typer.BadParameter(f"{' '.join(names)!r} is more than one", param_hint="SWEEP")
    return names[0] if names else None


@contextmanager
def connected(url: str | None, as_json: bool) -> Iterator[Client]:
    """For what only a service does."""
    from depthsweep.service.client import Client

    with reporting(as_json), Client(url) as client:
        yield client


@contextmanager
def sweep_named(
    name: str | None, home: Path | None, url: str | None, as_json: bool, *, to: Purpose = "use"
) -> Iterator[tuple[Place, schemas.Sweep]]:
    """Finds the sweep in a home or on a service, and says where. Reports the block's errors."""
    with quick_imports():
        from depthsweep.service.client.lookup import find_sweep
        from depthsweep.service.places.choosing import opened

    with (
        reporting(as_json),
        opened(home, url, lambda client: find_sweep(client, name, to=to)) as found,
    ):
        place, sweep = found
        err.print(f"Using sweep {sweep.id} of {place}.", style="dim")
        point_commands_at(sweep.id, place.option)
        yield place, sweep
