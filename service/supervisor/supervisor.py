"""Starts Ray, MLflow and the mirror, keeps them alive, and stops them all."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.service.home.backups import hold
from depthsweep.service.home.ledger import take_back_from_slurm
from depthsweep.service.home.loans import Loan
from depthsweep.service.presentation.links import for_asker
from depthsweep.service.submission import uploads
from depthsweep.service.supervisor import chores
from depthsweep.service.supervisor.child import Child, Helper
from depthsweep.service.supervisor.drivers import STOPPED, Drivers
from depthsweep.service.supervisor.ray_helpers import RayHelpers
from depthsweep.sweeps.domain.errors import Conflict, StorageError, Unavailable
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.processes.messages import MirrorOrders, MlflowOrders
from depthsweep.trainers import clock

DEFAULT_MLFLOW_PORT = 5000
ANSWER_SECONDS = 5.0
_DRAINED = "the service is drained; the sweep goes on once that is restarted"
_TICK_SECONDS = 0.25
_STEADY_SECONDS = 1.0
"""The tick while trials train, from which every look at the ledger takes time."""
_CHORE_SECONDS, _RARE_CHORE_SECONDS = 1.0, 3600.0
_HOLD_CHECK_SECONDS, _SLURM_SECONDS = 5.0, 60.0
log = logging.getLogger(__name__)


class Supervisor:
    """With no `mlflow_port` and no outside server, the mirror writes to MLflow's store itself."""

    def __init__(
        self,
        settings: Settings,
        db: Database,
        *,
        mlflow_port: int | None = None,
        reused: bool = False,
        ray_helpers: RayHelpers | None = None,
    ) -> None:
        self._reused = reused
        self._settings = settings
        self._db = db
        self._port = None if settings.mlflow_tracking_uri else mlflow_port
        self._local_mlflow = f"http://127.0.0.1:{mlflow_port or DEFAULT_MLFLOW_PORT}"
        self._mlflow_token = settings.token if self._port else None
        self._only: str | None = None
        self._ray_helpers = ray_helpers or RayHelpers(settings)
        self._cluster = Helper("ray", self._ray_helpers.start_node)
        self._mlflow = Helper("mlflow", self._start_mlflow)
        self._mirror = Helper("mirror", self._start_mirror)
        self.mlflow_has_started = False
        self._own_nodes: list[Node] | None = None
        self._drivers: Drivers | None = None
        self._drain_reason: str | None = None
        """What sweeps say while the service starts no jobs."""
        self._is_idle = True
        """Whether the last look at the sweeps was one under a drain, and found no driver."""
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()
        self.news = threading.Event()
        """Set to have the sweeps looked at now, rather than at the next tick."""
        self.hurry = threading.Event()
        """Set to have `stop` kill what it would wait for."""

    @property
    def mlflow_url(self) -> str:
        """Where a user's browser finds MLflow."""
        url, uri = self._settings.mlflow_url, self._settings.mlflow_tracking_uri
        if url is None and uri and uri.get_secret_value().startswith("http"):
            url = str(httpx.URL(uri.get_secret_value()).copy_with(userinfo=b""))
        return for_asker(url or self._local_mlflow).rstrip("/")

    def nodes(self) -> list[Node] | None:
        """None while the cluster is down."""
        cluster = self._cluster.message.cluster
        return cluster.nodes if cluster else None

    def fixed_nodes(self, patience: float = 90.0) -> list[Node] | None:
        """The nodes of our own cluster, which no other can join; None for an outside cluster."""
        if self._settings.ray_address:
            return None
        deadline = clock.now() + patience
        # They are the same after a restart of Ray, so only its first start is waited for.
        while (nodes := self.nodes() or self._own_nodes) is None:
            failed = clock.now() > deadline or self._cluster.failures > 2
            if failed or self._stopping.wait(0.02):
                raise Unavailable(self.cluster_trouble())
        self._own_nodes = nodes
        return nodes

    def cluster_trouble(self) -> str | None:
        if self.nodes() is not None:
            return None
        cause = self._cluster.error
        return f"Ray is down: {cause}; see {self._log_file('ray')}" if cause else "Ray is starting"

    def mirror_trouble(self) -> str | None:
        helper = self._mirror if self.mlflow_has_started else self._mlflow
        if helper.message.working:
            return helper.message.error
        return helper.error and f"{helper.error}; see {self._log_file(helper.name)}"

    def mlflow_is_up(self) -> bool:
        """Of the server that we start, if we start one."""
        if self._port is None:
            return True
        with suppress(httpx.HTTPError):
            # It is plain HTTP. To load the certificates would take 70 ms at each of many tries.
            url = f"{self._local_mlflow}/health"
            answer = httpx.get(url, timeout=2, trust_env=False, verify=False)
            return answer.status_code == (401 if self._mlflow_token else 200)
        return False

    def mlflow_hangs(self) -> bool:
        """Of an outside server. The mirror would take a minute to find that out."""
        uri = self._settings.mlflow_tracking_uri
        try:
            if uri and uri.get_secret_value().startswith("http"):
                httpx.get(f"{uri.get_secret_value().rstrip('/')}/health", timeout=ANSWER_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return isinstance(error, httpx.TimeoutException)
        return False

    def start_cluster(self) -> None:
        """Start Ray, which takes seconds, without running any sweep yet."""
        self._drivers = Drivers(self._settings, self._db, self._ray_helpers.start_driver)
        self._every(_TICK_SECONDS, self._cluster.keep_alive)

    def start_sweeps(self, only: str | None = None) -> None:
        """Run all of the ledger's sweeps, or `only` one. If `reused`, it takes several in turn."""
        if only:  # It runs here now, so its further work no longer goes to Slurm.
            Loan(self._settings, only).forget()
        self._only, earlier = only, self._only
        if earlier:
            self.news.set()
            return
        self._every(_TICK_SECONDS, self._drive, self.news)
        self._every(_TICK_SECONDS, self._keep_mirror)
        settings, db = self._settings, self._db
        self._every(_CHORE_SECONDS, lambda: chores.pause_if_disk_is_full(settings, db, self._only))
        self._every(_CHORE_SECONDS, lambda: chores.remove_checkpoints(settings, db))
        self._every(_CHORE_SECONDS, self.call_webhooks)
        self._every(_HOLD_CHECK_SECONDS, lambda: hold.release_abandoned(db, settings.storage_url))
        self._every(_RARE_CHORE_SECONDS, lambda: uploads.remove_unused(settings))
        self._every(_SLURM_SECONDS, lambda: take_back_from_slurm(settings, db))

    def call_webhooks(self) -> None:
        chores.call_webhooks(self._settings, self._db, self._only, self.mlflow_url)

    def drain(self, *, to_stop: bool = False) -> None:
        """Take every sweep's slots away. The sweeps stay active, so the next service runs them."""
        if to_stop or self._drain_reason is None:
            self._drain_reason = STOPPED if to_stop else _DRAINED
        self.news.set()

    def undrain(self) -> None:
        if self._drain_reason == STOPPED:
            raise Conflict("the service is stopping; its sweeps go on once it is started again")
        self._drain_reason = None
        self.news.set()

    @property
    def drain_state(self) -> Literal["draining", "drained"] | None:
        if self._drain_reason is None:
            return None
        return "drained" if self._is_idle else "draining"

    def stop(self) -> None:
        """Stops jobs at once, so drain first to lose none."""
        self.stop_drivers()
        if self._mirror.child:  # It finishes its work while Ray stops.
            self._mirror.child.ask_to_leave()
        for helper in (self._cluster, self._mirror, self._mlflow):
            if helper.child:
                helper.child.stop(self.hurry)

    def stop_drivers(self) -> None:
        """The first half of `stop`, after which Ray is still up."""
        self._stopping.set()
        self.news.set()
        for thread in self._threads:
            thread.join()
        drivers, self._drivers = self._drivers, None
        if drivers:
            with suppress(Unavailable):
                drivers.stop(self.hurry)

    def _every(
        self, seconds: float, task: Callable[[], float | None], wake: threading.Event | None = None
    ) -> None:
        """A task may return another time to wait for its next turn. `wake` cuts a wait short."""

        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    wait = task() or seconds
                except Exception as error:
                    expected = isinstance(error, Unavailable | StorageError | OSError)
                    log.warning(
                        "supervision failed, and will be retried: %s", error, exc_info=not expected
                    )
                    wait = 2.0
                if (wake or self._stopping).wait(wait) and wake:
                    wake.clear()

        self._threads.append(threading.Thread(target=repeat, daemon=True))
        self._threads[-1].start()

    def _drive(self) -> float | None:
        assert self._drivers is not None
        cluster, drained = self._cluster.message.cluster, self._drain_reason
        if drained is None:  # This look may start a driver, even if a drain begins meanwhile.
            self._is_idle = False
        try:
            self._drivers.tick(cluster, self.cluster_trouble(), self._only, drained)
        finally:
            self._is_idle = drained is not None and self._drivers.idle
        if self._only is None or self._reused:
            self._drivers.keep_spare(at_once=self._reused)
        return _STEADY_SECONDS if self._drivers.steady else None

    def _keep_mirror(self) -> None:
        if self._port is not None:
            self._mlflow.keep_alive()
        self.mlflow_has_started = self.mlflow_has_started or self.mlflow_is_up()
        # It also writes the result files, so with work to do it does not wait for MLflow.
        if self.mlflow_has_started or outbox.unmirrored_sweeps(self._db):
            self._mirror.keep_alive()

    def _log_file(self, name: str) -> Path:
        return self._settings.home / "logs" / f"{name}.log"

    def _start_mlflow(self) -> Child:
        assert self._port is not None
        child = Child("depthsweep.sweeps.mirror.server", {}, self._log_file("mlflow"))
        store, artifacts = self._settings.own_mlflow_store, self._settings.home / "mlartifacts"
        token = self._mlflow_token.get_secret_value() if self._mlflow_token else None
        access = {"token": token, "ledger_url": self._settings.ledger_url}
        child.order(MlflowOrders(store=store, artifacts=artifacts, port=self._port, **access))
        return child

    def _start_mirror(self) -> Child:
        settings = self._settings
        variables = outside_mlflow.client_variables(settings) | {"OMP_NUM_THREADS": "1"}
        if self._mlflow_token:  # As a password, or one meant for another MLflow would win over it.
            variables["MLFLOW_TRACKING_USERNAME"] = "depthsweep"
            variables["MLFLOW_TRACKING_PASSWORD"] = self._mlflow_token.get_secret_value()
        child = Child("depthsweep.sweeps.mirror.process", variables, self._log_file("mirror"))
        own = self._local_mlflow if self._port else settings.own_mlflow_store
        outside = settings.mlflow_tracking_uri
        orders = MirrorOrders(
            home=settings.home,
            database_url=settings.ledger_url,
            storage_url=settings.storage_url,
            tracking_uri=outside.get_secret_value() if outside else own,
            own_store=outside is None,
            only=None if self._reused else self._only,
            dashboard_url=settings.public_url or MirrorOrders.dashboard_url,
        )
        child.order(orders)
        return child
