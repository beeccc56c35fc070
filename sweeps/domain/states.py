"""The states of sweeps, trials and replicates, and the only moves between them."""

from enum import StrEnum

from depthsweep.sweeps.domain.errors import Conflict


class SweepState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSING = "pausing"
    PAUSED = "paused"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def active(self) -> bool:
        """Whether the sweep moves on without anyone's help."""
        return self in (SweepState.QUEUED, SweepState.RUNNING, SweepState.PAUSING)

    @property
    def ended(self) -> bool:
        return self in (SweepState.FINISHED, SweepState.FAILED, SweepState.CANCELLED)


class TrialState(StrEnum):
    """Of a replicate, and so of its trial."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in UNFINISHED


UNFINISHED = (TrialState.PENDING, TrialState.RUNNING)
TRAINED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.DIVERGED)
"""A trial that ends in one of these states shows that its code runs with its parameters."""
S, T = SweepState, TrialState

SWEEP_MOVES: dict[str, set[str]] = {
    S.QUEUED: {S.RUNNING, S.PAUSED, S.CANCELLED},
    S.RUNNING: {S.QUEUED, S.PAUSING, S.FINISHED, S.FAILED, S.CANCELLED},
    S.PAUSING: {S.PAUSED, S.RUNNING, S.CANCELLED},
    S.PAUSED: {S.QUEUED, S.CANCELLED},
    S.FINISHED: {S.QUEUED},  # extended, or its failed trials retried
    S.FAILED: {S.QUEUED},  # retried
    S.CANCELLED: {S.QUEUED},  # extended
}

REPLICATE_MOVES: dict[str, set[str]] = {
    T.PENDING: {T.RUNNING, T.PRUNED, T.FAILED, T.CANCELLED},
    T.RUNNING: {T.PENDING, T.COMPLETE, T.PRUNED, T.DIVERGED, T.FAILED, T.CANCELLED},
}

NEED_REASON = {"failed", "cancelled", "pruned", "diverged"}


def check_move(old: SweepState | TrialState, new: SweepState | TrialState, why: str | None) -> None:
    """Raise `Conflict` unless the move is in the table, and `ValueError` if it lacks its reason."""
    sweep = isinstance(old, SweepState)
    if new not in (SWEEP_MOVES if sweep else REPLICATE_MOVES).get(old, ()):
        raise Conflict(
            f"the {'sweep' if sweep else 'replicate'} is {old}, so it cannot become {new}"
        )
    if new in NEED_REASON and not why:
        raise ValueError(f"the state {new} needs a reason")
