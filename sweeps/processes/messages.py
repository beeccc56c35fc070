"""What passes between the service and its helpers: orders one way, and a status the other."""

import signal
from dataclasses import dataclass
from pathlib import Path

from depthsweep.sweeps.domain.hardware import Node, Resources
from depthsweep.trainers.script.environments.starter import Starter

DRAIN_SIGNAL = signal.SIGUSR1
"""Has a node take no more jobs, and end once it has none."""


@dataclass(frozen=True, kw_only=True)
class NodeOrders:
    address: str | None
    """The head's. With none, the node is a whole cluster that no other can join."""
    cpus: int | None
    gpus: int | None
    head: bool = False
    ip: str | None = None
    """Where other nodes reach this one; by default, where the head sees it."""
    survey_seconds: float = 0.5


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """A Ray cluster as one of its nodes sees it."""

    address: str
    node_id: str
    node_folder: Path
    nodes: list[Node]
    all_ours: bool = False
    """Whether we started every node that runs jobs, so that each knows of the fork server."""
    may_autoscale: bool = False
    """Whether its head is not one of ours, which have no autoscaler."""

    @property
    def own_node(self) -> Node:
        return next(node for node in self.nodes if node.id == self.node_id)

    @property
    def demand_file(self) -> Path:
        """Where the service tells its node, as JSON, of the workers that sweeps are waiting for."""
        return self.node_folder / "demand.json"


@dataclass(frozen=True, kw_only=True)
class DriverOrders:
    sweep_id: str
    lease_token: str
    resources: Resources
    cluster: Cluster
    home: Path
    database_url: str
    storage_url: str
    checkpoint_seconds: float
    starter: Starter | None = None


@dataclass(frozen=True, kw_only=True)
class MlflowOrders:
    store: str
    artifacts: Path
    port: int
    token: str | None = None
    """If set, it asks for this or for a user's, which it looks up in the ledger."""
    ledger_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class MirrorOrders:
    home: Path
    database_url: str
    storage_url: str
    tracking_uri: str
    own_store: bool
    only: str | None
    """The one sweep to mirror, or None for all."""
    dashboard_url: str = "http://127.0.0.1:8000"


@dataclass(frozen=True, kw_only=True)
class CopyOrders:
    """Has a helper fork itself. The copy's lifeline follows, as a file descriptor."""

    mark: str
    """Of the copy's `Family`."""
    log_file: Path


@dataclass(frozen=True)
class LogOrders:
    """Where a helper that was started with no log writes from now on."""

    log_file: Path


@dataclass(frozen=True)
class Born:
    """A copy's first message."""

    pid: int


@dataclass(frozen=True)
class Ended:
    """The last message on a copy's lifeline. The original sends it."""

    status: int


@dataclass(frozen=True, kw_only=True)
class Status:
    """Each replaces the one before."""

    working: bool = False
    error: str | None = None
    cluster: Cluster | None = None
    refused: bool = False
    """Of a node: the cluster will not have it, and trying again will not change that."""
