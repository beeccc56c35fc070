"""Checks the earlier sweeps that `warm_start` names, and says what will not be taken from them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from depthsweep.sweeps.domain.errors import BadInput, Mistake, NotFound
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.warm_start import searched_trials
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec import earlier_trials
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.plan import SweepPlan

AnyPlan = TypeVar("AnyPlan", bound=SweepPlan)
_MOST_METRICS_NAMED = 10


def checked(db: Database, plan: AnyPlan) -> AnyPlan:
    """The plan, with a warning for whatever is left out. Raises `BadInput` for a wrong source."""
    sources = [source for source in plan.spec.warm_starts if isinstance(source, str)]
    notices = [f"warm_start: {text}" for source in sources for text in _notices(db, plan, source)]
    return replace(plan, warnings=list(dict.fromkeys([*plan.warnings, *notices])))


def _notices(db: Database, plan: SweepPlan, sweep_id: str) -> Iterator[str]:
    try:
        sweep = reading.sweep(db, sweep_id)
    except NotFound as error:
        raise _refusal(str(error)) from error
    name, objective = f"sweep {sweep.id}", plan.spec.objective
    # A set that has not been fetched, as in a dry run, has no fingerprint and trained no sweep.
    ours, theirs = (data and data.fingerprint for data in (plan.data, sweep.data))
    if ours != theirs:
        raise _refusal(f"{name} was trained on other data")
    if why := study_of(sweep).why_not(Capability.WARM_START):
        yield f"{name} is left out, because {why}"
        return
    trials = searched_trials(db, sweep.id)
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    measured = list(dict.fromkeys(metric for trial in complete for metric in trial.metrics))
    known = {*measured, *(detail for trial in complete for detail in trial.details)}
    if complete and (missing := [goal for goal in objective.goals if goal not in known]):
        has = ", ".join(measured[:_MOST_METRICS_NAMED])
        raise _refusal(f"{name} never measured {missing[0]}; it has {has}")
    if not any(map(objective.standing, trials)):
        yield f"{name} is {sweep.state}, and has no result to start from"
        return
    space = Space(plan.spec, plan.spec.make_trainer(), plan.data)
    yield from earlier_trials.notices(space, name, earlier_trials.from_sweep(space, trials))


def _refusal(message: str) -> BadInput:
    return BadInput(Mistake("warm_start", message))
