"""From a requested change to an amended sweep. The changed spec is checked as a new one is."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.outcomes import Outcome
from depthsweep.service.submission.change_outcome import outcome_of
from depthsweep.service.submission.submission import shown_spec
from depthsweep.sweeps.analysis import history
from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake, Outdated
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.spec_tags import changes_since, spec_tag
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.workload import Workload
from depthsweep.sweeps.ledger import reading, receipts
from depthsweep.sweeps.ledger.amending import SpecChange, amend
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.diagnostics import spelling, suggest
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.spec.relations import leaves
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.kinds import study_for, study_of
from depthsweep.sweeps.studies.plan import SweepPlan, make_plan
from depthsweep.sweeps.studies.study import Study

_STEERING = set(amendments.STEERING)
_IGNORED_IF_EMPTY = {*_STEERING, "continue_search"}
_CONTINUING = {"continue_search", "run_cap", "time_budget", "parameters"}
"""A change that names one of these continues a cancelled search."""


def change(
    db: Database,
    sweep_id: str,
    wanted: schemas.Change,
    *,
    spec_tags: Sequence[str] = (),
    request: receipts.KeyedRequest | None = None,
    dry_run: bool = False,
) -> Outcome:
    """Given `spec_tags`, it raises `Outdated` unless the sweep's is among them."""

    def outcome(before: Workload, after: Workload) -> dict[str, Any]:
        return outcome_of(before, after, is_done=not dry_run).model_dump()

    sweep = reading.sweep(db, sweep_id)
    try:
        # A repeat comes first, since its own first time has changed the sweep.
        with db.reading() as connection:
            receipts.check_is_new(connection, sweep_id, request)
        if spec_tags and spec_tag(sweep) not in spec_tags:
            raise Outdated(_what_changed(sweep, spec_tags[0]))
        return Outcome(**amend(db, _checked(db, sweep, wanted), outcome, request, dry_run=dry_run))
    except receipts.AlreadyDone as earlier:
        text = f"That was done already, and is not done twice. {earlier.outcome['text']}"
        return Outcome(**earlier.outcome | {"text": text, "repeated": True})


def _what_changed(sweep: Sweep, old_tag: str) -> str:
    news = [history.in_words(amendment) for amendment in changes_since(sweep, old_tag)]
    if sweep.state is SweepState.CANCELLED or not news:
        was_cancelled = sweep.state is SweepState.CANCELLED or sweep.search_cancelled
        news.append("It was cancelled." if was_cancelled else f"It is now {sweep.state}.")
    return f"the sweep has changed meanwhile. {' '.join(news)} Check that, and try again"


def _checked(db: Database, sweep: Sweep, wanted: schemas.Change) -> SpecChange:
    given = wanted.model_dump(exclude_unset=True)
    changes = {key: value for key, value in given.items() if value or key not in _IGNORED_IF_EMPTY}
    study = study_of(sweep)
    if changes.get("confirm") is True:
        plan = study.plan_confirmation(sweep, reading.trials(db, sweep.id))
        if isinstance(plan, str):
            raise Conflict(f"there is nothing to confirm: {plan}")
        changes |= plan.change
    if "repeats" in changes:
        changes |= study.with_repeats(sweep, changes.pop("repeats"))
    study.check_change(sweep, changes)
    continues_search = bool(_CONTINUING & changes.keys())
    was_cancelled = sweep.search_cancelled or sweep.state is SweepState.CANCELLED
    if changes.pop("continue_search", False) and not was_cancelled:
        raise Conflict(f"the sweep is {sweep.state}; only a cancelled search can be continued")
    planned = _plan(sweep, _merged(sweep, study, changes))
    new_study = study_for(planned.spec)
    if new_study.most_seeds < study.most_seeds:
        message = f"seeds can only be added, and the sweep has {study.most_seeds}"
        raise BadInput(Mistake("seeds", message))
    if changes.get("run_cap") and study.trials_allowed(changes["run_cap"]) < sweep.searched:
        message = f"it is the new total, and the sweep has {sweep.searched} trials already"
        raise BadInput(Mistake("run_cap", message))
    space = Space(planned.spec, planned.spec.make_trainer(), planned.data)
    return SpecChange(
        sweep=sweep,
        spec=shown_spec(planned.spec),
        size=partial(_size, sweep, changes, planned, space),
        continues_search=continues_search,
        new_study=bool(changes.get("confirm")) or type(new_study) is not type(study),
        warnings=_new_warnings(sweep, changes, planned),
    )


def _new_warnings(sweep: Sweep, changes: dict[str, Any], planned: SweepPlan) -> list[str]:
    named = [f"parameters.{name}:" for name in changes.get("parameters", ())]
    first = len(spec_of(sweep).try_first)
    named += [f"try_first.{first + k}." for k in range(len(changes.get("try_first", ())))]
    found = [w for w in planned.warnings if w.startswith(tuple(named))]
    before, after = (dict(leaves(spec)) for spec in (sweep.spec, planned.spec.to_json()))
    for name in (
        n for n in before if "probabilities" in before[n].keys() - after.get(n, {}).keys()
    ):
        found.append(f"parameters.{name}: its probabilities are gone, so all values are as likely")
    if spec_of(sweep).auto_picked and not planned.spec.auto_picked:
        found.append("method: auto now searches adaptively, since it cannot run every point")
    return [warning for warning in found if warning not in sweep.warnings]


def _merged(sweep: Sweep, study: Study, changes: dict[str, Any]) -> dict[str, Any]:
    """The spec to check anew. A changed section keeps the keys that the change does not name."""
    spec = sweep.spec | changes
    for key, given in changes.items():
        if isinstance(given, dict) and isinstance(section := sweep.spec.get(key), dict):
            spec[key] = section | given
    if changes.get("seeds"):
        spec["seeds"] = study.with_seeds(changes["seeds"])
    if "parameters" in changes:
        spec["parameters"] = _with_entries(sweep, changes["parameters"])
    if points := changes.get("try_first"):
        spec["try_first"] = [*study.spec.try_first, *points]
        if spec.get("run_cap") and "run_cap" not in changes:  # They take no other trial's place.
            spec["run_cap"] = min(spec["run_cap"] + len(points), MAX_TRIALS)
    return {key: value for key, value in spec.items() if value is not None}


def _with_entries(sweep: Sweep, entries: dict[str, Any]) -> dict[str, Any]:
    """A range takes the keys that are given and keeps its others. Anything else is replaced."""
    parameters: dict[str, Any] = json.loads(json.dumps(sweep.spec["parameters"]))
    for name, entry in entries.items():
        group, key = parameters, name
        while key not in group and "parameters" in group.get(key.partition(".")[0], ()):
            group, key = group[key.partition(".")[0]]["parameters"], key.partition(".")[2]
        if (known := spelling(key, group)) is None:
            why = f"is not among the sweep's parameters; {suggest(key, group)}"
            raise BadInput(Mistake(f"parameters.{name}", why))
        old = group[known]
        if not isinstance(entry, dict):
            entry = {"values" if isinstance(entry, list) else "value": entry}
        entry = _whole_like(old, entry)
        is_range = not entry.keys() & {"value", "values", "expression", "parameters"}
        kept = set(old) if is_range and "distribution" in old else old.keys() & {"when"}
        if not entry.keys() & {"value", "expression", "parameters"}:
            kept |= old.keys() & {"default"}
        if old.get("distribution") == "int_uniform":  # New bounds may be real ones.
            kept -= {"distribution"}
        group[known] = {key: old[key] for key in kept} | entry
    return parameters


def _whole_like(old: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """JSON makes a real number of `2e5`, which a script that takes whole ones would refuse."""
    values, before = entry.get("values"), old.get("values") or [old.get("value")]
    if not isinstance(values, list) or any(type(value) is not int for value in before):
        return entry
    return entry | {
        "values": [int(v) if type(v) is float and v.is_integer() else v for v in values]
    }


def _plan(sweep: Sweep, spec: dict[str, Any]) -> SweepPlan:
    def its_data(name: str) -> Any:
        return sweep.data

    try:
        return make_plan(json.dumps(spec).encode(), datasets=its_data, samples=0, stored=True)
    except BadInput as error:
        raise error.without_lines() from None


def _size(
    sweep: Sweep,
    changes: dict[str, Any],
    planned: SweepPlan,
    space: Space,
    trials: Sequence[Trial],
) -> int | None:
    """Refuses a `run_cap` that could add no trial, and one that would keep steered points out."""
    old_cap, cap = spec_of(sweep).run_cap, planned.spec.run_cap or math.inf
    steers, size = bool(_STEERING & changes.keys()), planned.trials
    is_grid = planned.spec.search_method == "grid"
    if steers or amendments.changed_parameters(sweep.amendments):
        # Trials that now lie outside the space still count, so the size depends on what has run.
        left = sum(Draws(space, trials).count())
        had_room_for_all = bool(old_cap and sweep.planned and old_cap > sweep.planned)
        cuts_grid = is_grid and had_room_for_all and cap < len(trials) + left
        if steers and cuts_grid and "run_cap" not in changes:
            raise Conflict(
                f"the steered grid has {len(trials) + left:,.0f} trials, and the sweep is limited "
                f"to {cap}; give a higher run_cap as well"
            )
        if steers and left and cap <= len(trials):
            raise Conflict(f"the sweep has made its {cap} trials; give a higher run_cap as well")
        size = int(total) if (total := min(len(trials) + left, cap)) <= MAX_TRIALS else None
    is_raised = changes.get("run_cap") and cap > (old_cap or 0)
    is_cancelled = sweep.search_cancelled or sweep.state is SweepState.CANCELLED
    if is_raised and size and size == sweep.planned and not (steers or is_cancelled):
        study = study_of(sweep)
        why = f"the {'grid' if is_grid else 'space'} has only {size:,} trials, so this adds none"
        remedies = {"parameters": "steer it to more values", "seeds": "add seeds"}
        advice = " or ".join(text for key, text in remedies.items() if study.may_change(key))
        raise BadInput(Mistake("run_cap", f"{why}; {advice}" if advice else why))
    return size
