"""A script's sweep that 36efc95 paused goes on from its snapshot and its checkpoints."""

import tarfile
from contextlib import chdir, closing
from pathlib import Path

from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.script.workplace import MANIFEST
from tests.support.rig import Rig
from tests.support.script_rig import log_of


def test_it_finishes_with_the_numbers_and_the_goal_that_it_had(tmp_path):
    with tarfile.open(Path(__file__).with_name("36efc95") / "paused-script.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    rig = Rig(tmp_path / "home")
    ((sweep,), _) = reading.sweeps(rig.db)
    Storage(rig.settings.storage_url, sweep.id).read_folder(
        CODE_ARCHIVE, place := tmp_path / "code"
    )
    # The script reads a hidden file, which only the project's own folder has.
    manifest = (place / MANIFEST).read_text().replace("/srv/depthsweep", str(tmp_path.resolve()))
    (place / MANIFEST).write_text(manifest)
    control.resume(rig.db, sweep.id)
    with closing(rig.db), chdir(place):
        finished = rig.run(sweep.id)
        results = [(trial.epochs_done, trial.metrics) for trial in rig.trials(sweep.id)]
        log = log_of(rig, sweep.id)
    assert results == [(4, {"val_acc": [0.5]}), (4, {"val_acc": [1.0]})]
    assert "starting after 2" in log
    assert finished.best.number == 0  # That release minimised a goal with no direction.
