"""What a spec's `environment` asks for, and what can come of preparing it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.environments.starter import Starter

Packages = dict[str, str]
"""Each one's version, with Python's own under `python`."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    started_by: Starter | None = None
    """None for a sweep that came over HTTP."""
    is_project: bool = False
    python: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    packages: Packages | None = None
    """Those that the sweep's first job had, which the others must have too."""

    @property
    def starter(self) -> Starter | None:
        """As the node that asks can use it."""
        return self.started_by and self.started_by.on_this_node()


@dataclass(frozen=True)
class Interpreter:
    path: Path
    packages: Packages
    group: int | None = None
    """The OS group that may read it."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that activating a conda environment sets."""


class Preparing(Exception):
    """The script has not started. `doing` says why, and is None once it is ready. Ask again."""

    def __init__(self, doing: str | None, building: bool = False, packages: Packages | None = None):
        super().__init__(doing, building, packages)
        self.doing, self.building, self.packages = doing, building, packages


class EnvironmentFailed(Failed):
    """No trial of the sweep could run."""


def differences(ours: Packages, theirs: Packages) -> Packages:
    """Their versions of the packages that both have. Python itself cannot be exchanged."""
    return {k: v for k, v in theirs.items() if ours.get(k, v) != v and k != "python"}
