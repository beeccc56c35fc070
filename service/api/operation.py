"""For the operator: probes, the cluster's use, draining, and Prometheus metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from depthsweep.service.api.deps import TheService
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import outbox, reading, users
from depthsweep.sweeps.spec.model import spec_of

router = APIRouter(tags=["operation"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def readyz(service: TheService) -> dict[str, str]:
    """The ledger and Ray are up, and MLflow has started; 503 otherwise.

    MLflow going down later does not count, since training goes on without it.
    """
    # Anyone may ask this, so it names the part and no more.
    try:
        service.db.ping()
    except Unavailable:
        raise Unavailable("the ledger's database is down") from None
    if service.supervisor.nodes() is None:
        raise Unavailable("Ray is not up")
    if not service.supervisor.mlflow_has_started:
        raise Unavailable("MLflow has not started; /cluster has the cause if it fails to")
    return {"status": "ready"}


@router.get("/cluster")
def cluster(service: TheService) -> schemas.Cluster:
    """The nodes, their use, and each active sweep's share."""
    nodes = service.supervisor.nodes()
    shares = [
        schemas.Share(
            sweep_id=sweep.id,
            name=sweep.name,
            owner=sweep.owner,
            state=sweep.state,
            priority=spec_of(sweep).priority,
            slots=sweep.slots,
            running=sweep.counts[TrialState.RUNNING],
        )
        for sweep in reading.active_sweeps(service.db)
    ]
    return schemas.Cluster(
        ready=nodes is not None,
        reason=service.supervisor.cluster_trouble(),
        drain=service.supervisor.drain_state,
        mirror_error=service.supervisor.mirror_trouble(),
        mirror_lag=outbox.mirror_lag(service.db),
        nodes=nodes or [],
        sweeps=shares,
    )


@router.post("/cluster/drain")
def drain(service: TheService) -> schemas.Cluster:
    """Start no more jobs until a restart. Running ones save, or finish if they cannot resume."""
    service.supervisor.drain()
    return cluster(service)


@router.delete("/cluster/drain")
def undrain(service: TheService) -> schemas.Cluster:
    """Run sweeps again."""
    service.supervisor.undrain()
    return cluster(service)


@router.get("/metrics", response_class=Response)
def metrics(service: TheService) -> Response:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="depthsweep", registry=registry)

    for name, counts in zip(("sweeps", "trials"), reading.state_counts(service.db), strict=True):
        by_state = gauge(name, f"The {name} in each state", "state")
        for state, count in counts.items():
            by_state.labels(state).set(count)
    nodes, accounts = service.supervisor.nodes() or [], users.accounts(service.db).values()
    gauge("nodes", "Nodes in the cluster; 0 while Ray is down").set(len(nodes))
    for name in ("cpus", "cpus_used", "gpus", "gpus_used"):
        gauge(name, "Summed over the nodes").set(sum(getattr(node, name) for node in nodes))
    gauge("gpus_faulty", "GPUs that are out of use").set(sum(len(n.gpu_faults) for n in nodes))
    for name in ("cpu_hours", "gpu_hours"):
        by_user = gauge(name, "What each user's jobs have held so far", "user")
        for account in accounts:
            by_user.labels(account.name).set(getattr(account, name))
    lag = outbox.mirror_lag(service.db)
    gauge("unmirrored_sweeps", "Sweeps of which MLflow has less than the ledger").set(lag.sweeps)
    gauge("unmirrored_trials", "Trials whose run is missing or out of date").set(lag.trials)
    gauge("mirror_lag_seconds", "The age of the oldest change that MLflow lacks").set(lag.seconds)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
