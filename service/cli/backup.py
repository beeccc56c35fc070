"""The `backup` and `restore` commands, and `secrets`, which gives what a backup left out."""

from pathlib import Path
from typing import Annotated

import typer

from depthsweep.service.cli.common import (
    AsJson,
    Home,
    err,
    out,
    point_commands_at,
    print_json,
    reporting,
)
from depthsweep.service.cli.naming import SweepName, Url, sweep_named

app = typer.Typer()


@app.command()
def backup(
    file: Path,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Include users' secrets, as plain text.")
    ] = False,
    home: Home = None,
) -> None:
    """Write the home to a new zip archive. Sweeps may be running."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.backups.writing import back_up

    with reporting(as_json=False):
        written = back_up(load_settings(home=home), file, with_secrets=with_secrets)
    if missing := written.missing:
        err.print(f"warning: models or checkpoints missing: {len(missing)}, such as {missing[0]}")
    out.print(f"Wrote {file}.")
    if count := written.secrets_left_out:
        sweeps = "1 sweep" if count == 1 else f"{count} sweeps"
        out.print(f"It leaves out the secrets of {sweeps}; --with-secrets would include them.")


@app.command()
def restore(file: Path, home: Home = None) -> None:
    """Make a new home from a backup. The home, the database and the storage must be empty."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.backups.restoring import restore
    from depthsweep.service.places.choosing import home_option

    with reporting(as_json=False):
        lacking = restore(settings := load_settings(home=home), file)
    out.print(f"Restored {settings.home}.")
    for sweep_id, names in lacking.items():
        point_commands_at(sweep_id, home_option(home, settings.home))
        out.print(
            f"Sweep {sweep_id} is paused, since it needs {', '.join(names)}. "
            f"Its owner gives that with `depthsweep secrets {sweep_id}`."
        )


@app.command()
def secrets(
    name: SweepName = None,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Give your secrets to someone else's code.")
    ] = False,
    home: Home = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Give a sweep its secrets from your environment, after a restore or a change of keys."""
    with sweep_named(name, home, url, as_json) as (place, sweep):
        sweep = place.client.give_secrets(sweep.id, with_secrets=with_secrets)
    if as_json:
        print_json(sweep)
        return
    out.print(f"Sweep {sweep.id} has its secrets.")
    if sweep.state == "paused":
        out.print(f"Continue it with `depthsweep resume {sweep.id}`.")
