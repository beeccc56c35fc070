"""Checks of this machine and its settings. Each says what it found, or what to do."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.service.home.file_tree import FileTree
from depthsweep.service.home.ledger import check_may_migrate, kept_models, open_ledger
from depthsweep.sweeps.mirror.store import missing_artifacts
from depthsweep.sweeps.processes.machine import usable_cores
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.cgroups import usable_memory
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.gpu.builds import why_torch_is_unfit

Level = Literal["ok", "warning", "error"]
Finding = tuple[Level, str]
_GIB = 2**30


@dataclass(frozen=True)
class Check:
    name: str
    level: Level
    message: str


def _versions(settings: Settings) -> Finding:
    found = (
        f"{name} {version(name)}" for name in ("depthsweep", "torch", "ray", "optuna", "mlflow")
    )
    return "ok", f"Python {sys.version.split()[0]}, {', '.join(found)}"


def _machine(settings: Settings) -> Finding:
    memory, cores = usable_memory() / _GIB, settings.cpus or usable_cores()
    found = f"{cores} cores, {memory:.0f} GiB of memory"
    if memory < 2 + cores / 2:
        return "warning", f"{found}; too little for a trial on each core, so set DEPTHSWEEP_CPUS"
    return "ok", found


def _gpus(settings: Settings) -> Finding:
    import torch

    why = why_torch_is_unfit()
    if why and torch.version.cuda:
        return "error", why
    if torch.cuda.is_available():
        return "ok", ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    if shutil.which("nvidia-smi"):
        return "warning", f"NVIDIA's tools are here, but {why or 'the driver shows torch no GPU'}"
    return "ok", "none; trials train on the CPU"


def _shared_memory(settings: Settings) -> Finding:
    if not Path("/dev/shm").is_dir():
        return "ok", "not limited"
    size = shutil.disk_usage("/dev/shm").total / _GIB
    if size < 1:
        return (
            "warning",
            f"{size:.2f} GiB; Ray falls back to disk, so raise the container's shm_size",
        )
    return "ok", f"{size:.0f} GiB"


def _ledger(settings: Settings) -> Finding:
    check_may_migrate(settings)
    open_ledger(settings).close()
    return "ok", f"{settings.ledger_url.partition(':')[0]}, up to date"


def _disk(settings: Settings) -> Finding:
    free = shutil.disk_usage(settings.home).free / _GIB
    return "ok" if free >= 1 else "warning", f"{free:.1f} GiB free in {settings.home}"


def _storage(settings: Settings) -> Finding:
    storage = Storage(settings.storage_url, "doctor")
    storage.write("probe", b"probe")
    storage.remove()
    return "ok", "can be written to"


def _artifacts(settings: Settings) -> Finding:
    check_may_migrate(settings)
    with closing(open_ledger(settings)) as db:
        lost = kept_models(db) - FileTree(settings.storage_url).files("sweeps")
        lost &= kept_models(db)  # A running sweep may have just dropped one for a better.
    if missing := sorted([*lost, *missing_artifacts(settings.home)]):
        return "error", f"{len(missing)} missing, such as {', '.join(missing[:3])}"
    return "ok", "the kept models and MLflow's files are in place"


def _data(settings: Settings) -> Finding:
    if settings.data_dir and not settings.data_dir.is_dir():
        return "error", f"DEPTHSWEEP_DATA_DIR is {settings.data_dir}, which is not a folder"
    found = DataStore(settings.home, settings.data_dir).all()
    return "ok", f"fetched: {', '.join(i.name for i in found if i.fingerprint) or 'none yet'}"


def _mlflow(settings: Settings) -> Finding:
    verdict, found = outside_mlflow.examine(settings)
    return "ok" if verdict == "works" else "error", found


_CHECKS: dict[str, Callable[[Settings], Finding]] = {
    "versions": _versions,
    "machine": _machine,
    "GPUs": _gpus,
    "shared memory": _shared_memory,
    "ledger": _ledger,
    "disk": _disk,
    "storage": _storage,
    "artifacts": _artifacts,
    "data sets": _data,
    "MLflow": _mlflow,
}


def check_all(settings: Settings) -> Iterator[Check]:
    for name, check in _CHECKS.items():
        try:
            yield Check(name, *check(settings))
        except Exception as error:
            yield Check(name, "error", str(error))


def check_gpus(settings: Settings) -> Iterator[Check]:
    """All that a report of a GPU's trouble needs, and none of the settings."""
    from depthsweep.trainers.gpu import checkup

    yield Check("versions", *_versions(settings))
    yield Check("system", "ok", f"{platform.platform()}, {usable_cores()} cores")
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=index,name,driver_version,compute_mode"]
        done = subprocess.run([*query, "--format=csv,noheader"], capture_output=True, text=True)
        for line in (done.stdout or done.stderr).splitlines():
            yield Check("nvidia-smi", "error" if done.returncode else "ok", line)
    for result in checkup.check_gpus():
        yield Check(*result)
