"""A sweep's folder of results in the home: its curves, tables and report. Needs no MLflow."""

import hashlib
import json
import logging
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from depthsweep import __version__
from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import leases, outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.jobs import under_lease
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.report.exports import TABLE_FORMATS, View, make_view
from depthsweep.sweeps.report.files import curve_files, curve_metrics, overview
from depthsweep.sweeps.report.tables import replicate_table
from depthsweep.sweeps.report.wording import finding_as_markdown
from depthsweep.sweeps.storage.files import Storage, replacing
from depthsweep.sweeps.studies.kinds import study_of

_MOST_CORES = 4


def _digest_of(*packages: str) -> str:
    root = Path(__file__).parents[1]
    files = sorted(file for name in packages for file in (root / name).rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


_CONCLUDER = f"{__version__} {_digest_of('analysis', 'domain', 'studies')}"
"""The code that draws findings. An upgrade from a checkout changes it, and may keep the version."""


@dataclass
class Manifest:
    """Written after the files. It says what there is to upload to MLflow."""

    version: str = ""
    files: list[str] = field(default_factory=list)
    curves: list[tuple[str, int, float]] = field(default_factory=list)
    """The name, step and value of each point of an ended sweep's curves."""
    error: str | None = None
    finding: str = ""
    finding_markdown: str = ""
    conclusion: dict[str, Any] | None = None
    """The finding as data."""
    concluded_by: str = ""
    """The code that drew it."""

    def conclude(self, finding: Finding) -> None:
        self.finding, self.finding_markdown = str(finding), finding_as_markdown(finding)
        self.conclusion, self.concluded_by = asdict(finding), _CONCLUDER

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


def finding_of(
    db: Database, home: Path, sweep: Sweep, trials: Sequence[Trial] | None = None
) -> Finding:
    """The report's, while that is current. To draw it anew may take the fit of a model."""
    manifest = read_manifest(home, sweep.id) if sweep.state.ended else Manifest()
    if manifest.concluded_by == _CONCLUDER and manifest.is_current(sweep):
        return TypeAdapter(Finding).validate_python(manifest.conclusion)
    return results.finding_of(db, sweep, trials)


def lease_name(sweep_id: str) -> str:
    return f"results/{sweep_id}"


def update(orders: MirrorOrders, sweep: outbox.UnmirroredSweep) -> bool:
    """Write the sweep's result files or, if it is deleted, remove all that it stored."""
    work = _remove if sweep.deleted else _write
    with closing(Database(orders.database_url)) as db:
        return under_lease(db, lease_name(sweep.id), lambda _: work(db, orders, sweep.id))


def _remove(db: Database, orders: MirrorOrders, sweep_id: str) -> bool:
    return remove_files(db, orders.home, orders.storage_url, sweep_id)


def remove_files(db: Database, home: Path, storage_url: str, sweep_id: str) -> bool:
    """Of a deleted sweep. False while its driver or a backup still needs them."""
    if leases.held(db).keys() & {leases.driver(sweep_id), leases.BACKUP}:
        return False
    folder, manifest, model = paths(home, sweep_id)
    for path in (folder, model, home / "mlartifacts" / sweep_id):
        shutil.rmtree(path, ignore_errors=True)
    manifest.unlink(missing_ok=True)
    Storage(storage_url, sweep_id).remove()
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
    if not any(sweep.counts.values()):  # It ended before its first trial.
        manifest.conclude(results.finding_of(db, sweep))
        return
    found = results.gather(db, sweep, with_epochs=final, with_importance=final)
    with _parallel_map() as each:
        exhibits = page.exhibits(found, each) if final else None
        curves = curve_files(sweep, found.trials, found.axes, found.histories)
        for name, content in curves.items():
            save(name, content)
        save(
            "overview.png",
            overview(curves) or make_view("curves", found).figures(["png"], dpi=100)["png"],
        )
        save("trials.csv", make_view("trials", found).table.csv())
        if final:
            save("replicates.csv", replicate_table(found.trials).csv())
            study = study_of(sweep)
            for name in dict.fromkeys([study.conclusion_view, *study.views]):
                for kind, content in _files_of(make_view(name, found)).items():
                    save(f"{name}.{kind}", content)
            manifest.conclude(found.finding())
            save("report.html", page.render(found, exhibits).encode())
            manifest.curves = list(curve_metrics(sweep, found.trials, found.axes))


def _files_of(view: View) -> dict[str, bytes]:
    """By format. Nobody prints a curve's table in a paper."""
    formats = ["csv"] if isinstance(view.data, Curve) else TABLE_FORMATS
    tables = {kind: view.table_file(kind) for kind in formats}
    return tables | view.figures(["png", "pdf"]) if view.draw_function else tables


@contextmanager
def _parallel_map() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that starts at once, on several cores. Someone is usually waiting for the report."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    if cores == 1:
        yield map
        return
    with ProcessPoolExecutor(min(cores, _MOST_CORES), multiprocessing.get_context("fork")) as pool:
        yield pool.map
