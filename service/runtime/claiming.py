"""Finds or makes the sweep of a `run`, and keeps it from every other process meanwhile."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import data_removal, starters
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.service.submission import submission
from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.plan import SweepPlan

_WAIT_SECONDS = 0.1


class Claimed(NamedTuple):
    sweep_id: str
    continued: bool
    notices: list[str]


@contextmanager
def claim(
    settings: Settings, db: Database, plan: SweepPlan, *, fresh: bool, same_variables: bool = False
) -> Iterator[Claimed]:
    """An unfinished sweep of the same plan is continued, unless a live `run` has it.

    With `same_variables`, nor is it if a variable that its script reads has changed.
    """
    with ExitStack() as holding:
        with _held(db, leases.STARTING):
            twins = [] if fresh else _twins(db, plan)
            earlier, notices = _choose(settings, db, plan, twins, same_variables)
            with data_removal.data_held(settings, plan.data):
                sweep = earlier or submission.submit(db, plan)
            if not earlier:  # The plan's own warnings have been shown, and these need the ledger.
                notices += [f"warning: {w}" for w in sweep.warnings if w not in plan.warnings]
            holding.enter_context(_held(db, leases.starter(sweep.id)))
            if isinstance(plan, ScriptPlan) and earlier:
                notices = starters.take_over(settings, sweep, _code(plan))
                control.replace_secrets(db, sweep.id, plan.secrets)
            elif isinstance(plan, ScriptPlan):
                starters.keep(settings, sweep.id, starters.Record.of_this_process())
            if sweep.state in (SweepState.PAUSED, SweepState.PAUSING):
                control.resume(db, sweep.id)
        yield Claimed(sweep.id, earlier is not None, notices)


@contextmanager
def claim_stored(settings: Settings, db: Database, sweep_id: str) -> Iterator[Claimed]:
    """For a sweep that has been given more work. Its script keeps the variables of its start."""
    with _held(db, leases.starter(sweep_id)):
        sweep, notices = reading.sweep(db, sweep_id), []
        if starters.read(settings, sweep_id):
            notices = starters.take_over(
                settings, sweep, StoredCode.of(settings.storage_url, sweep)
            )
        yield Claimed(sweep_id, True, notices)


def _twins(db: Database, plan: SweepPlan) -> list[Sweep]:
    """In earlier releases, which looked for no defaults, a spec with no `method` meant a grid."""
    twins = reading.unfinished_twins(db, submission.digest(plan))
    if twins or not plan.as_grid:
        return twins
    grid = replace(plan, spec=plan.as_grid)
    if isinstance(grid, ScriptPlan):
        grid = replace(grid, given_spec=plan.as_grid)
    grids = reading.unfinished_twins(db, submission.digest(grid))
    return [sweep for sweep in grids if spec_of(sweep).found_defaults is None]


def _choose(
    settings: Settings, db: Database, plan: SweepPlan, twins: list[Sweep], same_variables: bool
) -> tuple[Sweep | None, list[str]]:
    """The sweep to continue; or else why not, if there was one to think of."""
    held = leases.held(db)
    free = [twin for twin in twins if leases.starter(twin.id) not in held]
    if twins and not free:
        return None, [f"Another process is running this spec as {twins[0].id}, so this is new."]
    differences = {twin.id: _differences(settings, plan, twin) for twin in free}
    alike = [twin for twin in free if not differences[twin.id]]
    if free and same_variables and not alike:
        names = ", ".join(differences[free[0].id])
        return None, [f"Sweep {free[0].id} was started with another {names}, so this is new."]
    return next(iter(alike or free), None), []


def _differences(settings: Settings, plan: SweepPlan, twin: Sweep) -> list[str]:
    """A key that has been replaced is none."""
    if not isinstance(plan, ScriptPlan) or not (record := starters.read(settings, twin.id)):
        return []
    differing = [] if record.variables is None else record.differences(_code(plan))
    return [name for name in differing if name not in record.keys]


def _code(plan: ScriptPlan) -> StoredCode:
    return StoredCode(plan.code.archive, plan.spec)


@contextmanager
def _held(db: Database, name: str) -> Iterator[None]:
    while not (lease := leases.acquire(db, name, os.getpid())):
        time.sleep(_WAIT_SECONDS)
    with leases.kept_alive(db, lease, on_loss=lambda: None):
        yield
