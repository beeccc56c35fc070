"""The record of what was changed in a sweep after its start."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

STOPPED = "stopped"
"""In place of a key of the spec: a trial was stopped by request."""


@dataclass(frozen=True, kw_only=True)
class Amendment:
    key: str
    """A key of the spec, such as `run_cap` or `parameters.lr`; or `stopped`."""
    old: Any = None
    new: Any = None
    """For `try_first` the points that were added, and for `stopped` the trial's number."""
    at: float
    """In seconds since 1970."""
    next_trial: int
    """The number of the first trial that was made after it."""


def stopped_trials(amendments: Iterable[Amendment]) -> list[int]:
    return [one.new for one in amendments if one.key == STOPPED]


def changed_parameters(amendments: Iterable[Amendment]) -> list[str]:
    keys = (one.key.partition(".") for one in amendments)
    return list(dict.fromkeys(name for group, _, name in keys if group == "parameters"))


def patient_since(amendments: Iterable[Amendment]) -> int:
    """A new budget or a new space gives a search its `patience` again."""
    renewing = ("run_cap", "time_budget", "parameters", "try_first")
    return max((one.next_trial for one in amendments if one.key.startswith(renewing)), default=0)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Between two stored specs: each key, with its old and its new value."""

    def flat(spec: dict[str, Any]) -> dict[str, Any]:
        own = {f"parameters.{name}": one for name, one in (spec.get("parameters") or {}).items()}
        return {k: v for k, v in spec.items() if k not in ("parameters", "try_first")} | own

    before, after = flat(old), flat(new)
    found = [(k, before.get(k), after.get(k)) for k in before | after]
    added = (new.get("try_first") or [])[len(old.get("try_first") or ()) :]
    return [one for one in [*found, ("try_first", None, added or None)] if one[1] != one[2]]
