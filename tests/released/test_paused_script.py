"""Sweeps that 36efc95 left unfinished go on from their snapshots, checkpoints and pickles."""

import sys
import tarfile
from contextlib import chdir, closing
from pathlib import Path

import pytest

from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.script.workplace import MANIFEST
from tests.support.rig import Rig
from tests.support.script_rig import log_of


def finish(folder, name):
    """Returns the sweep, its trials and the first one's log."""
    with tarfile.open(Path(__file__).with_name("36efc95") / "paused-script.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    rig, place = Rig(folder / "home"), folder / "code"
    (sweep,) = (one for one in reading.sweeps(rig.db)[0] if one.name == name)
    Storage(rig.settings.storage_url, sweep.id).read_folder(CODE_ARCHIVE, place)
    # The script reads a hidden file, which only the project's own folder has.
    manifest = (place / MANIFEST).read_text().replace("/srv/depthsweep", str(folder.resolve()))
    (place / MANIFEST).write_text(manifest)
    if sweep.state == "paused":
        control.resume(rig.db, sweep.id)
    with closing(rig.db), chdir(place):
        return rig.run(sweep.id), rig.trials(sweep.id), log_of(rig, sweep.id)


def test_a_script_finishes_with_the_numbers_and_the_goal_that_it_had(tmp_path):
    sweep, trials, log = finish(tmp_path, "train-grid")
    results = [(trial.epochs_done, trial.metrics) for trial in trials]
    assert results == [(4, {"val_acc": [0.5]}), (4, {"val_acc": [1.0]})]
    assert "starting after 2" in log
    assert sweep.best.number == 0  # That release minimised a goal with no direction.


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the pickle is Python 3.11's bytecode")
def test_a_pickled_function_runs(tmp_path):
    _, trials, log = finish(tmp_path, "train")
    assert [trial.metrics for trial in trials] == [{"loss": [0.5]}, {"loss": [1.5]}], log
