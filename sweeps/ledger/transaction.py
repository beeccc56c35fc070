"""One sweep, locked for a change. Every change of state passes through here."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain import race
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import (
    Replicate,
    Trial,
    first_stands_for_all,
    has_auto_seeds,
    is_script,
)
from depthsweep.sweeps.domain.replicates import derive
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState, check_move
from depthsweep.sweeps.ledger import reading, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, TRIALS, E, R, S, T, as_trial
from depthsweep.trainers.interface import Params
from depthsweep.trainers.script.details import PINNED_SEED

# These run at every epoch, and building a statement takes longer than running it.
_ID, _NUMBER = (
    sa.bindparam("of_sweep", type_=schema.Text),
    sa.bindparam("of_trial", type_=sa.Integer),
)
_LOCK = sa.select(schema.sweeps).where(S.id == _ID, ~S.deleted).with_for_update()
_TRIAL = TRIALS.where(T.sweep_id == _ID, T.number == _NUMBER)
_EPOCH = sa.select(E.metrics).where(E.sweep_id == _ID, E.trial == _NUMBER)
_EPOCH = _EPOCH.where(E.replicate == sa.bindparam("index"), E.epoch == sa.bindparam("epoch"))
_SET_SWEEP = schema.sweeps.update().where(S.id == _ID)
_SET_TRIAL = schema.trials.update().where(T.sweep_id == _ID, T.number == _NUMBER)
_SET_REPLICATE = schema.replicates.update().where(
    R.sweep_id == _ID,
    R.trial == _NUMBER,
    R["index"] == sa.bindparam("of_index"),
    R.attempt == sa.bindparam("of_attempt"),
)


class SweepTransaction:
    """After changing replicates, `update_trial` derives their trial again."""

    def __init__(self, connection: sa.Connection, sweep_id: str) -> None:
        row = connection.execute(_LOCK, {"of_sweep": sweep_id}).one_or_none()
        if row is None:
            raise NotFound(f"there is no sweep {sweep_id!r}")
        self.connection = connection
        self.id = sweep_id
        self.row = row
        self.state = SweepState(row.state)
        self.objective = Objective.of(row.spec)
        self.counts: Counter[str] = Counter(row.counts)
        self.open_jobs: int = row.open_jobs
        self._changes: dict[str, Any] = {}
        self._replicates: dict[int, list[Replicate]] = {}
        self._rank_again = False

    def set(self, **values: Any) -> None:
        """Change the sweep, and let watchers and the mirror know."""
        self._changes |= values | {"revision": self.row.revision + 1}

    def note(self, **values: Any) -> None:
        """Change the sweep in a way that is no news to watchers or the mirror."""
        self._changes |= values

    @property
    def amendments(self) -> list[dict[str, Any]]:
        return self._changes.get("amendments") or self.row.amendments or []

    def log(self, key: str, old: Any, new: Any) -> None:
        """A driver that sees a further amendment rebuilds its search from the ledger."""
        made = Amendment(key=key, old=old, new=new, at=time.time(), next_trial=self.counts.total())
        self.set(amendments=[*self.amendments, vars(made)])

    def move(self, state: SweepState, reason: str | None = None) -> None:
        check_move(self.state, state, reason)
        self.state = state
        self.set(state=state, reason=reason, ended_at=None)
        if state not in (SweepState.RUNNING, SweepState.PAUSING):
            self.set(slots=0, workers=0)
        if state.ended:
            self._move_all(UNFINISHED, TrialState.CANCELLED, reason)
            now = time.time()
            self.set(ended_at=now, endings=self.row.endings + 1, needs_cleanup=True)
            self.set(notify_at=now if self.row.webhook else None)

    def release_replicates(self) -> None:
        """No driver is training this sweep, so no replicate of it is running."""
        self._move_all([TrialState.RUNNING], TrialState.PENDING, None)

    def _move_all(self, old: Sequence[TrialState], new: TrialState, reason: str | None) -> None:
        for trial in self.trials_with(*old):
            self.move_replicates(self.replicates(trial.number, *old), new, reason)
            self.update_trial(trial)

    def trial(self, number: int) -> Trial:
        key = {"of_sweep": self.id, "of_trial": number}
        return as_trial(self.connection.execute(_TRIAL, key).one())

    def searched(self) -> list[Trial]:
        query = TRIALS.where(T.sweep_id == self.id, T.confirms.is_(None)).order_by(T.number)
        return [as_trial(row) for row in self.connection.execute(query)]

    def trials_with(self, *states: TrialState) -> list[Trial]:
        """Those that have, or had before a retry, a replicate in one of these states."""
        having = sa.select(R.trial).where(R.sweep_id == self.id, R.state.in_(states))
        query = TRIALS.where(T.sweep_id == self.id, T.number.in_(having)).order_by(T.number)
        return [as_trial(row) for row in self.connection.execute(query)]

    def replicates(self, number: int, *states: TrialState) -> list[Replicate]:
        if number not in self._replicates:
            self._replicates[number] = reading.replicates_of(self.connection, self.id, number)
        return [one for one in self._replicates[number] if one.state in (states or TrialState)]

    def recorded(self, replicate: Replicate, epoch: int) -> dict[str, float]:
        key = {"of_sweep": self.id, "of_trial": replicate.trial, "index": replicate.index}
        return self.connection.scalar(_EPOCH, key | {"epoch": epoch}) or {}

    def add_trial(
        self,
        params: Params,
        draw: dict[str, Any],
        seeds: Sequence[int],
        one_job: bool,
        confirms: int | None = None,
    ) -> Trial:
        """A trial with a pinned seed stands for its own rerun, which would only be a copy."""
        like = self.row.best_number if confirms is None else confirms
        if len(seeds) > 1 and like is not None and is_script(self.row.spec):
            earlier = self.trial(like)
            if PINNED_SEED in earlier.details:
                if confirms is not None and params == earlier.params:
                    return earlier
                seeds = seeds[:1]  # It is given the rest later, if it turns out to use its seed.
        number = self.counts.total()
        self._replicates[number] = []
        self.add_replicates(number, seeds, one_job)
        if folds := self.row.spec.get("folds"):
            draw = draw | {"folds": folds}
        given = {"params": params, "draw": draw, "confirms": confirms, "details": {}}
        values: dict[str, Any] = self._derived(number, len(seeds)) | given
        values |= {"number": number, "first_seeds": len(seeds)}
        row = values | {"sweep_id": self.id, "summaries": {}}
        self.connection.execute(schema.trials.insert(), row)
        self.counts[TrialState.PENDING] += 1
        self.open_jobs += values["open_jobs"]
        self.set(searched=self._changes.get("searched", self.row.searched) + (confirms is None))
        return Trial(**values)

    def add_replicates(self, number: int, seeds: Sequence[int], one_job: bool) -> None:
        """Give the trial those of these seeds that it has no replicate for."""
        first = len(self.replicates(number))
        added = [
            Replicate(trial=number, index=index, seed=seed, job=first if one_job else index)
            for index, seed in enumerate(seeds[first:], first)
        ]
        self._replicates[number] += added
        self._insert(added)

    def retry_replicates(self, ended: Iterable[Replicate]) -> None:
        """An ended row never changes, so each gets a new one that goes on from where it stopped."""
        anew: dict[str, Any] = {"state": TrialState.PENDING, "reason": None, "ended_at": None}
        attempts = [replace(one, attempt=one.attempt + 1, crashes=0, **anew) for one in ended]
        for one in attempts:
            self._replicates[one.trial][one.index] = one
        self._insert(attempts)

    def _insert(self, replicates: list[Replicate]) -> None:
        if rows := [vars(one) | {"sweep_id": self.id} for one in replicates]:
            self.connection.execute(schema.replicates.insert(), rows)

    def change_replicate(self, replicate: Replicate, **values: Any) -> None:
        current = self._replicates[replicate.trial][replicate.index]
        if current.state.ended:
            raise Conflict(f"the replicate is {current.state}, so it cannot be changed")
        if (state := values.get("state", current.state)) is not current.state:
            check_move(current.state, state, values.get("reason"))
            values["ended_at"] = time.time() if state.ended else None
            if state is TrialState.RUNNING:
                values["started_at"] = current.started_at or time.time()
            if state.ended and state is not TrialState.FAILED:  # Only a retry would use it.
                values["checkpoint"] = None
        key = {"of_trial": current.trial, "of_index": current.index, "of_attempt": current.attempt}
        self.connection.execute(_SET_REPLICATE, values | key | {"of_sweep": self.id})
        self._replicates[current.trial][current.index] = replace(current, **values)

    def move_replicates(
        self, replicates: Iterable[Replicate], state: TrialState, reason: str | None = None
    ) -> None:
        for replicate in replicates:
            self.change_replicate(replicate, state=state, reason=reason)

    def update_trial(self, trial: Trial, **values: Any) -> Trial:
        """Store what follows from the trial's replicates now, with any `values` of its own."""
        self.set()
        are_copies = PINNED_SEED in values.get("details", trial.details)
        if are_copies and self.replicates(trial.number, TrialState.COMPLETE):
            copies = self.replicates(trial.number, *UNFINISHED)
            self.move_replicates(copies, TrialState.CANCELLED, "the script pins its seed")
        values |= self._derived(trial.number, trial.first_seeds, are_copies)
        changed = replace(trial, **values)
        self.counts[trial.state] -= 1
        self.counts[changed.state] += 1
        self.open_jobs += changed.open_jobs - trial.open_jobs
        self._rank_again |= changed.state.ended or trial.state.ended
        values["score"], values["tiebreak"] = self.objective.rank_key(changed) or (None, None)
        values["summaries"] = {name: vars(one) for name, one in changed.summaries().items()}
        key = {"of_sweep": self.id, "of_trial": trial.number}
        self.connection.execute(_SET_TRIAL, values | key)
        return changed

    def _derived(self, number: int, first_seeds: int, are_copies: bool = False) -> dict[str, Any]:
        by_first = first_stands_for_all(self.row.spec)
        values = derive(self.replicates(number), first_seeds, by_first, self.recorded, are_copies)
        return values | {"revision": self.row.revision + 1}

    def _best(self) -> int | None:
        mine = sa.select(T.number).where(T.sweep_id == self.id).limit(1)
        ranked = mine.where(T.score.is_not(None)).order_by(*BEST_FIRST)
        best: int | None = None
        if has_auto_seeds(self.row.spec):
            best = self._race_winner()
        elif self.row.spec.get("confirm") or self.row.spec.get("versus"):
            waiting = mine.where(T.confirms.is_not(None), T.state.in_(UNFINISHED))
            if self.connection.scalar(waiting) is None:
                # An added seed may have made the original diverge, or break a constraint.
                sound = mine.where(T.score.is_not(None)).limit(None).correlate(None)
                best = self.connection.scalar(ranked.where(T.confirms.in_(sound)))
        if best is None:
            best = self.connection.scalar(ranked.where(T.confirms.is_(None)))
        is_lone = self.row.planned == self.counts[TrialState.COMPLETE] == 1
        if best is None and is_lone and not self.objective.constraints:
            return 0  # With no validation data, a lone trial needs no ranking.
        return best

    def _race_winner(self) -> int | None:
        """Its rerun, once that is complete. None until a race has been run to its end."""
        mine = TRIALS.where(T.sweep_id == self.id)
        if not self.connection.execute(mine.where(T.confirms.is_not(None)).limit(1)).first():
            return None
        trials = [as_trial(row) for row in self.connection.execute(mine)]
        winner = next(iter(race.of_sweep(self.row.spec, trials).live), None)
        reruns = (t for t in trials if t.confirms == winner and self.objective.rank_key(t))
        return None if winner is None else next((rerun.number for rerun in reruns), winner)

    def flush(self) -> None:
        if not self._changes:
            return
        if self._rank_again:
            self._changes["best_number"] = self._best()
        counts = {str(state): self.counts[state] for state in TrialState}
        totals = {"counts": counts, "open_jobs": self.open_jobs, "of_sweep": self.id}
        self.connection.execute(_SET_SWEEP, self._changes | totals)


@contextmanager
def editing(db: Database, sweep_id: str) -> Iterator[SweepTransaction]:
    """Everything done to the sweep is stored together, or not at all."""
    with db.writing() as connection:
        sweep = SweepTransaction(connection, sweep_id)
        yield sweep
        sweep.flush()
