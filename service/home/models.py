"""Hands out the model that a trial kept, or says why it has none."""

import tempfile
import threading
import zipfile
from io import BytesIO
from pathlib import Path

from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.model import files
from depthsweep.trainers.model.program import export_apart

_EXPORTING = threading.Lock()


def archive(storage_url: str, sweep: Sweep, trial: Trial) -> bytes:
    """The zip archive of what the trainer exported."""
    name = f"trial {trial.number}"
    if trial.model is None:
        if not trial.state.ended:
            raise Conflict(f"{name} is {trial.state}; it has no model until it is complete")
        raise NotFound(f"{name} has no model: {_why_none(sweep, trial)}")
    content = Storage(storage_url, sweep.id).read(trial.model)
    if content is None or not _is_whole(content):
        raise NotFound(f"the model of {name} is missing from the storage, or damaged")
    return content


def program(storage_url: str, sweep: Sweep, trial: Trial) -> bytes:
    """The model as a `torch.export` program."""
    content = archive(storage_url, sweep, trial)
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch, "model"), Path(scratch, "model.pt2")
        with zipfile.ZipFile(BytesIO(content)) as packed:
            packed.extractall(folder)
        if not files.is_kept_model(folder):
            raise Conflict(
                f"the model of trial {trial.number} is in its trainer's own form, and cannot be "
                "converted; ask for it without a format"
            )
        try:
            with _EXPORTING:
                export_apart(folder, path)
        except DataError as error:
            raise Conflict(f"cannot export the model of trial {trial.number}: {error}") from error
        return path.read_bytes()


def _why_none(sweep: Sweep, trial: Trial) -> str:
    keep = sweep.spec["keep_models"]
    if trial.state is not TrialState.COMPLETE:
        return f"it ended as {trial.state} ({trial.reason})"
    if not keep:
        return "the spec has keep_models: 0"
    if "model_replicate" not in trial.details:
        return "its trainer exports none"
    return f"only the best {keep} are kept, as the spec's keep_models says"


def _is_whole(content: bytes) -> bool:
    try:
        with zipfile.ZipFile(BytesIO(content)) as packed:
            return packed.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return False
