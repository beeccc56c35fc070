"""What a sweep's driver writes. Each write holds only while the driver has its lease."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import leases, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, TRIALS, E, T, as_trial
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing
from depthsweep.trainers.interface import Metrics, Params


class Dismissed(Exception):
    """The sweep no longer wants this driver: it was cancelled, or another driver has it."""


class DriverWriter:
    def __init__(self, db: Database, sweep_id: str, lease: leases.Lease) -> None:
        self.db = db
        self.sweep_id = sweep_id
        self._lease = lease

    @contextmanager
    def _editing(self) -> Iterator[SweepTransaction]:
        try:
            with editing(self.db, self.sweep_id) as entry:
                if not entry.state.active:
                    raise Dismissed(f"the sweep is {entry.state}")
                if not leases.is_mine(entry.connection, self._lease):
                    raise Dismissed("another driver has taken the sweep")
                yield entry
        except NotFound as error:
            raise Dismissed("the sweep was deleted") from error

    def begin(self) -> None:
        with self._editing() as entry:
            entry.release_trials()
            if entry.state is SweepState.QUEUED:
                entry.move(SweepState.RUNNING)

    def note(self, *, seconds: float, closed: bool, waiting_for: str | None) -> None:
        with self._editing() as entry:
            entry.note(seconds=seconds, closed=closed)
            if entry.state is SweepState.RUNNING and entry.row.reason != waiting_for:
                entry.set(reason=waiting_for)

    def add_trial(self, params: Params, draw: dict[str, Any], seeds: list[int]) -> Trial:
        with self._editing() as entry:
            return entry.add_trial(params, draw, seeds)

    def add_seeds(self, seeds: list[int]) -> None:
        """Send the search's complete trials that lack some of these seeds back for them."""
        with self._editing() as entry:
            for trial in entry.trials(TrialState.COMPLETE):
                if trial.confirms is None and len(trial.seeds) < len(seeds) and not trial.reason:
                    entry.move_trial(trial, TrialState.PENDING, seeds=seeds)

    def add_confirmations(self, leaders: Sequence[Trial], seeds: list[int]) -> None:
        """Add a rerun of each leader that has none."""
        with self._editing() as entry:
            query = sa.select(T.confirms).where(T.sweep_id == self.sweep_id).distinct()
            confirmed = set(entry.connection.scalars(query))
            for leader in leaders:
                if leader.number not in confirmed:
                    entry.add_trial(leader.params, {}, seeds, confirms=leader.number)

    def start(self, number: int) -> None:
        with self._editing() as entry:
            trial = entry.trial(number)
            entry.move_trial(trial, TrialState.RUNNING, started_at=trial.started_at or time.time())

    def record(
        self,
        number: int,
        *,
        epoch: int | None = None,
        metrics: Metrics | None = None,
        seconds: float = 0.0,
        details: dict[str, Any] | None = None,
        state: TrialState | None = None,
        reason: str | None = None,
        final: Metrics | None = None,
        model: str | None = None,
    ) -> Trial:
        """Store an epoch, a new state, or both at once. An epoch that is known is left as it is."""
        with self._editing() as entry:
            trial = entry.trial(number)
            values: dict[str, Any] = {"details": trial.details | (details or {})}
            if epoch is None or self._add_epoch(entry, trial, epoch, metrics or {}, seconds):
                values["seconds"] = trial.seconds + seconds
                if epoch is not None:
                    values["crashes"] = 0
                if epoch is not None and not trial.seeds_done:
                    values |= {"epochs_done": epoch, "metrics": trial.metrics | (metrics or {})}
            if state is TrialState.COMPLETE:
                final = final or {}
                if trial.seeds_done:
                    final = {k: v + final.get(k, []) for k, v in trial.metrics.items()}
                values |= {"metrics": final, "seeds_done": len(trial.seeds)}
                values["model"] = model or trial.model
            if state is None or state is trial.state:
                return entry.change_trial(trial, **values)
            return entry.move_trial(trial, state, reason, **values)

    def _add_epoch(
        self, entry: SweepTransaction, trial: Trial, epoch: int, metrics: Metrics, seconds: float
    ) -> bool:
        key = {
            "sweep_id": self.sweep_id,
            "trial": trial.number,
            "first_replicate": trial.seeds_done,
            "epoch": epoch,
        }
        if entry.connection.scalar(sa.select(E.epoch).filter_by(**key)) is not None:
            return False
        values = {"metrics": metrics, "seconds": seconds, "recorded_at": time.time()}
        entry.connection.execute(schema.epochs.insert(), key | values)
        return True

    def crashed(self, number: int, limit: int, reason: str) -> Trial:
        """The trial's worker died. It waits for another, or fails once `limit` have died."""
        with self._editing() as entry:
            trial = entry.trial(number)
            crashes = trial.crashes + 1
            if crashes >= limit:
                return entry.move_trial(trial, TrialState.FAILED, reason, crashes=crashes)
            if trial.state is TrialState.PENDING:
                return entry.change_trial(trial, crashes=crashes)
            return entry.move_trial(trial, TrialState.PENDING, crashes=crashes)

    def drop_models(self, keep: int, *, confirmations: bool) -> list[str]:
        """Forget all but the best models of one group. Returns the files to remove."""
        query = TRIALS.where(
            T.sweep_id == self.sweep_id,
            T.model.is_not(None),
            T.state == TrialState.COMPLETE,
            T.confirms.is_not(None) if confirmations else T.confirms.is_(None),
        )
        with self._editing() as entry:
            rows = entry.connection.execute(query.order_by(*BEST_FIRST).offset(keep)).all()
            for row in rows:
                entry.change_trial(as_trial(row), model=None)
        return [row.model for row in rows]

    def halt(self, reason: str) -> None:
        """Pause the sweep for a fault that is no trial's own, such as a full disk."""
        with self._editing() as entry:
            if entry.state is SweepState.RUNNING:
                entry.move(SweepState.PAUSING, reason)

    def end(self, state: SweepState, reason: str | None, seen: dict[str, Any]) -> None:
        """End the sweep, unless it was paused, retried or changed since its spec was `seen`."""
        with self._editing() as entry:
            unfinished = state is SweepState.FINISHED and entry.counts[TrialState.PENDING]
            if entry.state is SweepState.RUNNING and entry.row.spec == seen and not unfinished:
                entry.move(state, reason)
