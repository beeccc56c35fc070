"""A sweep's folder of results in the home: its curves, tables and report. Needs no MLflow."""

import json
import logging
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import leases, outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.jobs import under_lease
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.report.exports import conclusions_table, make_view
from depthsweep.sweeps.report.files import curve_files, curve_metrics, overview
from depthsweep.sweeps.report.tables import replicate_table
from depthsweep.sweeps.storage.files import Storage, replacing

_MOST_CORES = 4


@dataclass
class Manifest:
    """Written after the files. It says what there is to upload to MLflow."""

    version: str = ""
    files: list[str] = field(default_factory=list)
    curves: list[tuple[str, int, float]] = field(default_factory=list)
    """The name, step and value of each point of an ended sweep's curves."""
    error: str | None = None
    finding: str = ""

    def is_current(self, sweep: Sweep) -> bool:
        return _version(sweep) in ("", self.version)


def _version(sweep: Sweep) -> str:
    """Changes whenever the files would. Empty while there is nothing to draw."""
    if sweep.state.ended:
        return f"revision {sweep.revision}"
    return ", ".join(f"{n} {s}" for s, n in sweep.counts.items() if n and TrialState(s).ended)


def paths(home: Path, sweep_id: str) -> tuple[Path, Path, Path]:
    """The folder of results, its manifest, and the folder in which a model is unpacked."""
    root = home / "results"
    return root / sweep_id, root / f".{sweep_id}.json", root / f".{sweep_id}.model"


def read_manifest(home: Path, sweep_id: str) -> Manifest:
    """An empty one if any of the files is gone, so that they are written again."""
    folder, path, _ = paths(home, sweep_id)
    with suppress(OSError, ValueError):
        found = Manifest(**json.loads(path.read_bytes()))
        if all((folder / name).exists() for name in found.files):
            return found
    return Manifest()


def lease_name(sweep_id: str) -> str:
    return f"results/{sweep_id}"


def update(orders: MirrorOrders, sweep: outbox.UnmirroredSweep) -> bool:
    """Write the sweep's result files or, if it is deleted, remove all that it stored."""
    work = _remove if sweep.deleted else _write
    with closing(Database(orders.database_url)) as db:
        return under_lease(db, lease_name(sweep.id), lambda: work(db, orders, sweep.id))


def _remove(db: Database, orders: MirrorOrders, sweep_id: str) -> bool:
    if leases.driver(sweep_id) in leases.held(db):
        return False
    folder, manifest, model = paths(orders.home, sweep_id)
    for path in (folder, model, orders.home / "mlartifacts" / sweep_id):
        shutil.rmtree(path, ignore_errors=True)
    manifest.unlink(missing_ok=True)
    Storage(orders.storage_url, sweep_id).remove()
    return True


def _write(db: Database, orders: MirrorOrders, sweep_id: str) -> bool:
    sweep = reading.sweep(db, sweep_id)
    if read_manifest(orders.home, sweep_id).is_current(sweep):
        return True
    folder, path, _ = paths(orders.home, sweep_id)
    for draft in folder.rglob("*.part"):  # A killed writer left it.
        draft.unlink()
    manifest = Manifest(_version(sweep))
    try:
        _draw(db, sweep, folder, manifest)
    except (OSError, SweepError, BrokenExecutor):
        raise
    except Exception as error:  # Trying again would fail again.
        logging.exception("cannot draw the results of sweep %s", sweep.id)
        manifest.error = repr(error)
    with replacing(path) as file:
        file.write(json.dumps(vars(manifest)).encode())
    return True


def _draw(db: Database, sweep: Sweep, folder: Path, manifest: Manifest) -> None:
    """The curves, and at the end the rest."""

    def save(name: str, content: bytes) -> None:
        with replacing(folder / name) as file:
            file.write(content)
        manifest.files.append(name)

    final = sweep.state.ended
    save("spec.json", json.dumps(sweep.spec, indent=2).encode())
    found = results.gather(db, sweep, with_epochs=final, with_importance=final)
    with _parallel_map() as each:
        exhibits = page.exhibits(found, each) if final else None
        for name, content in (curves := curve_files(sweep, found.trials, found.axes)).items():
            save(name, content)
        save(
            "overview.png",
            overview(curves) or make_view("curves", found).figures(["png"], dpi=100)["png"],
        )
        save("trials.csv", make_view("trials", found).table.csv())
        if final:
            save("replicates.csv", replicate_table(found.trials).csv())
            name, table = conclusions_table(found)
            save(f"{name}.csv", table.csv())
            save(f"{name}.tex", table.tex())
            if name == "versus":
                for kind, figure in make_view("budget", found).figures(["png", "pdf"]).items():
                    save(f"budget.{kind}", figure)
            manifest.finding = finding(sweep, found.trials)
            save("report.html", page.render(found, exhibits).encode())
            manifest.curves = list(curve_metrics(sweep, found.trials, found.axes))


@contextmanager
def _parallel_map() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that starts at once, on several cores. Someone is usually waiting for the report."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    if cores == 1:
        yield map
        return
    with ProcessPoolExecutor(min(cores, _MOST_CORES), multiprocessing.get_context("fork")) as pool:
        yield pool.map
