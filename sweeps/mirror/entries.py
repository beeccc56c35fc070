"""How the ledger's records read as MLflow's params, tags, metrics and statuses."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.records import Epoch, SearchId, Sweep, Trial
from depthsweep.sweeps.spec.model import spec_of

SWEEP_TAG = "depthsweep.sweep"
RUN_TAG = "depthsweep.run"
NAME_TAG, USER_TAG = "mlflow.runName", "mlflow.user"
SUMMARY = "summary"

STATUS = {
    "queued": "SCHEDULED",
    "pending": "SCHEDULED",
    "paused": "SCHEDULED",
    "running": "RUNNING",
    "pausing": "RUNNING",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "pruned": "FINISHED",  # MLflow shows any other end as an error. Its name says the rest.
    "cancelled": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_LONGEST_VALUE = 5000


class Point(NamedTuple):
    """MLflow drops a point that it has already only if all four match, so all are the ledger's."""

    key: str
    value: float
    timestamp: int
    step: int


class RunContent(NamedTuple):
    """Times are in milliseconds, and `ended_at` is 0 until the run has ended."""

    tags: dict[str, str]
    params: dict[str, str]
    points: list[Point]
    status: str
    started_at: int
    ended_at: int

    @property
    def key(self) -> str:
        return self.tags[RUN_TAG]


def safe_key(name: str) -> str:
    """The name itself if MLflow allows it; else a near one that no other name shares."""
    parts = re.sub(r"[^A-Za-z0-9_\-./ ]", "_", name)[:200].split("/")
    safe = "/".join(part.lstrip(".") or "_" for part in parts)
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return name if safe == name else f"{safe}_{digest[:6]}"


def as_text(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat |= as_text(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            text = text.replace("\0", "").encode(errors="replace").decode()
            flat[safe_key(prefix + name)] = text[:_LONGEST_VALUE]
    return flat


def milliseconds(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)


def identity_tags(
    key: str, name: str, owner: str, description: str, parent: str | None = None
) -> dict[str, str]:
    """The tags that a run is made with. Its `key` finds it again within its experiment."""
    tags = {RUN_TAG: key, NAME_TAG: name, USER_TAG: owner, "mlflow.note.content": description}
    return tags | ({"mlflow.parentRunId": parent} if parent else {})


def _common_tags(sweep: Sweep, state: str, reason: str | None) -> dict[str, Any]:
    tags: dict[str, Any] = {"state": state, "reason": reason or "", "owner": sweep.owner}
    if sweep.code:
        tags["code_hash"] = sweep.code.hash
    if sweep.code and sweep.code.commit:
        tags |= {"mlflow.source.git.commit": sweep.code.commit, "git_dirty": sweep.code.dirty}
    if sweep.data:
        tags |= {"dataset": sweep.data.name, "data_fingerprint": sweep.data.fingerprint}
    return tags


def trial_tags(sweep: Sweep, trial: Trial, group: SearchId | None = None) -> dict[str, str]:
    """`group` is the search that the trial belongs to, or whose winner it reruns."""
    tags = trial.readable_details | {"trial": trial.number, "seeds": trial.seeds}
    if trial.confirms is not None:
        tags["confirms"] = trial.confirms
    if group and (names := spec_of(sweep).arm_names):
        tags["variant"] = names[group.arm]
    return as_text(tags | _common_tags(sweep, trial.state, trial.reason))


def link_back(dashboard: str, sweep_id: str, trial: int | None = None) -> str:
    """A run's description, which is Markdown."""
    path = f"/ui/sweeps/{sweep_id}" + ("" if trial is None else f"/trials/{trial}")
    return f"[Open in depthsweep]({dashboard.rstrip('/')}{path})"


def summary_tags(sweep: Sweep) -> dict[str, str]:
    # Tags, since params cannot be rewritten and a sweep may be extended.
    best = sweep.best and {"trial": sweep.best.number, "params": sweep.best.params}
    tags = {"method": spec_of(sweep).method, "trials": sweep.counts, "best": best or {}}
    return as_text(tags | _common_tags(sweep, sweep.state, sweep.reason))


def epoch_points(epochs: Sequence[Epoch]) -> list[Point]:
    return [
        Point(safe_key(name), fmean(values), milliseconds(epoch.recorded_at), epoch.epoch)
        for epoch in epochs
        for name, values in epoch.metrics.items()
    ]


def final_points(trial: Trial, last: Epoch | None) -> list[Point]:
    """The final values that the last epoch does not hold; one step on, where it holds others."""
    known, step = (last.metrics, last.epoch) if last else ({}, 0)
    time = milliseconds(last.recorded_at if last else trial.started_at) + 1
    return [
        Point(safe_key(name), fmean(values), time, step + (name in known))
        for name, values in trial.metrics.items()
        if known.get(name) != values
    ]
