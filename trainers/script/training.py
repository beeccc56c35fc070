"""One job of a script, which runs it with one seed."""

import json
import math
import os
import shutil
import time
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from depthsweep.trainers import clock
from depthsweep.trainers.interface import (
    AFTER_BEST_EPOCH,
    REPORT_NOISE,
    REPORTS_AVERAGED,
    REPORTS_EACH,
    RUNS_AVERAGED,
    Context,
    Crashed,
    Diverged,
    Failed,
    Interrupted,
    Metrics,
    Outlook,
    Params,
    StartOver,
    Training,
    Unsound,
)
from depthsweep.trainers.recent_reports import RecentReports
from depthsweep.trainers.script.adapters.data_folders import is_log
from depthsweep.trainers.script.delivery import Delivery
from depthsweep.trainers.script.details import COMMIT
from depthsweep.trainers.script.file_times import file_times
from depthsweep.trainers.script.folder.isolation import FIND_COMMAND, Isolation
from depthsweep.trainers.script.invocation import CHECKPOINT, MODEL
from depthsweep.trainers.script.launcher import Launcher
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.logger_runs import averaged_runs, result_of
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.ranks import Ranks
from depthsweep.trainers.script.resumption import Progress, Resumption
from depthsweep.trainers.script.run import Rules, RunRecord

FORMAT = 3
WRITE_SECONDS = 5.0
"""How long a copy waits for the script to close a file."""
_TABLES = (".csv", ".tsv", ".jsonl", ".txt")
_POLL_SECONDS = 0.3
_SETTLE_SECONDS = 0.2
"""An epoch waits this long for its other values, and for further epochs to be recorded with it."""


class ScriptTraining(Training):
    picks_best_epoch = runs_between_calls = True

    def __init__(self, launcher: Launcher, params: Params, context: Context) -> None:
        self._launcher, self._site, self._context = launcher, launcher.site, context
        self._rules = Rules(context.metric, params, context.best, context.reading)
        self._root, self._files = self._site.runs, self._site.files
        self._saves = self._root / "0"
        """Holds the script's checkpoint and model. Stored checkpoints have it under this name."""
        (self._seed,) = context.seeds
        self._run = RunRecord()
        self._process: Process | Ranks | None = None
        self._listener: Listener | None = None
        self.delivery: Delivery | None = None
        """How the script has taken its parameters, once it has started."""
        self._progress = Progress()
        self._resumption: Resumption | None = None
        self._has_folder = False
        self._failure: Exception | None = None
        """Raised once the epochs before it have been taken."""
        self._released = 0
        """How many of the run's epochs may be taken."""
        self._waiting_since: float | None = None
        self._waiting_count = 0
        self._kept_checkpoints = self._generation_ended = False
        self._copied: dict[str, int] = {}
        self._held_open: set[Path] = set()
        self._polled_at = clock.now()

    @property
    def resumable(self) -> bool:
        """Files in its own folder may be mere results, until it has been seen to load them."""
        has_resumed = self._resumption is not None and self._resumption.has_resumed
        return self._kept_checkpoints or has_resumed or bool(self._checkpoint_files())

    @property
    def has_state(self) -> bool:
        return self.resumable or bool(self._files.state(now=True).files)

    @property
    def backlog(self) -> int:
        return self._released

    @property
    def outlook(self) -> Outlook:
        if (run := self._run).epochs:
            return Outlook.GOES_ON
        if run.done or self._generation_ended or self._failure:
            return Outlook.ENDING
        return self._listener.outlook if self._listener else Outlook.UNKNOWN

    def train_epoch(self) -> Metrics | None:
        run = self._run
        while not self._released and not self._release():
            if run.done or self._generation_ended:
                return None
            self._advance()
        self._released -= 1
        return {name: [value] for name, value in run.epochs.pop(0).items()}

    def _release(self) -> int:
        run, now = self._run, clock.now()
        if run.done or self._generation_ended or self._failure:
            self._released = len(run.epochs)
        elif self._waiting_since is None:
            if len(run.epochs) > run.held:
                self._waiting_since, self._waiting_count = now, run.count
        elif now - self._waiting_since >= _SETTLE_SECONDS:
            self._listen(0)
            unsettled = run.held or run.count > self._waiting_count
            self._released, self._waiting_since = max(0, len(run.epochs) - unsettled), None
        return self._released

    def finish(self) -> Metrics:
        if not self._run.done:
            self._context.checkpoint()
        while not self._run.done:
            self._advance()
            self._run.epochs.clear()
        return {name: [value] for name, value in result_of(self._run, self._rules).items()}

    def _advance(self) -> None:
        if self._failure:
            raise self._failure
        if self._process is None:
            self._start()
        if clock.now() - self._polled_at >= _POLL_SECONDS:
            self._polled_at = clock.now()
            if self._context.should_stop():
                raise Interrupted
            self._files.shared.look()
            if (files := self._saved_files()) and files != self._copied:
                self._context.checkpoint()
        self._listen(_POLL_SECONDS if self._waiting_since is None else _SETTLE_SECONDS / 4)

    def _start(self) -> None:
        self._launcher.prepare()
        self._build_folder()
        run, folder, context = self._run, self._files.folder, self._context
        self.delivery = Delivery(self._launcher.invocation)
        if self._files.names_another_folder and not self._site.script.in_generations:
            raise StartOver("its files name the folder that it had before, which is not to be had")
        self._resumption = Resumption(
            self._progress,
            run,
            self._rules,
            folder,
            has_checkpoint=bool(self._checkpoint_files()),
            generation_end=context.generation_end,
        )
        isolation, sources = Isolation(self._files), self._launcher.invocation.sources
        isolation.check_listings(
            [*self._site.script.command, *map(str, sources.lines(FIND_COMMAND))]
        )
        checks = [isolation, self._resumption, self.delivery]
        self._listener = Listener(
            run, self._rules, context, folder.working, checks, folder.restored
        )
        self._process = self._launcher.start(self._seed, self._saves, self._listener)

    def _build_folder(self) -> None:
        if not (self._has_folder or self._run.done):
            self._site.build_folder(self._seed)
            self._has_folder = True

    def _listen(self, seconds: float, *, is_saving: bool = False) -> None:
        if self._process is None or self._listener is None:
            return
        try:
            if (status := self._process.listen(seconds)) is None:
                self._listener.read_file(at_once=is_saving)
                if self._run.count and not is_saving:
                    self._files.has_reported(self._process.frozen)
                return
            self._conclude(status)
        except (Crashed, StartOver, Unsound):
            raise  # At once, since what the script has left or reported must not be saved.
        except (Failed, Diverged) as error:
            self._failure = error
        self._end_process()

    def _conclude(self, status: int) -> None:
        assert self._listener
        if status and self._resumption and self._resumption.may_be_hindered_by_its_files:
            raise StartOver("the script failed among the files that it had written before")
        self._listener.conclude(status)
        self._files.has_reported()
        self._kept_checkpoints = self.resumable
        if self._context.goes_on:
            self._generation_ended = self._progress.generation_ended = True
        else:
            shutil.rmtree(self._saves / CHECKPOINT, ignore_errors=True)
            self._run.done = True

    def heard(self) -> tuple[dict[str, float], dict[str, str]]:
        """Each metric's value so far, and its source."""
        run = self._run
        values = run.recalled | run.latest
        return values, {name: run.sources.get(name, "a printed best") for name in values}

    @property
    def command(self) -> str | None:
        return self._listener.command if self._listener else None

    def details(self) -> dict[str, Any]:
        run = self._run
        packages = self._site.interpreter.packages if self._site.interpreter else {}
        found = {
            # In place of the worker's own.
            "versions": {k: packages[k] for k in ("python", "torch", "numpy") if k in packages},
            "metric_source": run.sources.get(self._rules.goal or ""),
            COMMIT: self._site.script.commit,
            "logged": self._listener and self._listener.notes,
        }
        found |= self._about_the_result(run) if run.done else {}
        if self._rules.reading.averages_if_noisy and run.count:
            found[REPORTS_EACH] = "epoch" if run.by_epoch else "unknown"
        for check in self._listener.checks if self._listener else ():
            found |= check.details()
        return {name: value for name, value in found.items() if value}

    def _about_the_result(self, run: RunRecord) -> dict[str, Any]:
        window = run.window(self._rules)
        reports = window.size(run.recent.count) if window else 0
        is_of_a_series = run.ends_in_a_series and not self._rules.best
        noise = run.recent.noise() / math.sqrt(reports or 1) if is_of_a_series else 0.0
        best = run.best_so_far(self._rules)
        return {
            AFTER_BEST_EPOCH: best.of_other_epochs(run.result(self._rules), run.last),
            REPORTS_AVERAGED: reports,
            RUNS_AVERAGED: averaged_runs(run, self._rules),
            REPORT_NOISE: float(f"{noise:.3g}"),
        }

    def _checkpoint_files(self) -> dict[str, int]:
        return file_times(self._saves / CHECKPOINT)

    def _saved_files(self) -> dict[str, int]:
        """When each file of a checkpoint was last changed."""
        own = {name: stamp.modified_ns for name, stamp in self._files.state().files.items()}
        return own | self._checkpoint_files()

    def save(self, folder: Path) -> None:
        """Copies while the script is held still, and not in the middle of writing a file."""
        deadline = clock.now() + WRITE_SECONDS
        while True:
            with self._process.frozen() if self._process else nullcontext(set[Path]()) as writing:
                writing = {path for path in writing if self._must_be_whole(path)}
                if writing <= self._held_open or clock.now() > deadline:
                    # All that it reported before the state that is copied.
                    self._listen(0, is_saving=True)
                    self._copy(folder, leave_out=writing)
                    return
            self._listen(0)
            time.sleep(0.02)

    def _must_be_whole(self, path: Path) -> bool:
        """A table that grows by the row is of use as far as it goes. Half a model is not."""
        grows = is_log(path.name) or path.suffix in _TABLES
        in_run_folder = path.is_relative_to(self._files.folder.root)
        return path.is_relative_to(self._root) or (in_run_folder and not grows)

    def _copy(self, folder: Path, leave_out: set[Path]) -> None:
        for path in leave_out - self._held_open:
            self._context.log(f"{path.name} is still being written, so the checkpoint lacks it")
        self._held_open = leave_out
        self._site.copy_out(self._root, folder / "runs", leave_out)
        own = self._files.save(folder / "folder", leave_out)
        self._copied = self._saved_files()
        runs = [asdict(self._run)]
        failure = self._failure and [isinstance(self._failure, Diverged), str(self._failure)]
        times = file_times(folder / "runs")
        state = {"format": FORMAT, "runs": runs, "failure": failure, "times": times}
        state |= {"folder": own, "progress": asdict(self._progress)}
        (folder / "script.json").write_text(json.dumps(state))

    def restore(self, folder: Path) -> None:
        state = json.loads((folder / "script.json").read_text())
        if state["format"] > FORMAT:
            raise Failed("the checkpoint was written by a newer depthsweep; upgrade this one")
        shutil.copytree(folder / "runs", self._root, dirs_exist_ok=True)
        for name, modified in state["times"].items():  # Scripts find their newest file by these.
            os.utime(self._root / name, ns=(modified, modified))
        self._run = RunRecord(**_upgraded(state["runs"][0]))
        diverged, reason = state["failure"] or (False, "")
        if diverged:  # After any other failure the script runs again, as a retry wants.
            self._failure = Diverged(reason)
        self._progress = Progress(**state.get("progress", {}))
        self._build_folder()
        if "folder" in state:
            self._files.restore(state["folder"], folder / "folder")
        self._copied = self._saved_files()
        self._run.resuming, self._run.pending = True, {}

    def forget_results(self) -> None:
        self._run.forget_results()

    def export(self, folder: Path, replicate: int) -> None:
        self._site.copy_out(self._saves / MODEL, folder)

    def export_outputs(self, folder: Path) -> dict[str, str]:
        self._end_process()
        self._site.script_has_ended = True
        return self._files.export(folder)

    def close(self) -> None:
        with closing(self._launcher):
            self._end_process()

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()


def _upgraded(run: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only the last two values of the script's `epoch`."""
    if "labels" in run:
        run["places"] = [[label, None, None] for label in run.pop("labels")]
        run["last"] = run["epochs"][-1] if run["epochs"] else dict(run["latest"])
    return run | {"recent": RecentReports(**run.get("recent", {}))}
