"""The commands that use a kept model."""

from pathlib import Path
from typing import Annotated

import typer

from depthsweep.service.cli.common import AsJson, Home, out, print_json, reporting

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A downloaded model (its zip or folder), or a sweep's id."
        ),
    ],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    trial: Annotated[
        int | None,
        typer.Option(min=0, max=2**31 - 1, help="The sweep's trial. Default: its best."),
    ] = None,
    pixel_range: Annotated[
        str | None,
        typer.Option(
            "--range",
            metavar="LOW,HIGH",
            help="The values of black and white. Default: the file's full range.",
        ),
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Label image files. Needs no server."""
    import tempfile

    from depthsweep.sweeps.domain.errors import BadInput, Mistake
    from depthsweep.trainers.model import files

    with reporting(as_json), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not Path(model).exists():
            _unpack_from_home(home, model, trial, folder)
        elif trial is not None:
            raise BadInput(Mistake("--trial", f"it goes with a sweep's id, and {model} is a path"))
        else:
            folder = files.locate(Path(model), folder)

        from depthsweep.trainers.model import kept  # Torch takes seconds, so it comes last.

        answers = kept.predict(folder, images, pixel_range)
    if as_json:
        print_json(answers)
        return
    from depthsweep.service.cli.display import table, value_text

    rows = (
        (value_text(a["file"]), value_text(a["label"]), f"{a['probability']:.3f}") for a in answers
    )
    out.print(table(("file", "label", "probability"), rows), soft_wrap=False)


def _unpack_from_home(home: Path | None, sweep_id: str, number: int | None, folder: Path) -> None:
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home import models
    from depthsweep.service.home.ledger import open_ledger
    from depthsweep.sweeps.domain.errors import Conflict, NotFound
    from depthsweep.sweeps.ledger import reading

    settings = load_settings(home=home)
    unknown = NotFound(f"{sweep_id!r} is neither a file, a folder nor a sweep in {settings.home}")
    if not settings.database_url and not (settings.home / "ledger.db").exists():
        raise unknown
    db = open_ledger(settings)
    try:
        sweep = reading.sweep(db, sweep_id)
    except NotFound:
        raise unknown from None
    trial = sweep.best if number is None else reading.trial(db, sweep.id, number)
    if trial is None:
        raise Conflict(f"sweep {sweep.id} is {sweep.state} and has no best trial; give --trial")
    models.unpack(settings.storage_url, sweep, trial, folder)
