"""Hands out the model that a trial kept, or says why it has none."""

import tempfile
import threading
from pathlib import Path
from typing import IO

from depthsweep.sweeps.analysis.feasibility import breach
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.model import files
from depthsweep.trainers.model.program import export_in_subprocess

_EXPORTING = threading.Lock()
_LOST = "the model of trial {} is missing from the storage, or damaged"


def archive(storage_url: str, sweep: Sweep, trial: Trial) -> IO[bytes]:
    """The zip archive of what the trainer exported, for the caller to close."""
    file = Storage(storage_url, sweep.id).open_archive(_stored_name(sweep, trial))
    if file is None:
        raise NotFound(_LOST.format(trial.number))
    return file


def unpack(storage_url: str, sweep: Sweep, trial: Trial, folder: Path) -> None:
    """`Conflict` unless it is a model that depthsweep can load."""
    if not Storage(storage_url, sweep.id).read_folder(_stored_name(sweep, trial), folder):
        raise NotFound(_LOST.format(trial.number))
    check_loadable(folder, trial.number)


def check_loadable(folder: Path, number: int) -> None:
    if not files.is_kept_model(folder):
        raise Conflict(
            f"the model of trial {number} is in its trainer's own form, which depthsweep "
            "cannot load or convert; download it without a format"
        )


def program(storage_url: str, sweep: Sweep, trial: Trial) -> IO[bytes]:
    """The model as a `torch.export` program, in a file that is gone once the caller closes it."""
    with _EXPORTING, tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch, "model"), Path(scratch, "model.pt2")
        unpack(storage_url, sweep, trial, folder)
        try:
            export_in_subprocess(folder, path)
        except DataError as error:
            raise Conflict(f"cannot export the model of trial {trial.number}: {error}") from error
        return path.open("rb")


def _stored_name(sweep: Sweep, trial: Trial) -> str:
    if trial.model and trial.has_model:
        return trial.model
    name = f"trial {trial.number}"
    if not trial.state.ended:
        raise Conflict(f"{name} is {trial.state}; it has no model until it is complete")
    raise NotFound(f"{name} has no model: {why_none(sweep, trial)}")


def why_none(sweep: Sweep, trial: Trial) -> str:
    keep = spec_of(sweep).keep_models
    if trial.state is not TrialState.COMPLETE:
        return f"it ended as {trial.state} ({trial.reason})"
    if broken := breach(spec_of(sweep).objective, trial):
        return f"it breaks a constraint ({broken})"
    if not keep:
        return "the spec has keep_models: 0"
    if "model_replicate" not in trial.details:
        return "its trainer exports none"
    if sweep.best and sweep.best.number == trial.number and sweep.state.ended:
        return f"it was dropped before the trial won; `depthsweep retry {sweep.id}` trains it again"
    return f"only the best {keep} are kept (keep_models), and it has been outside them"
