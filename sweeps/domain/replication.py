"""How a trial is repeated: on several seeds, or on the folds of a cross-validation."""

import math
from typing import NamedTuple

from depthsweep.trainers.interface import Fold


class Replication(NamedTuple):
    """Decides what each replicate trains on, which may share a job, and how sure their mean is."""

    folds: int | None = None
    """None if the replicates differ only in their seeds."""

    @property
    def noun(self) -> str:
        """What users call the replicates."""
        return "folds" if self.folds else "seeds"

    @property
    def can_share_a_job(self) -> bool:
        """The replicates of one job train on the same data, so each fold needs its own job."""
        return not self.folds

    def fold(self, replicate: int) -> Fold | None:
        """The part of the training set that the replicate with this index is validated on."""
        return Fold(replicate, self.folds) if self.folds else None

    def standard_error(self, sd: float, n: int) -> float:
        """Return the standard error of the mean of `n` replicates.

        Folds share training data, which Nadeau and Bengio (2003) correct for.
        """
        return sd * math.sqrt(1 / n + 1 / (self.folds - 1)) if self.folds else sd / math.sqrt(n)
