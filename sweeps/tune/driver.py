"""The driver process: one for each running sweep, since Tune allows one Tuner to a Ray job.

It starts before there is a sweep for it, and has its imports done when the orders come.
"""

import logging
import os
import sys
import threading
from pathlib import Path
from typing import Any

from depthsweep.sweeps import lifeline
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.errors import Unavailable
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.progress import Dismissed, Progress
from depthsweep.sweeps.sharing import Need
from depthsweep.sweeps.storage import StorageError
from depthsweep.sweeps.tune.cluster import connect
from depthsweep.sweeps.tune.tuner import run_trials
from depthsweep.trainers.data.store import DataStore

GRACE_SECONDS = 30.0
"""How long trials get to reach the end of an epoch and save, when the service stops."""


def drive(orders: dict[str, Any], leaving: threading.Event) -> None:
    db = Database(orders["database_url"], patience=600)
    lease = leases.Lease(**orders["lease"])
    progress = Progress(db, orders["sweep_id"], lease)
    with leases.kept_alive(db, lease, on_loss=lifeline.end_group):
        try:
            need = Need(**orders["need"])
            conductor = Conductor(progress, need, orders["storage"], orders["checkpoint_seconds"])
        except StorageError as error:
            progress.halt(str(error))
            return
        info = conductor.sweep.data
        store = DataStore(Path(orders["home"]), None)
        data = store.load(info.fingerprint) if info and info.fingerprint else None
        connect(orders["ray_address"])
        run_trials(conductor, data, leaving.is_set)
        conductor.conclude()


def main() -> None:
    status = 0
    try:
        drive(*lifeline.attach(GRACE_SECONDS))
    except (Dismissed, Unavailable) as error:
        logging.warning("leaving the sweep: %s", error)
    except Exception as error:
        logging.exception("the driver failed")
        cause = str(error).strip().partition("\n")[0]
        lifeline.tell(error=f"{type(error).__name__}: {cause}")
        status = 1
    sys.stderr.flush()
    # Ray ends a job's workers with its process, at once. Its exit handlers would wait for them.
    os._exit(status)


if __name__ == "__main__":
    main()
