"""How far MLflow is behind the ledger."""

from dataclasses import dataclass

from depthsweep.sweeps.domain.records import Sweep

_USUAL_SECONDS = 90.0


@dataclass(frozen=True, kw_only=True)
class MirrorLag:
    sweeps: int = 0
    """Those of which MLflow has less than the ledger."""
    trials: int = 0
    """Those whose run is missing or out of date."""
    seconds: float = 0.0
    """MLflow has every change that is older than this."""

    @property
    def is_unusual(self) -> bool:
        """A running sweep's plots are drawn once a minute, so it is always a little behind."""
        return self.seconds > _USUAL_SECONDS


def behind_since(sweep: Sweep) -> float | None:
    """None if MLflow has all of it. A sweep has no time of its own until its first change."""
    if sweep.mirrored_revision == sweep.revision:
        return None
    return sweep.unmirrored_since or sweep.ended_at or sweep.created_at
