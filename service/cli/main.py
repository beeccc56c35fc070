"""The `depthsweep` command."""

import io
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from depthsweep import __version__
from depthsweep.service.cli import (
    ab,
    accounts,
    backup,
    data,
    doctor,
    draining,
    importing,
    initializing,
    local,
    predict,
    remote,
    replaying,
    results,
    slurm,
    steering,
    submitting,
    trying,
    worker,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_GROUPS = (
    initializing,
    *(local, ab, trying, importing, results, replaying, submitting, remote, steering, draining),
    *(accounts, predict, worker, slurm, doctor, backup),
)
for commands in _GROUPS:
    app.add_typer(commands.app)
app.add_typer(data.app, name="data")
app.add_typer(accounts.users, name="users")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"depthsweep {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Hyperparameter sweeps that say whether a difference is real."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text, on a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="depthsweep")
    except ModuleNotFoundError as error:
        if find_spec("ray"):
            raise
        sys.exit(f"error: this needs {error.name}, which the client's light install leaves out")
