"""Stores a change to a sweep's spec, and queues the sweep again if that gives it work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.spec_tags import spec_tag
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState
from depthsweep.sweeps.domain.workload import Workload
from depthsweep.sweeps.ledger import control, reading, receipts
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import R, S, T
from depthsweep.sweeps.ledger.transaction import SweepTransaction
from depthsweep.sweeps.spec.model import Spec


@dataclass(frozen=True, kw_only=True)
class SpecChange:
    sweep: Sweep
    """As it was when the change was checked."""
    spec: dict[str, Any]
    size: Callable[[Sequence[Trial]], int | None]
    """How many trials it plans, given those that the search has made."""
    continues_search: bool
    """Whether a cancelled search is to go on."""
    new_study: bool
    """Whether it makes the sweep another kind of study, which may have more to run."""
    warnings: Sequence[str]


def amend(
    db: Database,
    change: SpecChange,
    outcome_of: Callable[[Workload, Workload], dict[str, Any]],
    request: receipts.KeyedRequest | None = None,
    *,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Returns the `outcome_of` the sweep before and after. Raises `AlreadyDone` for a repeat.

    A dry run makes the same change, and rolls it back.
    """
    with db.writing() as connection:
        sweep = SweepTransaction(connection, change.sweep.id)
        receipts.check_is_new(connection, sweep.id, request)
        before = _workload(sweep)
        if spec_tag(before.sweep) != spec_tag(change.sweep):
            raise Conflict("the sweep was changed by another request meanwhile; try again")
        _apply(sweep, change, [trial for trial in before.trials if not trial.is_rerun])
        sweep.flush()
        outcome = outcome_of(before, _workload(sweep))
        receipts.store(sweep, request, outcome)
        if dry_run:
            connection.rollback()
    return outcome


def _apply(sweep: SweepTransaction, change: SpecChange, searched: Sequence[Trial]) -> None:
    row, new_spec = sweep.row, Spec.from_json(change.spec)
    more_seeds = new_spec.seeds != sweep.spec.seeds
    changed = amendments.differences(row.spec, change.spec)
    steers = any(key.startswith(amendments.STEERING) for key, _, _ in changed)
    if sweep.state is SweepState.FAILED and not steers:
        raise Conflict("the sweep is failed; retry it, or steer it to other values")
    if more_seeds and not sweep.state.ended:
        raise Conflict(f"the sweep is {sweep.state}; seeds can be added once it has finished")
    planned = change.size(searched)
    planned = planned and max(planned, row.searched)  # A study may have added trials.
    resumed = change.continues_search and row.search_cancelled
    still_cancelled = row.search_cancelled and not resumed
    room = planned is None or planned > row.searched
    opened = steers or any(key in ("time_budget", "patience") for key, _, _ in changed)
    more_trials = room and (planned != row.planned or opened) and (steers or not still_cancelled)
    revived = sweep.state is SweepState.CANCELLED
    if revived and not (more_seeds or steers or change.continues_search or change.new_study):
        raise Conflict("the sweep is cancelled; add seeds to it, or continue its search")

    def wanted(trial: Trial) -> bool:
        if trial.state is TrialState.CANCELLED:
            return resumed or trial.is_rerun
        return (more_seeds or not new_spec.fixed_seeds) and trial.state is TrialState.COMPLETE

    sweep.set(spec=change.spec, planned=planned, warnings=[*row.warnings, *change.warnings])
    for difference in changed:
        sweep.log(*difference)
    sweep.set(closed=still_cancelled, search_cancelled=still_cancelled)
    if more_seeds or resumed or revived:
        control.take_up(sweep, new_spec, wanted)
    if sweep.state.ended and (more_seeds or more_trials or resumed or revived or change.new_study):
        sweep.move(SweepState.QUEUED)


def _workload(sweep: SweepTransaction) -> Workload:
    run = sweep.connection.execute
    trials = run(reading.TRIALS.where(T.sweep_id == sweep.id).order_by(T.number)).all()
    counts = sa.select(R.trial, sa.func.count(R["index"].distinct())).group_by(R.trial)
    counts = counts.where(R.sweep_id == sweep.id)
    return Workload(
        reading.as_sweep(run(reading.SWEEPS.where(S.id == sweep.id)).one()),
        [reading.as_trial(row) for row in trials],
        dict(run(counts).all()),
        dict(run(counts.where(R.state.in_(UNFINISHED))).all()),
    )
