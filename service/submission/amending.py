"""From a requested change to an amended sweep. The changed spec is checked as a new one is."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from depthsweep.service.presentation import schemas
from depthsweep.service.submission.submission import shown_spec
from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Sweep, Trial, has_auto_seeds, most_seeds
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.findings import spelling, suggest
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.plan import Plan, make_plan
from depthsweep.sweeps.spec.relations import leaves
from depthsweep.sweeps.spec.space import Space

_STEERING = {"parameters", "try_first"}


def change(db: Database, sweep_id: str, wanted: schemas.Change) -> None:
    sweep = reading.sweep(db, sweep_id)
    changes = wanted.model_dump(exclude_unset=True)
    changes = {key: value for key, value in changes.items() if value or key not in _STEERING}
    _check_allowed(sweep, changes)
    planned = _plan(sweep, _merged(sweep, changes))
    if most_seeds(planned.spec.to_json()) < most_seeds(sweep.spec):
        message = f"seeds can only be added, and the sweep has {most_seeds(sweep.spec)}"
        raise BadInput(Mistake("seeds", message))
    in_all = planned.trials if planned.spec.versus else changes.get("run_cap")
    if in_all and in_all < sweep.searched:
        message = f"it is the new total, and the sweep has {sweep.searched} trials already"
        raise BadInput(Mistake("run_cap", message))
    steers = bool(_STEERING & changes.keys())
    new_budget = steers or bool({"run_cap", "time_budget"} & changes.keys())
    size: int | Callable[[Sequence[Trial]], int | None] | None = planned.trials
    if steers or amendments.changed_parameters(sweep.amendments):
        size = _size_after_steering(planned, must_have_room=steers)
    spec, doubts = shown_spec(planned.spec), _new_warnings(sweep, changes, planned)
    control.amend(db, sweep_id, sweep.spec, spec, size, new_budget=new_budget, warnings=doubts)


def _new_warnings(sweep: Sweep, changes: dict[str, Any], planned: Plan) -> list[str]:
    named = [f"parameters.{name}:" for name in changes.get("parameters", ())]
    first = len(sweep.spec.get("try_first") or ())
    named += [f"try_first.{first + k}." for k in range(len(changes.get("try_first", ())))]
    found = [w for w in planned.warnings if w.startswith(tuple(named))]
    before, after = (dict(leaves(spec)) for spec in (sweep.spec, planned.spec.to_json()))
    for name in (
        n for n in before if "probabilities" in before[n].keys() - after.get(n, {}).keys()
    ):
        found.append(f"parameters.{name}: its probabilities are gone, so all values are as likely")
    return [warning for warning in found if warning not in sweep.warnings]


def _check_allowed(sweep: Sweep, changes: dict[str, Any]) -> None:
    if sweep.spec.get("versus"):
        if changes.get("seeds"):
            why = "cannot be changed under versus; its winners are picked"
            raise BadInput(Mistake("seeds", why))
        if "run_cap" in changes and sweep.state.active:
            raise Conflict(
                "under versus, run_cap can be raised once the sweep has ended or is paused"
            )
    if "confirm" in changes and (
        sweep.spec.get("confirm") or sweep.spec.get("versus") or has_auto_seeds(sweep.spec)
    ):
        raise BadInput(Mistake("confirm", "the sweep reruns its leaders already"))
    for key in sorted(_STEERING & changes.keys()):
        if sweep.spec.get("versus"):
            raise BadInput(Mistake(key, "would tune the values of versus unequally"))
        if sweep.spec.get("pbt"):
            raise BadInput(Mistake(key, "cannot be changed under pbt, whose trials share a past"))


def _merged(sweep: Sweep, changes: dict[str, Any]) -> dict[str, Any]:
    spec = sweep.spec | changes
    if changes.get("seeds") and has_auto_seeds(sweep.spec):
        spec["seeds"] = sweep.spec["seeds"] | {"max": changes["seeds"]}
    if "parameters" in changes:
        spec["parameters"] = _with_entries(sweep, changes["parameters"])
    if points := changes.get("try_first"):
        spec["try_first"] = [*sweep.spec["try_first"], *points]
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
        kept = old.keys() if is_range and "distribution" in old else old.keys() & {"when"}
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


def _plan(sweep: Sweep, spec: dict[str, Any]) -> Plan:
    def its_data(name: str) -> Any:
        return sweep.data

    try:
        return make_plan(json.dumps(spec).encode(), datasets=its_data, samples=0, stored=True)
    except BadInput as error:
        raise error.without_lines() from None


def _size_after_steering(
    planned: Plan, must_have_room: bool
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
