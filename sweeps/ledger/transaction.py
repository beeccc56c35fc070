"""One sweep, locked for a change. Every change of state passes through here."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Trial, rank_key
from depthsweep.sweeps.domain.states import SweepState, TrialState, check_move
from depthsweep.sweeps.ledger import rendered, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, TRIALS, S, T, as_trial
from depthsweep.trainers.interface import Params

_UNFINISHED = (TrialState.PENDING, TrialState.RUNNING)


class SweepTransaction:
    def __init__(self, connection: sa.Connection, sweep_id: str) -> None:
        query = sa.select(schema.sweeps).where(S.id == sweep_id, ~S.deleted).with_for_update()
        row = connection.execute(query).one_or_none()
        if row is None:
            raise NotFound(f"there is no sweep {sweep_id!r}")
        self.connection = connection
        self.id = sweep_id
        self.row = row
        self.state = SweepState(row.state)
        self.counts: Counter[str] = Counter(row.counts)
        self._changes: dict[str, Any] = {}
        self._rank_again = False

    def set(self, **values: Any) -> None:
        """Change the sweep, and let watchers and the mirror know."""
        self._changes |= values | {"revision": self.row.revision + 1}

    def note(self, **values: Any) -> None:
        """Change the sweep in a way that is no news to watchers or the mirror."""
        self._changes |= values

    def move(self, state: SweepState, reason: str | None = None) -> None:
        check_move(self.state, state, reason)
        self.state = state
        self.set(state=state, reason=reason, ended_at=None)
        if state not in (SweepState.RUNNING, SweepState.PAUSING):
            self.set(slots=0)
        if state.ended:
            for trial in self.trials(*_UNFINISHED):
                self.move_trial(trial, TrialState.CANCELLED, reason)
            now = time.time()
            self.set(ended_at=now, endings=self.row.endings + 1, untidy=True)
            self.set(notify_at=now if self.row.webhook else None)

    def trials(self, *states: TrialState) -> list[Trial]:
        query = TRIALS.where(T.sweep_id == self.id, T.state.in_(states)).order_by(T.number)
        return [as_trial(row) for row in self.connection.execute(query)]

    def trial(self, number: int) -> Trial:
        query = TRIALS.where(T.sweep_id == self.id, T.number == number)
        return as_trial(self.connection.execute(query).one())

    def add_trial(
        self, params: Params, draw: dict[str, Any], seeds: list[int], confirms: int | None = None
    ) -> Trial:
        values: dict[str, Any] = {
            "number": self.counts.total(),
            "state": TrialState.PENDING,
            "params": params,
            "draw": draw,
            "seeds": seeds,
            "confirms": confirms,
            "metrics": {},
            "details": {},
            "revision": self.row.revision + 1,
        }
        trial = Trial(**values)
        values |= rendered.trial_columns(trial) | {"sweep_id": self.id}
        self.connection.execute(schema.trials.insert(), values)
        self.counts[TrialState.PENDING] += 1
        self.set(searched=self._changes.get("searched", self.row.searched) + (confirms is None))
        return trial

    def change_trial(self, trial: Trial, **values: Any) -> Trial:
        self.set()
        values["revision"] = self.row.revision + 1
        changed = replace(trial, **values)
        metric = self.row.spec["metric"]
        key = rank_key(changed, metric["name"], metric["goal"]) or (None, None)
        update = schema.trials.update().where(T.sweep_id == self.id, T.number == trial.number)
        values |= rendered.trial_columns(changed) | {"score": key[0], "tiebreak": key[1]}
        self.connection.execute(update, values)
        return changed

    def move_trial(
        self, trial: Trial, state: TrialState, reason: str | None = None, **values: Any
    ) -> Trial:
        check_move(trial.state, state, reason)
        if trial.seeds_done and state in (TrialState.FAILED, TrialState.CANCELLED):
            return self._drop_added_seeds(trial, reason)
        self.counts[trial.state] -= 1
        self.counts[state] += 1
        self._rank_again |= state.ended or trial.state.ended
        ended_at = time.time() if state.ended else None
        return self.change_trial(trial, state=state, reason=reason, ended_at=ended_at, **values)

    def release_trials(self) -> None:
        """No driver is training this sweep, so no trial of it is running."""
        for trial in self.trials(TrialState.RUNNING):
            self.move_trial(trial, TrialState.PENDING)

    def _drop_added_seeds(self, trial: Trial, reason: str | None) -> Trial:
        """The trial was only being given more seeds, so what it had stands."""
        E = schema.epochs.c
        added = (E.trial == trial.number) & (E.first_replicate >= trial.seeds_done)
        self.connection.execute(schema.epochs.delete().where(E.sweep_id == self.id, added))
        reason = f"its added seeds were not trained: {reason}"
        seeds = trial.seeds[: trial.seeds_done]
        return self.move_trial(trial, TrialState.COMPLETE, reason, seeds=seeds, crashes=0)

    def try_added_seeds_again(self) -> bool:
        """A complete trial's reason says why it lacks seeds, and keeps it from getting them."""
        lacking = [trial for trial in self.trials(TrialState.COMPLETE) if trial.reason]
        for trial in lacking:
            self.change_trial(trial, reason=None)
        return bool(lacking)

    def _best(self) -> int | None:
        mine = sa.select(T.number).where(T.sweep_id == self.id).limit(1)
        ranked = mine.where(T.score.is_not(None)).order_by(*BEST_FIRST)
        best: int | None = None
        if self.row.spec.get("confirm"):
            waiting = mine.where(T.confirms.is_not(None), T.state.in_(_UNFINISHED))
            if self.connection.scalar(waiting) is None:
                best = self.connection.scalar(ranked.where(T.confirms.is_not(None)))
        if best is None:
            best = self.connection.scalar(ranked.where(T.confirms.is_(None)))
        if best is None and self.row.planned == self.counts[TrialState.COMPLETE] == 1:
            return 0  # With no validation data, a lone trial needs no ranking.
        return best

    def flush(self) -> None:
        if not self._changes:
            return
        if self._rank_again:
            self._changes["best_number"] = self._best()
        self._changes["counts"] = {str(state): self.counts[state] for state in TrialState}
        self._changes |= rendered.sweep_columns(self.row._asdict() | self._changes)
        self.connection.execute(schema.sweeps.update().where(S.id == self.id), self._changes)


@contextmanager
def editing(db: Database, sweep_id: str) -> Iterator[SweepTransaction]:
    """Everything done to the entry is stored together, or not at all."""
    with db.writing() as connection:
        entry = SweepTransaction(connection, sweep_id)
        yield entry
        entry.flush()
