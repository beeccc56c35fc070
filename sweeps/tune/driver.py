"""The driver process: one for each running sweep, since Tune allows one Tuner to a Ray job.

It starts before there is a sweep for it, and has its imports done when the orders come.
"""

import logging
import os
import sys
import tempfile
import threading
from pathlib import Path

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import (
    Cluster,
    DriverOrders,
    Status,
)
from depthsweep.sweeps.scheduling.sharing import Resources
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage, StorageError
from depthsweep.sweeps.tune.cluster import connect
from depthsweep.sweeps.tune.setup_worker import MAY_FORK
from depthsweep.sweeps.tune.tuner import run_trials
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group

GRACE_SECONDS = 30.0
"""How long trials get to reach the end of an epoch and save, when the service stops."""


def drive(orders: DriverOrders, leaving: threading.Event) -> None:
    db = Database(orders.database_url, patience=600)
    lease = leases.Lease(leases.driver(orders.sweep_id), orders.lease_token)
    progress = DriverWriter(db, orders.sweep_id, lease)
    with leases.kept_alive(db, lease, on_loss=end_own_group):
        try:
            need = orders.resources
            conductor = Conductor(progress, need, orders.storage_url, orders.checkpoint_seconds)
            code = _code_of(conductor.sweep, orders.storage_url)
        except StorageError as error:
            progress.halt(str(error))
            return
        info = conductor.sweep.data
        store = DataStore(orders.home, None)
        data = store.load(info.fingerprint) if info and info.fingerprint else None
        _connect(orders.cluster, code, need)
        run_trials(conductor, data, leaving.is_set)
        if conductor.crowded:
            lifeline.tell(Status(working=True, needs_whole_gpu=True))
        conductor.conclude()


def _code_of(sweep: Sweep, storage_url: str) -> bytes | None:
    if not Spec.from_json(sweep.spec).is_script:
        return None
    if code := Storage(storage_url, sweep.id).read(CODE_ARCHIVE):
        return code
    raise StorageError(f"the sweep's code, {CODE_ARCHIVE}, is missing from the storage")


def _connect(address: Cluster, code: bytes | None, need: Resources) -> None:
    if code is None:
        # In a forked worker, libraries such as numpy have settled on one thread.
        connect(address, {"env_vars": {MAY_FORK: "1"} if need.cpus < 2 else {}})
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, CODE_ARCHIVE)
        archive.write_bytes(code)
        # Workers must stay in the folder that Ray unpacks, which Tune would have them leave.
        variables = {"RAY_CHDIR_TO_TRIAL_DIR": "0"}
        connect(address, {"working_dir": str(archive), "env_vars": variables})


def main() -> None:
    status = 0
    try:
        drive(*lifeline.attach(DriverOrders, GRACE_SECONDS))
    except (Dismissed, Unavailable) as error:
        logging.warning("leaving the sweep: %s", error)
    except Exception as error:
        logging.exception("the driver failed")
        lifeline.tell(Status(error=f"{type(error).__name__}: {first_line(error)}"))
        status = 1
    sys.stderr.flush()
    # Ray ends a job's workers with its process, at once. Its exit handlers would wait for them.
    os._exit(status)
