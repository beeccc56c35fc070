"""The `doctor` command."""

from typing import Annotated

import typer

from depthsweep.service.cli.common import FAILED, AsJson, Home, out, print_json, reporting

app = typer.Typer()
_STYLES = {"ok": "", "warning": "yellow", "error": "red"}


@app.command()
def doctor(
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Train on each GPU, and print a block for a bug report.")
    ] = False,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Check that this machine and its settings can run sweeps."""
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home.checkup import check_all, check_gpus

    checks, fence = [], "```\n" if gpu and not as_json else ""
    with reporting(as_json):
        settings = load_settings(home=home)
        out.print(fence, end="")
        for check in (check_gpus if gpu else check_all)(settings):
            checks.append(check)
            if not as_json:
                line = f"{check.level:<9}{check.name:<15}{check.message}"
                out.print(line, style=_STYLES[check.level])
        out.print(fence, end="")
    if as_json:
        print_json({"items": checks, "next": None})
    if any(check.level == "error" for check in checks):
        raise typer.Exit(FAILED)
