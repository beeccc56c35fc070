"""What passes between the service and its helpers: orders one way, and a status the other."""

from dataclasses import dataclass
from pathlib import Path

from depthsweep.sweeps.scheduling.sharing import Node, Resources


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


@dataclass(frozen=True, kw_only=True)
class MlflowOrders:
    store: str
    artifacts: Path
    port: int


@dataclass(frozen=True, kw_only=True)
class MirrorOrders:
    home: Path
    database_url: str
    storage_url: str
    tracking_uri: str
    own_store: bool
    only: str | None
    """The one sweep to mirror, or None for all."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """Each replaces the one before."""

    working: bool = False
    error: str | None = None
    cluster: Cluster | None = None
    refused: bool = False
    """Of a node: the cluster will not have it, and trying again will not change that."""
    needs_whole_gpu: bool = False
    """Of a driver: one of its jobs ran out of memory on part of a GPU."""
