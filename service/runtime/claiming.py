"""Finds or makes the sweep of a `run`, and keeps it from every other process meanwhile."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import starters
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.service.submission import submission
from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.plan import Plan

_WAIT_SECONDS = 0.1


class Claimed(NamedTuple):
    sweep_id: str
    continued: bool
    notices: list[str]


@contextmanager
def claim(
    settings: Settings, db: Database, plan: Plan, *, fresh: bool, same_variables: bool = False
) -> Iterator[Claimed]:
    """An unfinished sweep of the same plan is continued, unless a live `run` has it.

    With `same_variables`, nor is it if a variable that its script reads has changed.
    """
    with ExitStack() as holding:
        with _held(db, leases.STARTING):
            twins = [] if fresh else reading.unfinished_twins(db, submission.digest(plan))
            earlier, notices = _choose(settings, db, plan, twins, same_variables)
            sweep = earlier or submission.submit(db, plan)
            holding.enter_context(_held(db, leases.starter(sweep.id)))
            if isinstance(plan, ScriptPlan) and earlier:
                notices = starters.take_over(settings, sweep, _code(plan))
                control.replace_secrets(db, sweep.id, plan.secrets)
            elif isinstance(plan, ScriptPlan):
                starters.keep(settings, sweep.id, starters.Record.of_this_process())
            if sweep.state in (SweepState.PAUSED, SweepState.PAUSING):
                control.resume(db, sweep.id)
        yield Claimed(sweep.id, earlier is not None, notices)


def _choose(
    settings: Settings, db: Database, plan: Plan, twins: list[Sweep], same_variables: bool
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


def _differences(settings: Settings, plan: Plan, twin: Sweep) -> list[str]:
    """A key that has been replaced is none."""
    if not isinstance(plan, ScriptPlan) or not (record := starters.read(settings, twin.id)):
        return []
    differing = [] if record.variables is None else record.differences(_code(plan))
    return [name for name in differing if name not in record.keys]


def _code(plan: ScriptPlan) -> StoredCode:
    return StoredCode(plan.code.archive, plan.spec.to_json())


@contextmanager
def _held(db: Database, name: str) -> Iterator[None]:
    while not (lease := leases.acquire(db, name, os.getpid())):
        time.sleep(_WAIT_SECONDS)
    with leases.kept_alive(db, lease, on_loss=lambda: None):
        yield
