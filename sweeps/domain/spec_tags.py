"""A short text that names the state of a sweep against which a change is made."""

import zlib

from depthsweep.sweeps.domain.amendments import STOPPED, Amendment
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState


def spec_tag(sweep: Sweep) -> str:
    """It changes with the spec and with a cancel, but not as the sweep trains, pauses or ends."""
    cancels = f"{sweep.state is SweepState.CANCELLED} {sweep.search_cancelled}"
    checksum = zlib.crc32(f"{cancels} {sweep.spec_text}".encode())
    return f"{len(_spec_changes(sweep))}-{checksum:08x}"


def changes_since(sweep: Sweep, tag: str) -> list[Amendment]:
    """All of them, if the text is no tag."""
    seen = tag.partition("-")[0][:9]
    return _spec_changes(sweep)[int(seen) if seen.isdecimal() else 0 :]


def _spec_changes(sweep: Sweep) -> list[Amendment]:
    return [amendment for amendment in sweep.amendments if amendment.key != STOPPED]
