"""The supervisor of a Slurm job. Its own Ray node is the head, and it starts no mirror."""

from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.supervisor import chores
from depthsweep.service.supervisor.child import Child, Helper
from depthsweep.service.supervisor.drivers import Drivers
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.processes.messages import NodeOrders
from depthsweep.sweeps.tune.environment import is_local, ray_environment

_TICK_SECONDS, _DISK_SECONDS = 0.25, 5.0


class JobSupervisor(Supervisor):
    """It leaves alone all of the home but its one sweep's files, since other machines use it."""

    def __init__(self, settings: Settings, db: Database, address: str, logs: Path) -> None:
        super().__init__(settings.model_copy(update={"ray_address": address}), db)
        self._address, self._logs = address, logs
        self._variables = ray_environment(None, single_node=is_local(address))
        self._cluster = Helper("ray", self._start_head)

    def run(self, sweep_id: str) -> None:
        self._only, settings, db = sweep_id, self._settings, self._db
        self._drivers = Drivers(settings, db, self._start_own_driver)
        self._every(_TICK_SECONDS, self._cluster.keep_alive)
        self._every(_TICK_SECONDS, self._drive, self.news)
        self._every(_DISK_SECONDS, lambda: chores.pause_if_disk_is_full(settings, db, sweep_id))

    def leave(self, reason: str) -> None:
        """Drain, with this as the sweep's reason."""
        self._drain_reason = reason
        self.news.set()

    def _log_file(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def _start_head(self) -> Child:
        child = Child("depthsweep.sweeps.tune.cluster", self._variables, self._log_file("ray"))
        child.order(NodeOrders(address=self._address, cpus=0, gpus=0, head=True))
        return child

    def _start_own_driver(self) -> Child:
        variables = self._variables | {"OMP_NUM_THREADS": "1"}
        return Child("depthsweep.sweeps.tune.driver", variables, self._log_file("driver"))
