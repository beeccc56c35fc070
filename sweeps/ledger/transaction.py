"""One sweep, locked for a change. Every change of state passes through here."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import LOST_RUNS, Replicate, Role, SearchId, Trial
from depthsweep.sweeps.domain.replicates import count_runs, derive
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState, check_move
from depthsweep.sweeps.ledger import reading, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, IS_RERUN, TRIALS, E, R, S, T, as_trial
from depthsweep.sweeps.spec.model import Spec, read_stored
from depthsweep.trainers.interface import Params
from depthsweep.trainers.script.details import PINNED_SEED

# These run at every epoch, and building a statement takes longer than running it.
_ID, _NUMBER = (
    sa.bindparam("of_sweep", type_=schema.Text),
    sa.bindparam("of_trial", type_=sa.Integer),
)
_LOCK = sa.select(schema.sweeps, sa.cast(S.spec, sa.Text).label("spec_text"))
_LOCK = _LOCK.where(S.id == _ID, ~S.deleted).with_for_update()
_TRIAL = TRIALS.where(T.sweep_id == _ID, T.number == _NUMBER)
_EPOCH = sa.select(E.metrics).where(E.sweep_id == _ID, E.trial == _NUMBER)
_EPOCH = _EPOCH.where(E.replicate == sa.bindparam("index"), E.epoch == sa.bindparam("epoch"))
_RANKED = sa.select(T.number).where(T.sweep_id == _ID, T.score.is_not(None)).limit(1)
_IS_RANKED = _RANKED.where(T.number == _NUMBER)
_LEADER = _RANKED.where(~IS_RERUN).order_by(*BEST_FIRST)
_SET_SWEEP = schema.sweeps.update().where(S.id == _ID)
_SET_TRIAL = schema.trials.update().where(T.sweep_id == _ID, T.number == _NUMBER)
_SET_REPLICATE = schema.replicates.update().where(
    R.sweep_id == _ID,
    R.trial == _NUMBER,
    R["index"] == sa.bindparam("of_index"),
    R.attempt == sa.bindparam("of_attempt"),
)


def stored_results(objective: Objective, trial: Trial) -> dict[str, Any]:
    """The columns that spare a reader from working out a trial's rank and its means."""
    score, tiebreak = objective.rank_key(trial) or (None, None)
    summaries = {name: vars(summary) for name, summary in trial.summaries().items()}
    return {"score": score, "tiebreak": tiebreak, "summaries": summaries}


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
        self.counts: Counter[str] = Counter(row.counts)
        self.open_jobs: int = row.open_jobs
        self._changes: dict[str, Any] = {}
        self._replicates: dict[int, list[Replicate]] = {}
        self._rank_again = False

    @property
    def spec(self) -> Spec:
        """The spec as it was when this transaction began."""
        return read_stored(self.row.spec_text)

    @cached_property
    def objective(self) -> Objective:
        return self.spec.objective

    def set(self, **values: Any) -> None:
        """Change the sweep, and let watchers and the mirror know."""
        self._changes |= values | {"revision": self.row.revision + 1}
        if self.row.unmirrored_since is None:
            self._changes.setdefault("unmirrored_since", time.time())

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

    def trials_with(self, *states: TrialState) -> list[Trial]:
        """Those that have, or had before a retry, a replicate in one of these states."""
        having = sa.select(R.trial).where(R.sweep_id == self.id, R.state.in_(states))
        query = TRIALS.where(T.sweep_id == self.id, T.number.in_(having)).order_by(T.number)
        return [as_trial(row) for row in self.connection.execute(query)]

    def replicates(self, number: int, *states: TrialState) -> list[Replicate]:
        if number not in self._replicates:
            self._replicates[number] = reading.replicates_of(self.connection, self.id, number)
        return [
            replicate
            for replicate in self._replicates[number]
            if replicate.state in (states or TrialState)
        ]

    def recorded(self, replicate: Replicate, epoch: int) -> dict[str, float]:
        key = {"of_sweep": self.id, "of_trial": replicate.trial, "index": replicate.index}
        return self.connection.scalar(_EPOCH, key | {"epoch": epoch}) or {}

    def add_trial(
        self,
        params: Params,
        draw: dict[str, Any],
        seeds: Sequence[int],
        one_job: bool,
        role: Role = Role.SEARCH,
        parent: int | None = None,
        group: SearchId | None = None,
    ) -> Trial:
        """A trial with a pinned seed stands for its own rerun, which would only be a copy."""
        like = self.row.best_number if parent is None else parent
        if len(seeds) > 1 and like is not None and self.spec.is_script:
            earlier = self.trial(like)
            if PINNED_SEED in earlier.details:
                if role is Role.RERUN and params == earlier.params:
                    return earlier
                seeds = seeds[:1]  # It is given the rest later, if it turns out to use its seed.
        number = self.counts.total()
        self._replicates[number] = []
        self.add_replicates(number, seeds, one_job)
        if folds := self.spec.folds:
            draw = draw | {"folds": folds}
        given = {
            "params": params,
            "draw": draw,
            "role": role,
            "parent": parent,
            "group": group,
            "details": {},
        }
        values: dict[str, Any] = self._derived(number, len(seeds)) | given
        values |= {"number": number, "first_seeds": len(seeds)}
        row = values | {"sweep_id": self.id, "summaries": {}}
        self.connection.execute(schema.trials.insert(), row)
        self.counts[TrialState.PENDING] += 1
        self.open_jobs += values["open_jobs"]
        searched = self._changes.get("searched", self.row.searched)
        self.set(searched=searched if role is Role.RERUN else searched + 1)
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
        attempts = [
            replace(replicate, attempt=replicate.attempt + 1, crashes=0, **anew)
            for replicate in ended
        ]
        for replicate in attempts:
            self._replicates[replicate.trial][replicate.index] = replicate
        self._insert(attempts)

    def _insert(self, replicates: list[Replicate]) -> None:
        if rows := [vars(replicate) | {"sweep_id": self.id} for replicate in replicates]:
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
        self._store_replicate(current, values)

    def set_unstored(self, number: int, index: int, unstored: dict[str, Any] | None) -> None:
        """This is no part of a replicate's result, so it may change even after that has ended."""
        self._store_replicate(self.replicates(number)[index], {"unstored": unstored})

    def _store_replicate(self, current: Replicate, values: dict[str, Any]) -> None:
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
        is_lost = changed.state in (TrialState.DIVERGED, TrialState.FAILED)
        if is_lost or LOST_RUNS in changed.details:
            details = {key: value for key, value in changed.details.items() if key != LOST_RUNS}
            runs = count_runs(self.replicates(trial.number), changed.state)
            values["details"] = details | ({LOST_RUNS: runs} if runs else {})
            changed = replace(changed, details=values["details"])
        self.counts[trial.state] -= 1
        self.counts[changed.state] += 1
        self.open_jobs += changed.open_jobs - trial.open_jobs
        self._rank_again |= changed.state.ended or trial.state.ended
        values |= stored_results(self.objective, changed)
        key = {"of_sweep": self.id, "of_trial": trial.number}
        self.connection.execute(_SET_TRIAL, values | key)
        return changed

    def forget_model(self, number: int) -> None:
        """This changes no result, so nothing is derived or ranked again."""
        self.set()
        key = {"of_sweep": self.id, "of_trial": number}
        self.connection.execute(
            _SET_TRIAL, key | {"model": None, "revision": self.row.revision + 1}
        )

    def _derived(self, number: int, first_seeds: int, are_copies: bool = False) -> dict[str, Any]:
        by_first = self.spec.trains_replicates_apart
        values = derive(self.replicates(number), first_seeds, by_first, self.recorded, are_copies)
        return values | {"revision": self.row.revision + 1}

    def name_winner(self, number: int | None) -> None:
        self.set(winner=number)
        self._rank_again = True

    def _best(self) -> int | None:
        """The winner, as long as it can be ranked, or else the search's leader."""
        key = {"of_sweep": self.id}
        winner: int | None = self._changes.get("winner", self.row.winner)
        if (
            winner is not None
            and self.connection.execute(_IS_RANKED, key | {"of_trial": winner}).first()
        ):
            return winner
        best: int | None = self.connection.scalar(_LEADER, key)
        is_lone = self.row.planned == self.counts[TrialState.COMPLETE] == 1
        if best is None and is_lone and not self.objective.constraints:
            return 0  # With no validation data, a lone trial needs no ranking.
        return best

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
