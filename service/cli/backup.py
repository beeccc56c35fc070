"""The `backup` and `restore` commands."""

from pathlib import Path

import typer

from depthsweep.service.cli.common import Home, err, out, reporting

app = typer.Typer()


@app.command()
def backup(file: Path, home: Home = None) -> None:
    """Write the home to a new zip archive. Sweeps may be running."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.backup import back_up

    with reporting(as_json=False):
        if missing := back_up(load_settings(home=home), file):
            err.print(f"warning: kept models missing: {len(missing)}, such as {missing[0]}")
    out.print(f"Wrote {file}.")


@app.command()
def restore(file: Path, home: Home = None) -> None:
    """Make a new home from a backup. The home, the database and the storage must be empty."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.backup import restore

    with reporting(as_json=False):
        restore(settings := load_settings(home=home), file)
    out.print(f"Restored {settings.home}.")
