"""The two decisions that a study leaves to its search. Neither knows Ray or SQL.

Each holds nothing that the ledger does not, so one that is built anew decides as the old would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from depthsweep.sweeps.domain.records import Replicate, SearchId, Trial
from depthsweep.trainers.interface import Metrics, Params

MEASURED_OTHERWISE = "measured_otherwise"
"""A detail that marks an earlier sweep's trial whose scores do not compare with this sweep's."""


@dataclass(frozen=True)
class Proposal:
    params: Params
    """Resolved by the trainer."""
    draw: dict[str, Any]
    """To be stored with the trial: its index among the `first` points, or Sobol's `index`."""
    group: SearchId | None = None
    """The search that proposed it, if the sweep has several."""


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

    def judge_replicates(self, replicates: Sequence[Replicate]) -> str | None:
        """Say why a trial is not worth its other replicates, now that one more is complete."""

    def observe(self, trial: Trial) -> None:
        """Learn how a trial ended. Under constraints, only those that met them are rivals."""
