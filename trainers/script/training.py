"""One job of a script. It has one seed, unless a ledger of version 2 grouped several.

Those run in turn, and the first gives the epochs.
"""

import json
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path

from depthsweep.trainers.interface import (
    Context,
    Diverged,
    Failed,
    Interrupted,
    Metrics,
    Params,
    Training,
)
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.reports import read_report
from depthsweep.trainers.script.run import Run

FORMAT = 1
CHECKPOINT, MODEL = "checkpoint", "model"
WRITE_SECONDS = 5.0
"""How long a copy waits for the script to close a file."""
_POLL_SECONDS = 0.3

Launch = Callable[[int, Path, Callable[[list[str]], None]], Process]


class ScriptTraining(Training):
    def __init__(self, launch: Launch, params: Params, context: Context) -> None:
        self._launch, self._params, self._context = launch, params, context
        self._root = Path(tempfile.mkdtemp(prefix="runs-", dir=context.scratch)).resolve()
        self._runs = [Run() for _ in context.seeds]
        self._process: Process | None = None
        self._failure: Exception | None = None
        """Raised once the epochs before it have been taken."""
        self._last_line = ""
        self._kept_checkpoints = False
        self._copied: dict[str, int] = {}
        self._held_open: set[Path] = set()
        self._polled_at = time.monotonic()

    @property
    def _current(self) -> int:
        return next((k for k, run in enumerate(self._runs) if not run.done), len(self._runs))

    @property
    def resumable(self) -> bool:
        return self._kept_checkpoints or bool(self._checkpoint_files())

    def train_epoch(self) -> Metrics | None:
        first = self._runs[0]
        if self._process:
            self._listen(0)
        while not first.epochs and not first.done:
            self._advance()
        if not first.epochs:
            return None
        return {name: [value] for name, value in first.epochs.pop(0).items()}

    def finish(self) -> Metrics:
        for run in self._runs:
            if not run.done:
                self._context.checkpoint()
            while not run.done:
                self._advance()
                run.epochs.clear()
        results = [run.latest for run in self._runs]
        # Values stand in the order of the seeds, so none can follow a seed that lacks one.
        return {
            name: [each[name] for each in takewhile(lambda each: name in each, results)]  # noqa: B023
            for name in results[0]
        }

    def _advance(self) -> None:
        if self._failure:
            raise self._failure
        if self._process is None:
            folder = self._root / str(self._current)
            for name in (CHECKPOINT, MODEL):
                (folder / name).mkdir(parents=True, exist_ok=True)
            self._last_line = ""
            self._process = self._launch(self._context.seeds[self._current], folder, self._hear)
        if time.monotonic() - self._polled_at >= _POLL_SECONDS:
            self._polled_at = time.monotonic()
            if self._context.should_stop():
                raise Interrupted
            if (files := self._checkpoint_files()) and files != self._copied:
                self._context.checkpoint()
        self._listen(_POLL_SECONDS)

    def _listen(self, seconds: float) -> None:
        if self._process is None:
            return
        try:
            if (status := self._process.listen(seconds)) is None:
                return
            self._conclude(status)
        except (Failed, Diverged) as error:
            seed = f", with the seed {self._context.seeds[self._current]}" if self._current else ""
            self._failure = type(error)(f"{error}{seed}")
        self._end_process()

    def _hear(self, lines: list[str]) -> None:
        self._context.log("\n".join(lines))
        self._last_line = next(filter(str.strip, reversed(lines)), self._last_line)
        run = self._runs[self._current]
        for line in lines:
            if ("=" in line or "{" in line) and (values := read_report(line)):
                run.add(values, self._context.metric, self._params)

    def _conclude(self, status: int) -> None:
        run, goal = self._runs[self._current], self._context.metric
        if status:
            line = "".join(filter(str.isprintable, self._last_line.strip()[:300]))
            raise Failed(f"the script {_ending(status)}" + (f": {line}" if line else ""))
        if goal and goal not in run.latest:
            others = ", ".join(list(run.latest)[:10])
            hint = f"it reported {others}" if others else f"print a line such as {goal}=0.5"
            raise Failed(f"the script never reported the metric {goal!r}; {hint}")
        self._kept_checkpoints = self.resumable
        shutil.rmtree(self._root / str(self._current) / CHECKPOINT, ignore_errors=True)
        run.done = True

    def _checkpoint_files(self) -> dict[str, int]:
        return _times(self._root / str(self._current) / CHECKPOINT)

    def save(self, folder: Path) -> None:
        """Copies while the script is held still, and not in the middle of writing a file."""
        deadline = time.monotonic() + WRITE_SECONDS
        while True:
            with self._process.frozen() if self._process else nullcontext(set[Path]()) as writing:
                writing = {path for path in writing if path.is_relative_to(self._root)}
                if writing <= self._held_open or time.monotonic() > deadline:
                    self._listen(0)  # All that it reported before the state that is copied.
                    self._copy(folder, leave_out=writing)
                    return
            self._listen(0)
            time.sleep(0.02)

    def _copy(self, folder: Path, leave_out: set[Path]) -> None:
        for path in leave_out - self._held_open:
            self._context.log(f"{path.name} is still being written, so the checkpoint lacks it")
        self._held_open = leave_out
        self._copied = self._checkpoint_files()
        shutil.copytree(
            self._root,
            folder / "runs",
            ignore=lambda at, names: [name for name in names if Path(at, name) in leave_out],
            ignore_dangling_symlinks=True,
        )
        runs = [asdict(run) for run in self._runs]
        failure = self._failure and [isinstance(self._failure, Diverged), str(self._failure)]
        times = _times(folder / "runs")
        state = {"format": FORMAT, "runs": runs, "failure": failure, "times": times}
        (folder / "script.json").write_text(json.dumps(state))

    def restore(self, folder: Path) -> None:
        state = json.loads((folder / "script.json").read_text())
        if state["format"] > FORMAT:
            raise Failed("the checkpoint was written by a newer depthsweep; upgrade this one")
        shutil.copytree(folder / "runs", self._root, dirs_exist_ok=True)
        for name, modified in state["times"].items():  # Scripts find their newest file by these.
            os.utime(self._root / name, ns=(modified, modified))
        self._runs = [Run(**run) for run in state["runs"]]
        diverged, reason = state["failure"] or (False, "")
        if diverged:  # After any other failure the script runs again, as a retry wants.
            self._failure = Diverged(reason)
        self._copied = self._checkpoint_files()
        for run in self._runs:
            run.resuming, run.pending = True, {}

    def export(self, folder: Path, replicate: int) -> None:
        with suppress(FileNotFoundError):
            shutil.copytree(self._root / str(replicate) / MODEL, folder, dirs_exist_ok=True)

    def close(self) -> None:
        self._end_process()
        shutil.rmtree(self._root, ignore_errors=True)

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()


def _times(folder: Path) -> dict[str, int]:
    """When each file was last changed. The script may be removing some meanwhile."""
    found = {}
    for at, _, names in os.walk(folder):
        for path in (Path(at, name) for name in names):
            with suppress(OSError):
                found[str(path.relative_to(folder))] = path.stat().st_mtime_ns
    return found


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    hint = ", perhaps out of memory" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
