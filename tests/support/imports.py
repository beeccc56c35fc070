"""Imports runs into a rig's ledger, and reads what the sweep concludes."""

import csv
import io
from pathlib import Path

from depthsweep.service.submission.importing import import_runs
from depthsweep.service.submission.runs.preparing import prepare
from depthsweep.sweeps.studies.kinds import study_of


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


class Concluded:
    def __init__(self, sweep, trials):
        self.sweep, self.trials, self._study = sweep, trials, study_of(sweep)

    @property
    def finding(self):
        return str(self._study.conclude(self.sweep, self.trials))

    def effects(self, metric=None):
        return self._study.effects(self.sweep, self.trials, metric)

    def real_effects(self):
        return {one.parameter for one in self.effects().effects if "better" in one.verdict}


class Importer:
    def __init__(self, rig, folder):
        self._rig, self._file = rig, folder / "runs.csv"

    def __call__(self, source, metric="loss", **options):
        """`source` is a path, the text of a CSV file, or its rows."""
        if not isinstance(source, Path):
            self._file.write_text(source if isinstance(source, str) else as_csv(source))
            source = self._file
        runs = prepare(str(source), metric, **options).runs
        return self.of(import_runs(self._rig.db, runs, "admin"))

    def of(self, sweep_id):
        return Concluded(self._rig.sweep(sweep_id), self._rig.trials(sweep_id))
