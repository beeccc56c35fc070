"""The commands for signing in, and an admin's for users."""

from __future__ import annotations

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from depthsweep.service.cli.common import AsJson, err, out, print_json, reporting
from depthsweep.service.cli.naming import Url, connected
from depthsweep.sweeps.domain.errors import BadInput, Mistake

if TYPE_CHECKING:
    from depthsweep.service.presentation import schemas

app = typer.Typer()
users = typer.Typer(help="Add, list, change and remove a service's users.", no_args_is_help=True)

MaxCpus = Annotated[int | None, typer.Option(help="The most that their sweeps use at once.")]
MaxGpus = MaxCpus
NewLimit = Annotated[
    str | None,
    typer.Option(metavar="N|none", help="The most that their sweeps use at once; none lifts it."),
]


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"


@app.command()
def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as http://gpu-box:8000")],
    as_json: AsJson = False,
) -> None:
    """Keep a service's address and your token, for the other commands.

    The token is DEPTHSWEEP_TOKEN, or else is asked for, or read from standard input.
    """
    from depthsweep.service.client import Client, login

    with reporting(as_json):
        token = os.environ.get("DEPTHSWEEP_TOKEN")
        if not token and sys.stdin.isatty():
            token = typer.prompt("Token", default="", show_default=False, hide_input=True, err=True)
        token = (sys.stdin.readline() if token is None else token).strip()
        with Client(url, token) as client:
            identity = client.whoami()
        login.save(login.Login(url=login.full_url(url), token=token or None))
    if as_json:
        print_json(identity)
    else:
        out.print(f"Signed in to {login.full_url(url)} as {identity.name}. See {login.file()}")
    if login.full_url(os.environ.get("DEPTHSWEEP_URL") or url) != login.full_url(url):
        err.print("warning: DEPTHSWEEP_URL names another service, and wins while it is set")


@app.command()
def logout() -> None:
    """Forget what `login` has kept."""
    from depthsweep.service.client import login

    with reporting(as_json=False):
        login.file().unlink(missing_ok=True)


def _print_token(made: schemas.Token, as_json: bool) -> None:
    if as_json:
        print_json(made)
    else:
        err.print(f"The token of {made.name}, for `depthsweep login`. It is not shown again.")
        out.print(made.token)


@users.command()
def add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help="May change all, users too.")] = False,
    max_gpus: MaxGpus = None,
    max_cpus: MaxCpus = None,
    take_over: Annotated[
        bool,
        typer.Option("--take-over", help="Give them all that a removed user of this name owns."),
    ] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Add a user, and print their token."""
    with connected(url, as_json) as client:
        made = client.add_user(
            name, admin=admin, max_gpus=max_gpus, max_cpus=max_cpus, take_over=take_over
        )
    _print_token(made, as_json)


@users.command()
def ls(url: Url = None, as_json: AsJson = False) -> None:
    """List the users, with their limits and their usage."""
    from depthsweep.service.cli import display

    with connected(url, as_json) as client:
        found = client.users()
    if as_json:
        print_json({"items": found, "next": None})
        return
    rows = (
        (
            user.name,
            "removed" if user.removed else "admin" if user.admin else "member",
            *("" if limit is None else limit for limit in (user.max_cpus, user.max_gpus)),
            *(f"{hours:.2f}" for hours in (user.cpu_hours, user.gpu_hours)),
        )
        for user in found
    )
    columns = "name", "role", "max CPUs", "max GPUs", "CPU hours", "GPU hours"
    out.print(display.table(columns, rows), soft_wrap=False)


@users.command()
def role(name: str, role: Role, url: Url = None, as_json: AsJson = False) -> None:
    """Make a user an admin or a member. Their token stays the same."""
    with connected(url, as_json) as client:
        user = client.set_role(name, admin=role is Role.ADMIN)
    if as_json:
        print_json(user)
    else:
        out.print(f"{user.name} is {'an admin' if user.admin else 'a member'}.")


@users.command()
def limit(
    name: str,
    max_gpus: NewLimit = None,
    max_cpus: NewLimit = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Change the limits that are given, and keep the other. `none` lifts a limit."""
    with connected(url, as_json) as client:
        user = client.limit_user(name, **_parse_limits(max_gpus=max_gpus, max_cpus=max_cpus))
    if as_json:
        print_json(user)
    else:
        cpus, gpus = ("any number of" if n is None else n for n in (user.max_cpus, user.max_gpus))
        out.print(f"{user.name} may use {cpus} CPUs and {gpus} GPUs.")


def _parse_limits(**options: str | None) -> dict[str, int | None]:
    limits: dict[str, int | None] = {}
    for name, text in options.items():
        if text is None:
            continue
        try:
            limits[name] = None if text.lower() == "none" else int(text)
        except ValueError:
            why = f"{text!r} is neither a whole number nor `none`"
            raise BadInput(Mistake(f"--{name.replace('_', '-')}", why)) from None
    if not limits:
        raise BadInput(Mistake("", "give --max-cpus or --max-gpus a number, or `none` to lift it"))
    return limits


@users.command()
def token(name: str, url: Url = None, as_json: AsJson = False) -> None:
    """Give a user a new token. The old one stops working at once."""
    from depthsweep.service.client import login

    with connected(url, as_json) as client:
        is_own = client.whoami().name == name
        _print_token(made := client.replace_token(name), as_json)
        if is_own and login.renew(url, made.token):
            err.print("Your login on this machine now has the new token.")


@users.command()
def rm(name: str, url: Url = None, as_json: AsJson = False) -> None:
    """Remove a user. Their sweeps and data sets stay, and running sweeps go on."""
    with connected(url, as_json) as client:
        client.remove_user(name)
    err.print(f"Removed {name}.")
