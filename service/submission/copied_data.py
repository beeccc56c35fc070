"""Tells a copy of a sweep what has become of the original's data set."""

from dataclasses import replace

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.studies.plan import SweepPlan
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import UnknownDataset
from depthsweep.trainers.data.store import DataStore


def look_up(store: DataStore, original: Sweep | None, name: str) -> DataInfo:
    try:
        return store.info(name)
    except UnknownDataset:
        if original and original.data and original.data.name == name:
            raise UnknownDataset(
                f"'{name}' has been removed since sweep {original.id} used it; "
                "add its files again, or name another data set"
            ) from None
        raise


def with_warning(planned: SweepPlan, original: Sweep | None) -> SweepPlan:
    """If the name now stands for other images."""
    if not (original and (before := original.data) and (now := planned.data)):
        return planned
    # A built-in set that has not been fetched has no fingerprint to compare.
    fingerprints = {before.fingerprint, now.fingerprint} - {None}
    if before.name != now.name or len(fingerprints) < 2:
        return planned
    warning = (
        f"dataset: '{now.name}' has been replaced since sweep {original.id} used it, so this copy "
        "trains on other images, and the results of the two cannot be compared"
    )
    return replace(planned, warnings=[*planned.warnings, warning])
