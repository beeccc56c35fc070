"""Who goes first when the cluster cannot give every user a slot at once."""

from collections.abc import Iterable, Mapping, Sequence

from depthsweep.sweeps.scheduling.sharing import ResourceClaim

TURN_SECONDS = 900.0


class Turns:
    """Whoever was served longest ago. That is settled anew after a turn, or when a sweep ends."""

    def __init__(self, now: float) -> None:
        self._served_at: dict[str, float] = {}
        self._order: dict[str, float] = {}
        self._ordered_at = self._began = now
        self._served: set[str] = set()

    def in_order(self, claims: Iterable[ResourceClaim], now: float) -> list[ResourceClaim]:
        """`claims` come oldest first, and each user's stay so."""
        claims = list(claims)
        has_ended = self._served - {claim.sweep_id for claim in claims}
        if has_ended or now - self._ordered_at >= TURN_SECONDS:
            self._order, self._ordered_at = dict(self._served_at), now
        return sorted(claims, key=lambda claim: self._order.get(claim.owner.name, self._began - 1))

    def note(self, claims: Sequence[ResourceClaim], slots: Mapping[str, int], now: float) -> None:
        served = [claim for claim in claims if slots[claim.sweep_id]]
        self._served = {claim.sweep_id for claim in served}
        self._served_at |= {claim.owner.name: now for claim in served}
