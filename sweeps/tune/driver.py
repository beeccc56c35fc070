"""The driver process: one for each running sweep, since Tune allows one Tuner to a Ray job.

A spare one starts before there is a sweep for it. Once its imports are done, it is forked for
each sweep.
"""

import logging
import os
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.errors import StorageError, Unavailable
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.driver.script_jobs import STARTER
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import Cluster, DriverOrders, Status
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.tune.fork_server import PY_EXECUTABLE, WANTS_TORCH
from depthsweep.sweeps.tune.pool import Pool
from depthsweep.sweeps.tune.ray_internals import connect
from depthsweep.sweeps.tune.tuner import run_jobs
from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group

GRACE_SECONDS = 30.0
"""How long jobs get to reach the end of an epoch and save, when the service stops."""


def drive(orders: DriverOrders, leaving: threading.Event) -> None:
    db = Database(orders.database_url, patience=600)
    lease = leases.Lease(leases.driver(orders.sweep_id), orders.lease_token)
    writer, storage_url = DriverWriter(db, orders.sweep_id, lease), orders.storage_url
    STARTER.set(orders.starter)
    with leases.kept_alive(db, lease, on_loss=end_own_group):
        try:
            conductor = Conductor(writer, orders.resources, storage_url, orders.checkpoint_seconds)
            code = _code_of(conductor.sweep, storage_url) if conductor.is_script else None
        except StorageError as error:
            writer.halt(str(error))
            return
        info = conductor.sweep.data
        store = DataStore(orders.home, None)
        data = store.load(info.fingerprint) if info and info.fingerprint else None
        _connect(orders.cluster, code, orders.resources, _uses_torch(conductor.sweep))
        pool = Pool(conductor, leaving.is_set, cache(lambda: lifeline.tell(Status(working=True))))
        try:
            run_jobs(conductor, pool, data, orders.cluster.node_folder)
        except Dismissed:
            conductor.charge()
            raise
        conductor.note()


def _code_of(sweep: Sweep, storage_url: str) -> bytes:
    if code := Storage(storage_url, sweep.id).read(CODE_ARCHIVE):
        return code
    raise StorageError(f"the sweep's code, {CODE_ARCHIVE}, is missing from the storage")


def _uses_torch(sweep: Sweep) -> bool:
    """Whether its workers will import it. A plug-in shows that by importing it as it loads."""
    trainer = spec_of(sweep).make_trainer()
    return isinstance(trainer, ClassifierTrainer) or "torch" in sys.modules


def _connect(cluster: Cluster, code: bytes | None, resources: Resources, torch: bool) -> None:
    environment: dict[str, Any] = {"env_vars": {"RAY_CHDIR_TO_TRIAL_DIR": "0"}}
    # In a forked worker, libraries such as numpy have settled on one thread. A script has its own.
    if cluster.all_ours and (code or resources.cpus < 2):
        environment["py_executable"] = PY_EXECUTABLE
        if torch:
            environment["env_vars"][WANTS_TORCH] = "1"
    with tempfile.TemporaryDirectory() as folder:
        if code:
            environment["working_dir"] = str(archive := Path(folder, CODE_ARCHIVE))
            archive.write_bytes(code)
        connect(cluster, environment)


def main() -> None:
    status = 0
    sys.setswitchinterval(0.0005)  # So that the searcher's thread never holds the loop up for long.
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
