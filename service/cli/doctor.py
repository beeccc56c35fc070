"""The `doctor` command."""

import typer

from depthsweep.service.cli.common import FAILED, AsJson, Home, out, print_json, reporting

app = typer.Typer()
_STYLES = {"ok": "", "warning": "yellow", "error": "red"}


@app.command()
def doctor(home: Home = None, as_json: AsJson = False) -> None:
    """Check that this machine and its settings can run sweeps."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.checkup import check_all

    with reporting(as_json):
        checks = list(check_all(load_settings(home=home)))
    if as_json:
        print_json({"items": checks, "next": None})
    else:
        for check in checks:
            line = f"{check.level:<9}{check.name:<15}{check.message}"
            out.print(line, style=_STYLES[check.level])
    if any(check.level == "error" for check in checks):
        raise typer.Exit(FAILED)
