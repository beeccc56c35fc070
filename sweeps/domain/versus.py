"""`versus`: each value of one parameter has searches of its own, one for each repeat."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.records import Trial


class SearchId(NamedTuple):
    group: int
    """The value's place in the parameter's list."""
    repeat: int


def search_of(draw: Mapping[str, Any]) -> SearchId | None:
    return SearchId(*draw["search"]) if "search" in draw else None


def seed_of(seed: int, search: SearchId | None) -> int:
    """The groups share a repeat's draws and seeds, which pairs them. Repeats share nothing."""
    if search is None:
        return seed
    return int.from_bytes(hashlib.sha256(f"{seed}/repeat/{search.repeat}".encode()).digest()[:4])


def by_search(trials: Iterable[Trial]) -> dict[SearchId, list[Trial]]:
    found = defaultdict(list)
    for trial in trials:
        if search := search_of(trial.draw):
            found[search].append(trial)
    return dict(sorted(found.items()))
