"""The record of what was changed in a sweep after its start."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

STOPPED = "stopped"
"""In place of a key of the spec: a trial was stopped by request."""
STEERING = ("parameters", "try_first")
"""The keys that change which points are tried."""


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
    return [amendment.new for amendment in amendments if amendment.key == STOPPED]


def owes_points(amendments: Iterable[Amendment], search_cancelled: bool) -> bool:
    """Whether points that were added with `try_first` are to run even if the search has closed.

    Seeds or a confirmation for a cancelled search do not bring back points that the cancel dropped.
    """
    rivals = ("seeds", "confirm") if search_cancelled else ()
    asked = [amendment.key for amendment in amendments if amendment.key in ("try_first", *rivals)]
    return asked[-1:] == ["try_first"]


def changed_parameters(amendments: Iterable[Amendment]) -> list[str]:
    keys = (amendment.key.partition(".") for amendment in amendments)
    return list(dict.fromkeys(name for group, _, name in keys if group == "parameters"))


def steered_since(amendments: Iterable[Amendment]) -> int:
    """The number of the first trial that was drawn from today's parameters."""
    steering = (amendment for amendment in amendments if amendment.key.startswith(STEERING))
    return max((amendment.next_trial for amendment in steering), default=0)


def patient_since(amendments: Iterable[Amendment]) -> int:
    """A new budget or a new space gives a search its `patience` again."""
    renewing = ("run_cap", "time_budget", *STEERING)
    return max(
        (amendment.next_trial for amendment in amendments if amendment.key.startswith(renewing)),
        default=0,
    )


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Between two stored specs: each key, with its old and its new value."""

    def flat(spec: dict[str, Any]) -> dict[str, Any]:
        parameters = {
            f"parameters.{name}": entry for name, entry in (spec.get("parameters") or {}).items()
        }
        return {k: v for k, v in spec.items() if k not in ("parameters", "try_first")} | parameters

    before, after = flat(old), flat(new)
    found = [(k, before.get(k), after.get(k)) for k in before | after]
    added = (new.get("try_first") or [])[len(old.get("try_first") or ()) :]
    return [
        difference
        for difference in [*found, ("try_first", None, added or None)]
        if difference[1] != difference[2]
    ]
