"""The commands that use a kept model."""

import shutil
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


def _unpack_from_home(home: Path | None, name: str, number: int | None, folder: Path) -> None:
    from depthsweep.service.client import ApiError
    from depthsweep.service.client.lookup import find_sweep
    from depthsweep.service.config.settings import load_settings
    from depthsweep.service.home import models
    from depthsweep.service.home.ledger import check_may_migrate, slurm_folder
    from depthsweep.service.places.home_client import HomeClient
    from depthsweep.service.places.slurm_home import SlurmHomeClient
    from depthsweep.sweeps.domain.errors import Conflict, NotFound
    from depthsweep.sweeps.ledger import lending, reading

    settings = load_settings(home=home)
    unknown = NotFound(f"{name!r} is neither a file, a folder nor a sweep in {settings.home}")
    if not settings.database_url and not (settings.home / "ledger.db").exists():
        raise unknown
    check_may_migrate(settings)
    kind = SlurmHomeClient if slurm_folder(settings.home).exists() else HomeClient
    with kind(settings) as client:
        try:
            found = find_sweep(client, name)
        except ApiError as error:
            raise (unknown if error.status == 404 else error) from None
        if number is None:
            if found.best is None:
                why = f"sweep {found.id} is {found.state} and has no best trial"
                raise Conflict(f"{why}; give --trial")
            number = found.best.number
        if found.id in lending.lent_sweeps(client.db):  # The home's ledger has it only as it was.
            client.download_model(found.id, number, archive := folder / "download.zip")
            shutil.unpack_archive(archive, folder)
            models.check_loadable(folder, number)
            return
        sweep = reading.sweep(client.db, found.id)
        trial = reading.trial(client.db, found.id, number)
    models.unpack(settings.storage_url, sweep, trial, folder)
