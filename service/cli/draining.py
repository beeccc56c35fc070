"""The command that empties a service of its jobs, ahead of an upgrade."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import FAILED, AsJson, err, out, print_json
from depthsweep.service.cli.naming import Url, connected

if TYPE_CHECKING:
    from depthsweep.service.client import Client
    from depthsweep.service.presentation import schemas

app = typer.Typer()
_POLL_SECONDS = 1.0


@app.command()
def drain(
    undo: Annotated[bool, typer.Option("--undo", help="Run sweeps again.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Start no more jobs, and wait until those that run have saved or finished."""
    with connected(url, as_json) as client:
        cluster = client.undrain() if undo else _wait_until_drained(client)
    if as_json:
        print_json(cluster)
    elif cluster.drain:
        out.print("Drained. Sweeps go on after a restart, or after `depthsweep drain --undo`.")
    else:
        out.print("The service runs sweeps again.")
    if not (undo or cluster.drain):  # Someone else has undone it, or restarted the service.
        raise typer.Exit(FAILED)


def _wait_until_drained(client: Client) -> schemas.Cluster:
    cluster, said = client.drain(), set()
    while cluster.drain == "draining":
        for sweep in client.sweeps(state=["running", "pausing"]):
            if sweep.reason and (sweep.id, sweep.reason) not in said:
                said.add((sweep.id, sweep.reason))
                err.print(f"{sweep.name} [{sweep.id}], of {sweep.owner}: {sweep.reason}")
        time.sleep(_POLL_SECONDS)
        cluster = client.cluster()
    return cluster
