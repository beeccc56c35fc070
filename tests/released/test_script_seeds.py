"""5e6727a ran a script's seeds in turn as one job. Each now goes on as a job of its own."""

import re
from contextlib import chdir, closing

from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.storage.files import Storage
from tests.released.homes import unpack
from tests.support.rig import Rig


def test_each_seed_goes_on_from_its_part_of_the_checkpoint(tmp_path):
    rig = Rig(unpack(tmp_path)[0])
    sweeps = {sweep.name: sweep for sweep in reading.sweeps(rig.db)[0]}
    paused, undisturbed = sweeps["paused script"], sweeps["script"]
    assert paused.open_jobs == 4 and [t.open_jobs for t in rig.trials(paused.id)] == [2, 2]
    storage = Storage(rig.settings.storage_url, paused.id)
    storage.read_folder(CODE_ARCHIVE, tmp_path / "code")
    control.resume(rig.db, paused.id)
    with closing(rig.db), chdir(tmp_path / "code"):
        assert (rig.run(paused.id).state, rig.sweep(paused.id).open_jobs) == ("finished", 0)
        results = [[t.metrics for t in rig.trials(sweep.id)] for sweep in (paused, undisturbed)]
        epochs = [one.epochs_done for n in (0, 1) for one in rig.replicates(paused.id, n)]
    assert results[0] == results[1] and epochs == [5, 5, 5, 5]
    # Trial 0 was paused in its first seed, and trial 1 in its second.
    logs = [storage.read(f"logs/{job}.txt").decode() for job in ("0-1", "1-1")]
    assert [re.findall(r"starting after (\d)", log) for log in logs] == [["0"], ["3"]]
