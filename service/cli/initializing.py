"""The `init` command: a first spec for a script."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from depthsweep.service.cli.common import FAILED, AsJson, err, out, print_json, reporting

app = typer.Typer()


@app.command()
def init(
    script: Annotated[str, typer.Argument(help="The script to sweep.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="After --, arguments that every run gets.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new file.")] = Path(
        "sweep.yaml"
    ),
    metric: Annotated[
        str | None, typer.Option(help="The goal. Default: a validation metric.")
    ] = None,
    seconds: Annotated[int, typer.Option(min=1, help="Stop the script after this long.")] = 60,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="What the run needs: environment.project=."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a first spec, from a script's options and one short run of it."""
    from depthsweep.service.cli import display
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.submission.first_spec.drafting import draft_for
    from depthsweep.sweeps.domain.errors import BadInput, Mistake
    from depthsweep.trainers.interface import Failed

    with reporting(as_json):
        _check_is_new(output)
        err.print(f"Running {script} in a copy of its folder, for up to {seconds} s.")
        try:
            draft = draft_for(
                load_settings(),
                script,
                arguments or (),
                overrides or (),
                metric=metric,
                seconds=seconds,
                log=lambda text: err.print(text, style="dim"),
            )
        except Failed as error:
            raise BadInput(Mistake("", f"no spec was written, as {error}")) from error
        _check_is_new(output)
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    if as_json:
        print_json({"path": str(output)} | vars(draft))
    else:
        out.print(f"\n{draft.text}")
        display.print_warnings(draft.warnings)
        for task in draft.to_do:
            out.print(f"To do: {task}.", style="bold")
        first = "Do that" if draft.to_do else "Check its guesses"
        command = f"depthsweep run {shlex.quote(str(output))}"
        out.print(f"Wrote {output}. {first}, then type `{command}`.", style="bold")
    if draft.to_do:
        raise typer.Exit(FAILED)


def _check_is_new(output: Path) -> None:
    from depthsweep.sweeps.domain.errors import BadInput, Mistake

    if os.path.lexists(output):
        raise BadInput(Mistake("", f"{output} exists, and is kept; name a new file with --output"))
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise BadInput(Mistake("", f"{output.parent} is not a folder that you can write to"))
