"""Takes a script's sweep through submission, the stored code and the runner, with no cluster."""

import json
import os
from contextlib import chdir, contextmanager

from depthsweep.service.submission import submission
from depthsweep.sweeps.driver.job_log import read_logs
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.storage.files import Storage


def plan(rig, spec, *folders, overrides=()):
    """With no folders, as if the spec came over HTTP."""
    raw = spec if isinstance(spec, bytes) else json.dumps(spec).encode()
    return submission.plan(rig.settings, raw, overrides, own_folders=folders)


@contextmanager
def submitted(rig, planned):
    """Gives the sweep's id, in the folder where Ray would start its workers."""
    sweep_id = submission.submit(rig.db, planned).id
    place = rig.settings.home / "unpacked" / sweep_id
    assert Storage(rig.settings.storage_url, sweep_id).read_folder(CODE_ARCHIVE, place)
    with chdir(place):
        yield sweep_id


def run(rig, planned):
    """The sweep's trials, and the first one's log."""
    with submitted(rig, planned) as sweep_id:
        rig.run(sweep_id)
    return rig.trials(sweep_id), log_of(rig, sweep_id)


def log_of(rig, sweep_id, number=0):
    storage = Storage(rig.settings.storage_url, sweep_id)
    return os.fsdecode(read_logs(storage, rig.replicates(sweep_id, number)))
