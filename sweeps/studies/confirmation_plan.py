"""What `depthsweep confirm` adds to a sweep that has no `confirm` of its own."""

from typing import Any, NamedTuple

from depthsweep.sweeps.spec.model import Confirm, Spec

LEADERS = 5
WINNER_SEEDS = Confirm().winner_seeds
_LEADER_SEEDS = 3


class ConfirmationPlan(NamedTuple):
    confirm: dict[str, Any]
    """The keys of the spec's `confirm` to set."""
    runs: int

    @property
    def change(self) -> dict[str, Any]:
        """The body of the `PATCH /sweeps/{id}` that starts it."""
        return {"confirm": self.confirm}


def first_plan(
    spec: Spec, candidates: int, place_of_defaults: int | None = None
) -> ConfirmationPlan:
    """`candidates` is how many trials could be rerun. The defaults' place among them is from 0."""
    replicates = spec.first_seeds
    winner_runs = spec.folds or max(WINNER_SEEDS, replicates)
    # A few fresh seeds would pick no better than those that every trial has had.
    if candidates == 1 or replicates >= _LEADER_SEEDS:
        return ConfirmationPlan({"top": 1, "seeds": winner_runs}, winner_runs)
    top, seeds = min(LEADERS, candidates), spec.folds or _LEADER_SEEDS
    confirm = {"top": top, "seeds": seeds, "winner_seeds": WINNER_SEEDS}
    if place_of_defaults is not None and place_of_defaults >= top:
        return ConfirmationPlan(confirm | {"defaults": True}, (top + 1) * seeds + winner_runs)
    return ConfirmationPlan(confirm, top * seeds + winner_runs)
