"""From a requested change to an amended sweep. The changed spec is checked as a new one is."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from depthsweep.service.presentation import schemas
from depthsweep.service.submission.submission import shown_spec
from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.ledger import control, reading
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


def change(db: Database, sweep_id: str, wanted: schemas.Change) -> None:
    sweep = reading.sweep(db, sweep_id)
    changes = wanted.model_dump(exclude_unset=True)
    changes = {key: value for key, value in changes.items() if value or key not in _STEERING}
    study = study_of(sweep)
    if changes.get("confirm") is True:
        plan = study.plan_confirmation(sweep, reading.trials(db, sweep_id))
        if isinstance(plan, str):
            raise Conflict(f"there is nothing to confirm: {plan}")
        changes |= plan.change
    if "repeats" in changes:
        changes |= study.with_repeats(sweep, changes.pop("repeats"))
    study.check_change(sweep, changes)
    planned = _plan(sweep, _merged(sweep, study, changes))
    new_study = study_for(planned.spec)
    if new_study.most_seeds < study.most_seeds:
        message = f"seeds can only be added, and the sweep has {study.most_seeds}"
        raise BadInput(Mistake("seeds", message))
    if changes.get("run_cap") and study.trials_allowed(changes["run_cap"]) < sweep.searched:
        message = f"it is the new total, and the sweep has {sweep.searched} trials already"
        raise BadInput(Mistake("run_cap", message))
    steers = bool(_STEERING & changes.keys())
    new_budget = steers or bool({"run_cap", "time_budget"} & changes.keys())
    size: int | Callable[[Sequence[Trial]], int | None] | None = planned.trials
    if steers or amendments.changed_parameters(sweep.amendments):
        size = _size_after_steering(planned, must_have_room=steers)
    spec, doubts = shown_spec(planned.spec), _new_warnings(sweep, changes, planned)
    control.amend(
        db,
        sweep_id,
        sweep.spec,
        spec,
        size,
        new_budget=new_budget,
        new_study=bool(changes.get("confirm")) or type(new_study) is not type(study),
        warnings=doubts,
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


def _size_after_steering(
    planned: SweepPlan, must_have_room: bool
) -> Callable[[Sequence[Trial]], int | None]:
    """Trials that now lie outside the space still count, so the size depends on what has run."""
    spec = planned.spec
    space = Space(spec, spec.make_trainer(), planned.data)

    def size(trials: Sequence[Trial]) -> int | None:
        left, cap = sum(Draws(space, trials).count()), spec.run_cap or math.inf
        if must_have_room and left and cap <= len(trials):
            raise Conflict(f"the sweep has made its {cap} trials; give a higher run_cap as well")
        return int(total) if (total := min(len(trials) + left, cap)) <= MAX_TRIALS else None

    return size
