"""The commands that give this machine one role in a larger deployment."""

import math
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from depthsweep.service.cli.common import Home, out, reporting

app = typer.Typer()

Address = Annotated[
    str, typer.Option(envvar="DEPTHSWEEP_RAY_ADDRESS", metavar="HOST:PORT", help="The Ray head.")
]
ReadyFile = Annotated[Path | None, typer.Option(hidden=True)]


@app.command()
def worker(
    address: Address,
    cpus: Annotated[
        int | None, typer.Option(min=1, help="Cores to offer. Default: all that it may use.")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="GPUs to offer. Default: all.")] = None,
    node_ip: Annotated[
        str | None,
        typer.Option(help="Where other nodes reach this one. Default: where the head sees it."),
    ] = None,
    drain_seconds: Annotated[
        int | None,
        typer.Option(min=0, help="How long its jobs get when it leaves. Default: all they need."),
    ] = None,
    leave_by: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%dT%H:%M:%S"],
            metavar="TIME",
            help="Be drained and gone by this local time, such as 2030-01-31T18:00:00.",
        ),
    ] = None,
    home: Home = None,
    ready_file: ReadyFile = None,
) -> None:
    """Join a cluster and run its trials. Its token comes from RAY_AUTH_TOKEN.

    Ctrl-C, SIGTERM or a closed terminal drains the node. A second Ctrl-C ends it at once.
    """
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.nodes import keep_node

    with reporting(as_json=False):
        settings = load_settings(home=home, ray_address=address, cpus=cpus, gpus=gpus)
        end = leave_by.timestamp() if leave_by else math.inf
        keep_node(settings, out.print, ready_file, drain_seconds, end, ip=node_ip)


@app.command()
def head(address: Address, home: Home = None, ready_file: ReadyFile = None) -> None:
    """Start a Ray head for a service and its workers to join. It runs no trials."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.nodes import keep_node

    with reporting(as_json=False):
        keep_node(load_settings(home=home, ray_address=address), out.print, ready_file, head=True)


@app.command(hidden=True)
def mlflow(store: str, artifacts: Path, host: str = "127.0.0.1", port: int = 5000) -> None:
    """The MLflow server of the Compose stack, open to the holders of a token."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.runtime.server import listen
    from depthsweep.sweeps.domain.errors import BadInput, Mistake
    from depthsweep.sweeps.mirror.server import serve

    with reporting(as_json=False):
        if (token := (settings := load_settings()).token) is None:
            raise BadInput(Mistake("DEPTHSWEEP_TOKEN", "must be set"))
        ledger = settings.ledger_url if settings.database_url else None
        serve(store, artifacts, token.get_secret_value(), listen(host, port, "--port"), ledger)
