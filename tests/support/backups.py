"""Backups of a home whose sweeps go on while its files are copied."""

from contextlib import closing
from unittest.mock import patch

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.hold import Hold
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.home.file_tree import FileTree
from depthsweep.sweeps.storage.files import Storage
from tests.support.rig import Rig, outcome
from tests.support.stack import toy_spec

PBT = toy_spec(
    x={"min": 0.0, "max": 1.0},
    epochs=6,
    top={"method": "pbt", "pbt": {"population": 4, "every": 2}},
)


def back_up_while(rig, file, meanwhile, before="files"):
    """`meanwhile` runs once the ledger has been copied, just before that method of the hold."""
    method, waiting = getattr(Hold, before), [meanwhile]

    def late(*arguments):
        while waiting:
            waiting.pop()()
        return method(*arguments)

    with patch.object(Hold, before, late):
        return back_up(rig.settings, file)


def restored(file):
    restore(Settings(home=file.with_suffix("")), file)
    return Rig(file.with_suffix(""))


def assert_pbt_survives_a_slow_backup(rig, file, rounds, before="files"):
    """The sweep runs to its end, and is deleted, while the backup has copied none of its files."""
    sweep_id, url = rig.submit(PBT), rig.settings.storage_url
    driver = rig.driver(sweep_id).rounds(rounds)

    def end_and_delete():
        driver.finish()
        Storage(url, sweep_id).remove()

    assert back_up_while(rig, file, end_and_delete, before).missing == []
    assert FileTree(url).files("sweeps") == set()

    copy = restored(file)
    with closing(copy.db):
        assert copy.run(sweep_id).state == "finished"
        assert outcome(copy, sweep_id) == outcome(rig, sweep_id)
        assert sum("parent" in trial.details for trial in copy.trials(sweep_id)) == 2
