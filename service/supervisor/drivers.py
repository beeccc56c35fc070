"""Gives each active sweep its share of the cluster, and a driver while it has one."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import starters
from depthsweep.service.submission import member_code
from depthsweep.service.supervisor import claims
from depthsweep.service.supervisor.child import Child
from depthsweep.service.supervisor.spare import SpareDriver
from depthsweep.sweeps.domain.errors import Conflict, NotFound, StorageError
from depthsweep.sweeps.domain.hardware import Node, Resources
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.driver.policy import demand
from depthsweep.sweeps.ledger import control, leases, reading, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.processes.messages import Cluster, DriverOrders
from depthsweep.sweeps.scheduling import sharing
from depthsweep.sweeps.scheduling.sharing import ResourceClaim
from depthsweep.sweeps.scheduling.turns import Turns
from depthsweep.sweeps.scheduling.waiting import why_waiting
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers import clock

STOPPED = "the service was stopped"
_HURRIED_SECONDS = 5.0
"""What jobs have to save in, even when the service must stop at once."""
_FAILURES_TO_PAUSE = 5
_STARTING_SECONDS = 10.0
_UNWANTED_SECONDS = clock.patience(15.0)
_HEALTHY_SECONDS = 120.0
log = logging.getLogger(__name__)


@dataclass
class _Driver:
    child: Child
    resources: Resources
    gpus: float
    """The cluster's GPUs when `resources` was settled."""
    started_at: float
    wanted_at: float
    """When its sweep was last seen to be active, and its lease to be held."""


class Drivers:
    def __init__(self, settings: Settings, db: Database, start: Callable[[], Child]) -> None:
        self._settings = settings
        self._db = db
        self._running: dict[str, _Driver] = {}
        self._failures: Counter[str] = Counter()
        self._separated: dict[tuple[str, bool], bool] = {}
        """Whether each sweep may run only on nodes that keep its code apart."""
        self._watch_clock = clock.LoopClock(longest_gap=_UNWANTED_SECONDS / 3)
        """Leaves out the time for which we could not look, because the database was down."""
        self._turns = Turns(clock.now())
        self._spare = SpareDriver(start)

    @property
    def steady(self) -> bool:
        """Whether sweeps run, and all of them are past their start."""
        now, drivers = clock.now(), self._running.values()
        return bool(drivers) and all(now - d.started_at > _STARTING_SECONDS for d in drivers)

    @property
    def idle(self) -> bool:
        return not self._running

    def tick(
        self,
        cluster: Cluster | None,
        trouble: str | None,
        only: str | None,
        drained: str | None = None,
    ) -> None:
        """`cluster` is None while it is down, and `trouble` then says why.

        While the service is `drained`, no sweep has a slot, and they all give that as the reason.
        """
        self._reap(cluster_up=cluster is not None)
        nodes = cluster.nodes if cluster else []
        sweeps = [s for s in reading.active_sweeps(self._db) if only in (None, s.id)]
        held = leases.held(self._db)  # Second, as a `run` holds one before its sweep exists.
        self._end_unwanted({s.id for s in sweeps}, held)
        elsewhere = {
            s.id for s in sweeps if leases.driver(s.id) in held or held.get(leases.starter(s.id))
        } - set(self._running)
        # Another service's sweeps count only on a cluster that the two may share.
        counted = [s for s in sweeps if self._settings.ray_address or s.id not in elsewhere]
        on_gpus = sum(claims.gpu_processes(sweep, nodes) for sweep in counted)
        owners = users.accounts(self._db) if counted else {}
        claimed = {s.id: self._claim(s, nodes, on_gpus, owners[s.owner]) for s in counted}
        in_turn = self._turns.in_order(claimed.values(), now := clock.now())
        slots = dict.fromkeys(claimed, 0) if drained else sharing.allocate(in_turn, nodes)
        self._turns.note(in_turn, slots, now)
        if cluster and cluster.may_autoscale:
            wanting = [s for s in counted if not drained and s.state is not SweepState.PAUSING]
            self._show_demand(cluster, claims.unmet(wanting, claimed, slots))
        for sweep in sweeps:
            may_be_anothers = held.get(leases.STARTING) and sweep.id not in self._running
            if sweep.id in elsewhere or may_be_anothers:
                continue
            granted, resources = slots[sweep.id], claimed[sweep.id].resources
            with suppress(NotFound):
                if not granted and sweep.state is SweepState.QUEUED:
                    self._dismiss(sweep.id)
                if sweep.id in self._running:
                    if granted != sweep.slots:
                        control.grant(self._db, sweep.id, granted)
                elif granted and cluster:
                    self._launch(sweep, granted, resources, cluster)
                else:
                    reason = (
                        drained or trouble or why_waiting(claimed[sweep.id], in_turn, slots, nodes)
                    )
                    if sweep.state is not SweepState.QUEUED or sweep.reason != reason:
                        control.park(self._db, sweep.id, reason)

    def _claim(
        self, sweep: Sweep, nodes: Sequence[Node], on_gpus: float, owner: User
    ) -> ResourceClaim:
        key = sweep.id, owner.admin  # The owner's role may change.
        if key not in self._separated:
            self._separated[key] = member_code.needs_separation(
                self._settings, self._db, owner, spec_of(sweep), sweep.code
            )
        separated = self._separated[key]
        resources = claims.resources_of(sweep, nodes, on_gpus, owner, separated)
        workers = 0 if sweep.state is SweepState.PAUSING else None
        if driver := self._running.get(sweep.id):
            # A driver keeps its resources for life, so others take another driver. With no
            # slots, this one leaves once that loses no work.
            gpus_changed = _gpus(nodes) != driver.gpus
            if resources != driver.resources and spec_of(sweep).is_script:
                gains_gpus = resources.gpus and not driver.resources.gpus
                if gains_gpus or sharing.why_unschedulable(driver.resources, nodes):
                    workers = 0
            elif resources != driver.resources and (
                gpus_changed or resources.gpus < driver.resources.gpus
            ):
                workers = 0
            resources = driver.resources
        return ResourceClaim(
            sweep_id=sweep.id,
            resources=resources,
            priority=spec_of(sweep).priority,
            demand=demand(sweep, on_gpu=resources.gpus > 0) if workers is None else workers,
            owner=owner,
            workers=sweep.workers,
            slots=sweep.slots,
        )

    def _show_demand(self, cluster: Cluster, wanted: list[Resources]) -> None:
        text, file = json.dumps([astuple(each) for each in wanted]), cluster.demand_file
        if text != (file.read_text() if file.exists() else "[]"):
            file.with_suffix(".new").write_text(text)
            file.with_suffix(".new").replace(file)

    def _end_unwanted(self, active: set[str], held: Container[str]) -> None:
        """A driver at work leaves by itself when its sweep stops, and holds its lease until then.

        One that is still starting would take seconds to find out, while the next starts beside it.
        """
        now = self._watch_clock()
        for sweep_id, driver in list(self._running.items()):
            # A driver cannot renew its lease before its imports are done.
            keeps_lease = leases.driver(sweep_id) in held or not driver.child.has_loaded
            if sweep_id not in active and not driver.child.message.working:
                self._dismiss(sweep_id)
            elif sweep_id in active and keeps_lease:
                driver.wanted_at = now
            elif now - driver.wanted_at > _UNWANTED_SECONDS:
                self._dismiss(sweep_id)

    def _dismiss(self, sweep_id: str) -> None:
        """Which is no failure of the driver's."""
        if driver := self._running.pop(sweep_id, None):
            driver.child.kill()
            log.info("a driver was dismissed", extra={"sweep": sweep_id})

    def _launch(self, sweep: Sweep, slots: int, resources: Resources, cluster: Cluster) -> None:
        try:
            starter = (
                starters.starter_of(self._settings, sweep) if spec_of(sweep).is_script else None
            )
        except (Conflict, NotFound, StorageError) as error:
            with suppress(Conflict):
                control.pause(self._db, sweep.id, str(error))
            return
        child = self._spare.next_driver()
        lease = leases.acquire(self._db, leases.driver(sweep.id), child.pid)
        if lease is None:
            return
        control.grant(self._db, sweep.id, slots)
        self._spare.take()
        orders = DriverOrders(
            sweep_id=sweep.id,
            lease_token=lease.token,
            resources=resources,
            cluster=cluster,
            home=self._settings.home,
            database_url=self._settings.ledger_url,
            storage_url=self._settings.storage_url,
            checkpoint_seconds=self._settings.checkpoint_seconds,
            starter=starter,
        )
        child.order(orders)
        self._running[sweep.id] = _Driver(
            child, resources, _gpus(cluster.nodes), clock.now(), self._watch_clock()
        )
        log.info("a driver started", extra={"sweep": sweep.id, "pid": child.pid, "slots": slots})

    def keep_spare(self, at_once: bool) -> None:
        # Not while a sweep starts up, when its workers need the cores for their own imports.
        if at_once or self.steady or not self._running:
            self._spare.replace_if_used()

    def _reap(self, cluster_up: bool) -> None:
        for sweep_id, driver in list(self._running.items()):
            child = driver.child
            if child.status is None and cluster_up:
                continue
            child.kill()
            del self._running[sweep_id]
            log.info("a driver ended", extra={"sweep": sweep_id, "status": child.status})
            error = child.message.error
            if child.status and not child.message.working:
                error = error or f"it ended with status {child.status}; see logs/driver.log"
            if not error or clock.now() - driver.started_at > _HEALTHY_SECONDS:
                del self._failures[sweep_id]
            if error and cluster_up:
                self._count_failure(sweep_id, error)

    def _count_failure(self, sweep_id: str, error: str) -> None:
        log.error("a driver failed", extra={"sweep": sweep_id, "cause": error})
        self._failures[sweep_id] += 1
        if self._failures[sweep_id] >= _FAILURES_TO_PAUSE:
            del self._failures[sweep_id]
            with suppress(Conflict, NotFound):
                control.pause(self._db, sweep_id, f"its driver keeps failing: {error}")

    def stop(self, hurry: threading.Event) -> None:
        """Jobs save what they can, and stop. The sweeps go on when a service next starts."""
        for driver in self._running.values():
            driver.child.ask_to_leave()
        deadline = clock.now() + _HURRIED_SECONDS
        for driver in self._running.values():
            while driver.child.status is None and clock.now() < deadline:
                time.sleep(0.05)
            driver.child.stop(hurry)
        self._spare.end()
        for sweep_id in self._running:
            with suppress(NotFound):
                control.park(self._db, sweep_id, STOPPED)


def _gpus(nodes: Sequence[Node]) -> float:
    return sum(node.gpus for node in nodes)
