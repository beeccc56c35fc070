"""Runs one spec on one side: `depthsweep run`, a warm service, the glue or the bare trainer."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from tests.support.stack import Stack, environment, marked_processes

Spec = dict[str, Any]
ROOT = Path(__file__).parents[1]
_PATIENCE_SECONDS = 1800
_IDLE_SHARE = 0.15
"""Of one core. A service that uses less has finished its imports."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    seconds: float
    """A command's, from its start to its exit. A service's, from the POST to the last check."""
    warm_seconds: float = 0.0
    """The glue's `Tuner.fit` alone, with Ray up and the imports done."""
    first_epoch: float
    epochs: int
    ends: list[float]
    """When each trial ended, in order."""
    training: float = 0.0
    """Seconds inside the trainer, all trials together."""
    driver_bytes: int = 0

    @property
    def per_trial(self) -> float:
        """Leaves out the first tenth of the trials, in which workers start."""
        steady = self.ends[len(self.ends) // 10 :]
        return (steady[-1] - steady[0]) / (len(steady) - 1)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


def cold(spec: Spec, home: Path, cores: int) -> Timing:
    began = time.time()
    seconds, output = _command(["depthsweep", "run", "--json"], spec, [], home, cores)
    return _from_ledger(home, json.loads(output)["id"], began, seconds)


def glue(kind: str, spec: Spec, cores: int) -> Timing:
    with scratch() as home:
        seconds, _ = _command(["benchmarks.glue", kind], spec, [home, cores], home, cores)
        timings = json.loads((home / "timings.json").read_text())
    return Timing(seconds=seconds, warm_seconds=timings.pop("fit"), **timings)


def bare(spec: Spec, home: Path, cores: int) -> tuple[float, float]:
    """The seconds from start to exit, and those of a trial's last epoch."""
    seconds, output = _command(["benchmarks.bare"], spec, [home, cores], home, cores)
    return seconds, float(output)


def _command(
    before: list[str], spec: Spec, after: list[object], home: Path, cores: int
) -> tuple[float, str]:
    file, log = home / "spec.json", home / "errors.log"
    file.write_text(json.dumps(spec))
    command = [sys.executable, "-m", *before, *map(str, [file, *after])]
    variables = environment(home=home, cpus=cores, gpus=0) | {"PYTHONPATH": str(ROOT)}
    variables |= {"STACK_MARK": str(home), "SPT_NOENV": "1"}  # Ray's titles would erase the mark.
    began = time.perf_counter()
    with log.open("w") as errors, tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=home, env=variables, stdout=output, stderr=errors)
        try:
            status = process.wait(_PATIENCE_SECONDS)
            seconds = time.perf_counter() - began
        finally:  # What is left of one side would slow the next.
            for left in marked_processes(str(home)):
                with suppress(psutil.Error):
                    left.kill()
        output.seek(0)
        text = output.read()
    if status:
        raise RuntimeError(f"{before[0]} ended with {status}:\n{(text + log.read_text())[-3000:]}")
    return seconds, text


@contextmanager
def service(cores: int) -> Iterator[Stack]:
    with scratch() as folder, Stack(folder / "home", cpus=cores, gpus=0) as stack:
        yield stack


def warm(stack: Stack, spec: Spec | Path, *, until_mirrored: bool = True) -> Timing:
    """Submit to a service at rest. Its records give the times, so polling can be rare."""
    _settle(stack)
    began, peak = time.time(), 0
    sweep = stack.client.submit(spec)
    while sweep.state.active or (until_mirrored and not sweep.mirrored):
        if time.time() - began > _PATIENCE_SECONDS:
            raise TimeoutError(f"the sweep is still {sweep.state}: {sweep.reason}")
        time.sleep(0.5)
        peak = max(peak, _driver_bytes(stack))
        sweep = stack.client.sweep(sweep.id)
    return _from_ledger(stack.home, sweep.id, began, time.time() - began, peak)


def _settle(stack: Stack) -> None:
    def used() -> float:
        total = 0.0
        for process in stack.processes():
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total

    for _ in range(30):
        before = used()
        time.sleep(2)
        if 0 <= used() - before < 2 * _IDLE_SHARE:
            return
    print("The service was still busy after a minute; going on.", flush=True)


def _driver_bytes(stack: Stack) -> int:
    """The spare driver is always the smaller."""
    sizes = [0]
    for child in psutil.Process(stack.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "depthsweep.sweeps.tune.driver" in child.cmdline():
                sizes.append(child.memory_info().rss)
    return max(sizes)


def _from_ledger(home: Path, sweep_id: str, began: float, seconds: float, peak: int = 0) -> Timing:
    db = Database(f"sqlite:///{home / 'ledger.db'}")
    sweep, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
    done = [t for t in trials if t.state in (TrialState.COMPLETE, TrialState.PRUNED)]
    if len(done) != sweep.planned:
        raise RuntimeError(f"the sweep is {sweep.state} with {sweep.counts}: {sweep.reason}")
    epochs = reading.epochs(db, sweep_id)
    return Timing(
        seconds=seconds,
        first_epoch=min(epoch.recorded_at for epoch in epochs) - began,
        epochs=len(epochs),
        ends=sorted(trial.ended_at for trial in trials),
        training=sum(trial.seconds for trial in trials),
        driver_bytes=peak,
    )
