"""One sweep run to its end with no server: the same supervisor, limited to that sweep."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from logging.handlers import RotatingFileHandler
from types import FrameType
from typing import Self

from depthsweep.service.config.logs import LOG_BYTES, send_logs_to
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.presentation import changes, schemas
from depthsweep.service.runtime.claiming import Claimed, claim
from depthsweep.service.submission import submission
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.spec.plan import Plan

_EVENT_POLL_SECONDS = 0.25
_MIRROR_POLL_SECONDS = 0.1
_MIRROR_PATIENCE_SECONDS = 15.0


class Embedded:
    """Ray runs inside the `with` block. A signal pauses the sweep; a second one stops at once."""

    def __init__(self, settings: Settings, *, reused: bool = False) -> None:
        """One that is `reused` runs several sweeps in turn, and keeps ready for the next."""
        self.settings = settings
        self.db = open_ledger(settings)
        self.supervisor = Supervisor(settings, self.db, reused=reused)
        self.interrupted = threading.Event()
        self.started: list[str] = []
        self._claim = ExitStack()

    def log_handler(self) -> RotatingFileHandler:
        (self.settings.home / "logs").mkdir(exist_ok=True)
        log = self.settings.home / "logs" / "run.log"
        return RotatingFileHandler(log, maxBytes=LOG_BYTES, backupCount=1)

    def __enter__(self) -> Self:
        send_logs_to(self.log_handler())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        self.supervisor.start_cluster()
        return self

    def __exit__(self, *_: object) -> None:
        with self._claim:
            self.supervisor.stop()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        first = not self.interrupted.is_set()
        self.interrupted.set()
        if not first:
            self.supervisor.hurry.set()
        elif not self.started:
            raise KeyboardInterrupt

    def start_sweep(self, plan: Plan, *, fresh: bool, same_variables: bool = False) -> Claimed:
        """Start the plan's sweep, which is this process's alone until `let_go`."""
        if (nodes := self.supervisor.fixed_nodes()) is not None:
            submission.check_resources(plan.spec, nodes)
        claimed = self._claim.enter_context(
            claim(self.settings, self.db, plan, fresh=fresh, same_variables=same_variables)
        )
        self.started.append(claimed.sweep_id)
        self.supervisor.start_sweeps(only=claimed.sweep_id)
        return claimed

    def let_go(self) -> None:
        self._claim.close()

    def show(self, sweep_id: str) -> schemas.Sweep:
        return schemas.Sweep.of(reading.sweep(self.db, sweep_id), self.supervisor.mlflow_url)

    def events(self, sweep_id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        """Each change, until a signal comes."""
        seen = None
        while not self.interrupted.is_set():
            sweep, events = changes.since(self.db, sweep_id, seen, self.supervisor.mlflow_url)
            yield from events
            seen = sweep.revision
            time.sleep(_EVENT_POLL_SECONDS)

    def pause(self, sweep_id: str) -> None:
        with suppress(Conflict):
            control.pause(self.db, sweep_id, "interrupted")

    def wait_for_mirror(self, sweep_id: str) -> str | None:
        """Until MLflow has everything. If it fails, only for the result files; returns why."""
        working_at = time.monotonic()
        while not self.show(sweep_id).mirrored and not self.interrupted.is_set():
            trouble = self.supervisor.mirror_trouble()
            if not trouble and self.supervisor.mlflow_hangs():
                trouble = "it does not answer"
            manifest = result_files.read_manifest(self.settings.home, sweep_id)
            if trouble and manifest.is_current(reading.sweep(self.db, sweep_id)):
                return trouble
            if not trouble or result_files.lease_name(sweep_id) in leases.held(self.db):
                working_at = time.monotonic()
            elif time.monotonic() - working_at > _MIRROR_PATIENCE_SECONDS:
                return trouble  # The files cannot be written either.
            time.sleep(_MIRROR_POLL_SECONDS)
        return None
