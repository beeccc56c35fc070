"""The three decisions of a sweep. None of them knows Ray or SQL.

Each holds nothing that the ledger does not, so one that is built anew decides as the old would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from depthsweep.sweeps.domain.records import SeedRequest, Trial
from depthsweep.trainers.interface import Metrics, Params


@dataclass(frozen=True)
class Proposal:
    params: Params
    """Resolved by the trainer."""
    draw: dict[str, Any]
    """To be stored with the trial: the sampler's own `unit` place, and Sobol's `index`."""


class Searcher(Protocol):
    """Which configuration is tried next."""

    def propose(self) -> Proposal | None:
        """A valid point that has not been tried; None when there is no other. May be slow."""

    def observe(self, trial: Trial) -> None:
        """Learn how a trial ended, or how far it is. A later word on it replaces this one."""


class Stopper(Protocol):
    """Which trial is not worth finishing."""

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        """Record an epoch, and say why the trial should stop there; None if it goes on.

        Ties go on, as does a trial at its last epoch. An epoch that comes again counts once.
        """

    def observe(self, trial: Trial) -> None:
        """Learn how a trial ended. Under constraints, only those that met them are rivals."""


class Allocator(Protocol):
    """Which trial gets more replicates, asked whenever nothing else is left to run."""

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        """Only for complete trials of the search, and nothing that has been trained already."""
