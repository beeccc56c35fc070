"""A sweep's ranking and figures, worked out once for each state of its results."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property

from depthsweep.service.dashboard.tabs import tabs
from depthsweep.service.presentation.schemas import Standings
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.feasibility import breach, infeasible
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.exports import Results, View, telling_curves
from depthsweep.sweeps.report.results import finding_of, histories, preferred_axes

_MOST_SWEEPS = 8
_REST_SECONDS = 5.0
"""Trials may end many times a second, and drawing must not take the time that they need."""


def stamp_of(sweep: Sweep, trials: Sequence[Trial]) -> str:
    """Changes when a trial or the sweep ends or is taken up again, and not with each epoch."""
    ended = [trial.revision for trial in trials if trial.state.ended]
    return f"{len(ended)}-{max(ended, default=0)}-{sweep.endings}{sweep.state.ended:d}"


class Snapshot:
    def __init__(self, db: Database, sweep: Sweep, trials: list[Trial]) -> None:
        self.stamp = stamp_of(sweep, trials)
        self.taken_at, self.revision = time.monotonic(), sweep.revision
        self._db, self._sweep, self._trials = db, sweep, trials
        self._drawn: dict[tuple[int, bool], bytes] = {}
        self._drawing = threading.Lock()

    @cached_property
    def finding(self) -> Finding:
        return finding_of(self._db, self._sweep, self._trials)

    @cached_property
    def standings(self) -> Standings:
        return Standings.of(self._sweep, self._trials, self.finding)

    @cached_property
    def places(self) -> dict[int, Ranked]:
        """By trial number, best first. Reruns lead once they have picked the winner."""
        standings, best = self.standings, self._sweep.best
        picked = best is not None and best.is_rerun
        ranked = standings.confirmation + standings.unconfirmed if picked else standings.ranking
        return {row.trial: row for row in ranked}

    @cached_property
    def reruns(self) -> dict[int, Trial]:
        return scope.reruns(self._trials)

    @cached_property
    def breaches(self) -> dict[int, str]:
        objective, broken = scope.objective(self._sweep), infeasible(self._sweep, self._trials)
        return {trial.number: breach(objective, trial) for trial in broken}

    @cached_property
    def curves(self) -> list[View]:
        if not any(trial.state is TrialState.COMPLETE for trial in self._trials):
            return []
        epochs = histories(self._db, self._sweep, self._trials)
        return telling_curves(
            Results(self._sweep, self._trials, epochs, preferred_axes(self._sweep))
        )

    @cached_property
    def tabs(self) -> dict[str, str]:
        return tabs(self._sweep, self._trials)

    def svg(self, index: int, *, narrow: bool = False) -> bytes:
        if not 0 <= index < len(self.curves):
            raise NotFound(f"sweep {self._sweep.id} has no curve {index}")
        with self._drawing:
            if (key := (index, narrow)) not in self._drawn:
                self._drawn[key] = self.curves[index].figures(["svg"], narrow=narrow)["svg"]
            return self._drawn[key]


_latest: OrderedDict[str, Snapshot] = OrderedDict()
_lock = threading.Lock()


def snapshot(db: Database, sweep: Sweep) -> Snapshot:
    with _lock:
        known = _latest.pop(sweep.id, None)
        resting = known and sweep.state.active and time.monotonic() - known.taken_at < _REST_SECONDS
        if known is None or not (resting or known.revision == sweep.revision):
            trials = reading.trials(db, sweep.id)
            # A change to an ended sweep's spec can change its next step.
            if known is None or sweep.state.ended or known.stamp != stamp_of(sweep, trials):
                known = Snapshot(db, sweep, trials)
            known.revision = sweep.revision
        _latest[sweep.id] = known
        if len(_latest) > _MOST_SWEEPS:
            _latest.popitem(last=False)
        return known
