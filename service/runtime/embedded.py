"""One sweep run to its end with no server: the same supervisor, limited to that sweep."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from logging.handlers import RotatingFileHandler
from typing import Self

from depthsweep.service.config.logs import LOG_BYTES, send_logs_to
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.service.home.ledger import check_may_migrate, open_ledger
from depthsweep.service.presentation import changes, schemas
from depthsweep.service.runtime.claiming import Claimed, claim, claim_stored
from depthsweep.service.runtime.stopping import handle_stop_signals
from depthsweep.service.submission import submission
from depthsweep.service.supervisor.ray_helpers import RayHelpers
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.waiting_for_jobs import new_reasons
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.studies.plan import SweepPlan
from depthsweep.trainers import clock

_EVENT_POLL_SECONDS = 0.25
_YOUNG_SECONDS, _YOUNG_POLL_SECONDS = 5.0, 0.05
"""A sweep is looked at more often at first, or a short one would be noticeably longer."""
_MIRROR_POLL_SECONDS = 0.1
_MIRROR_PATIENCE_SECONDS = 15.0


class Embedded:
    """Ray runs inside the `with` block. A signal pauses the sweep; a second one stops at once."""

    def __init__(
        self, settings: Settings, ray_helpers: RayHelpers | None = None, *, reused: bool = False
    ) -> None:
        """One that is `reused` runs several sweeps in turn, and keeps ready for the next."""
        self.settings = settings
        check_may_migrate(settings)
        self.db = open_ledger(settings)
        outside_mlflow.refuse_if_unfit(settings)
        self.supervisor = Supervisor(settings, self.db, reused=reused, ray_helpers=ray_helpers)
        self.interrupted = threading.Event()
        self.started: list[str] = []
        self._claim = ExitStack()

    def log_handler(self) -> RotatingFileHandler:
        (self.settings.home / "logs").mkdir(exist_ok=True)
        log = self.settings.home / "logs" / "run.log"
        return RotatingFileHandler(log, maxBytes=LOG_BYTES, backupCount=1)

    def __enter__(self) -> Self:
        send_logs_to(self.log_handler())
        handle_stop_signals(self.interrupted, self.supervisor.hurry, self._give_up_starting)
        self.supervisor.start_cluster()
        return self

    def __exit__(self, *_: object) -> None:
        with self._claim:
            self.supervisor.stop()

    def _give_up_starting(self) -> None:
        if not self.started:
            raise KeyboardInterrupt

    def start_sweep(self, plan: SweepPlan, *, fresh: bool, same_variables: bool = False) -> Claimed:
        """Start the plan's sweep, which is this process's alone until `let_go`."""
        if (nodes := self.supervisor.fixed_nodes()) is not None:
            submission.check_resources(plan.spec, nodes)
        return self._start(
            claim(self.settings, self.db, plan, fresh=fresh, same_variables=same_variables)
        )

    def take_up(self, sweep_id: str) -> Claimed:
        """As `start_sweep`, for a sweep of the ledger that has work and no process."""
        return self._start(claim_stored(self.settings, self.db, sweep_id))

    def _start(self, claiming: AbstractContextManager[Claimed]) -> Claimed:
        claimed = self._claim.enter_context(claiming)
        self.started.append(claimed.sweep_id)
        self.supervisor.start_sweeps(only=claimed.sweep_id)
        return claimed

    def let_go(self) -> None:
        self._claim.close()

    def show(self, sweep_id: str) -> schemas.Sweep:
        return schemas.Sweep.of(reading.sweep(self.db, sweep_id), self.supervisor.mlflow_url)

    def events(self, sweep_id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        """Each change, until a signal comes."""
        seen, began = None, clock.now()
        while not self.interrupted.is_set():
            sweep, events = changes.since(self.db, sweep_id, seen, self.supervisor.mlflow_url)
            yield from events
            seen = sweep.revision
            is_young = clock.now() - began < _YOUNG_SECONDS
            time.sleep(_YOUNG_POLL_SECONDS if is_young else _EVENT_POLL_SECONDS)

    def pause(self, sweep_id: str, *, now: bool = False) -> None:
        with suppress(Conflict):
            control.pause(self.db, sweep_id, "interrupted", now=now)

    def wait_for_jobs(self, sweep_id: str) -> Iterator[str]:
        """Until the sweep has paused, or a second signal comes. Gives what it waits for."""
        said: set[str] = set()
        while (sweep := reading.sweep(self.db, sweep_id)).state is SweepState.PAUSING:
            yield from new_reasons([(sweep.id, sweep.reason)], said)
            if self.supervisor.hurry.wait(_EVENT_POLL_SECONDS):
                return

    def wait_for_mirror(self, sweep_id: str) -> str | None:
        """Until MLflow has everything. If it fails, only for the result files; returns why."""
        working_at = clock.now()
        while not self.show(sweep_id).mirrored and not self.interrupted.is_set():
            trouble = self.supervisor.mirror_trouble()
            if not trouble and self.supervisor.mlflow_hangs():
                trouble = "it does not answer"
            manifest = result_files.read_manifest(self.settings.home, sweep_id)
            if trouble and manifest.is_current(reading.sweep(self.db, sweep_id)):
                return trouble
            if not trouble or result_files.lease_name(sweep_id) in leases.held(self.db):
                working_at = clock.now()
            elif clock.now() - working_at > _MIRROR_PATIENCE_SECONDS:
                return trouble  # The files cannot be written either.
            time.sleep(_MIRROR_POLL_SECONDS)
        return None
