"""What a study asks of the driver. The ledger stores the outcome without knowing who asked."""

from dataclasses import dataclass

from depthsweep.trainers.interface import Params


@dataclass(frozen=True)
class AddReplicates:
    """Give a complete trial those of these seeds that it does not have yet."""

    trial: int
    seeds: list[int]


@dataclass(frozen=True)
class Retry:
    """Run a trial's failed replicates once more, if the machine may have been at fault."""

    trial: int


@dataclass(frozen=True)
class Rerun:
    """Train a complete trial's configuration again on other seeds, as a new trial."""

    parent: int
    params: Params
    seeds: list[int]


@dataclass(frozen=True)
class Fork:
    """Make a new trial that goes on from a paused trial's checkpoint with other values."""

    parent: int
    params: Params


@dataclass(frozen=True)
class Stop:
    """End a paused trial as pruned."""

    trial: int
    reason: str


@dataclass(frozen=True)
class Continue:
    """Let a paused trial train on."""

    trial: int


Action = AddReplicates | Retry | Rerun | Fork | Stop | Continue


@dataclass(frozen=True)
class Segment:
    """The part of a trial that its next job trains. By default that is the whole trial."""

    params: Params
    pause_at: int | None = None
    """The epoch at which the job saves, and waits for the study to let it `Continue`."""
    last_epoch: int | None = None
    """Set for every segment of a trial that trains in several, the last one included."""
