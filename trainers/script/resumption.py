"""Tells whether a script that was given its earlier files has gone on from where it was."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from depthsweep.trainers.interface import UNCHECKED_RESUME, StartOver, Unsound
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.folder.run_folder import RunFolder
from depthsweep.trainers.script.reports import MetricReport
from depthsweep.trainers.script.run import Rules, RunRecord

WROTE_ON_ANOTHER_NODE = "wrote_on_another_node"


@dataclass
class Progress:
    """By the script's own count of epochs or steps. Checkpoints hold it as it stands."""

    first: float | None = None
    first_value: float | None = None
    last: float | None = None
    last_value: float | None = None
    generation_ended: bool = False
    is_partly_lost: bool = False
    """Whether ranks wrote files on a node other than rank 0's, where they are not kept."""


class Resumption(RunCheck):
    """Loading old weights and then training all epochs again would give a number that no run
    by hand gives. Such a script starts over in a clean folder; under pbt it cannot be used.
    """

    def __init__(
        self,
        progress: Progress,
        run: RunRecord,
        rules: Rules,
        folder: RunFolder,
        *,
        has_checkpoint: bool,
        generation_end: int | None,
    ) -> None:
        """`has_checkpoint` is whether it has saved in the folder that we offer for that."""
        self._progress, self._run, self._rules, self._folder = progress, run, rules, folder
        self._has_checkpoint, self._generation_end = has_checkpoint, generation_end
        self._epochs_before = run.count
        self._has_read_its_files = False
        self._is_unchecked = False
        self._is_undecided = has_checkpoint or bool(folder.restored)
        self.has_resumed = False
        if progress.is_partly_lost and folder.restored and not has_checkpoint:
            why = "its ranks wrote files on another node than rank 0's, where they are not kept"
            if generation_end:
                raise Unsound(f"{why}; save from rank 0, or set resources.one_node: true")
            raise StartOver(why)

    @property
    def may_be_hindered_by_its_files(self) -> bool:
        """As one is that refuses an output folder which exists. One that resumes keeps its work."""
        may_resume = self._has_checkpoint or self._has_read_its_files or self._generation_end
        return self._is_undecided and not may_resume

    def hear_message(self, message: Mapping[str, Any]) -> None:
        self._progress.is_partly_lost |= WROTE_ON_ANOTHER_NODE in message
        if message.get("what") == "read" and message["file"] in self._folder.restored:
            self._has_read_its_files = True

    def hear_report(self, report: MetricReport) -> None:
        value, progress = report.values.get(self._rules.goal or ""), self._progress
        place = report.place(self._rules.params)
        label = place.step if place.epoch is None else place.epoch
        # Epoch 0 may be a check that every start makes.
        if value is None or report.final or report.earlier_best or label == 0:
            return
        if self._is_undecided:
            # What looks like a step, such as `batch=32`, may never change.
            is_constant = progress.first == progress.last and self._epochs_before > 1
            self._decide(None if is_constant and place.epoch is None else label, value)
        if label is not None:
            if progress.first is None:
                progress.first, progress.first_value = label, value
            progress.last, progress.last_value = label, value
        progress.generation_ended = False

    def _decide(self, label: float | None, value: float) -> None:
        progress, has_loaded = self._progress, self._has_checkpoint or self._has_read_its_files
        if label is None:
            goes_on = has_loaded or not self._epochs_before
            self._is_unchecked = self._has_read_its_files and not self._generation_end
        elif progress.first is None or progress.last is None:
            # There is nothing to compare with, and little to lose by starting over.
            goes_on = self._has_checkpoint or (has_loaded and bool(self._generation_end))
        elif progress.generation_ended:
            is_recalled = has_loaded and value in (progress.first_value, progress.last_value)
            goes_on = label > progress.last or is_recalled
        else:
            goes_on = label > progress.first or (has_loaded and value == progress.first_value)
        if not goes_on and progress.generation_ended:
            how = "did not load its checkpoint"
            if label is not None:
                how = f"reported epoch {label:g} again, after it had reached {progress.last:g}"
            raise self._recounted(how)
        if not goes_on and self._generation_end is None:
            raise StartOver("the script did not go on from where it was")
        self._is_undecided, self.has_resumed = False, goes_on and bool(self._epochs_before)

    def conclude(self) -> None:
        end, trained = self._generation_end, self._run.count - self._epochs_before
        # With fewer epochs than this, a check before training would look the same.
        if end and self._epochs_before and trained >= max(end, 3):
            raise self._recounted(f"trained {trained} more epochs to get to epoch {end}")

    def details(self) -> dict[str, Any]:
        return {UNCHECKED_RESUME: self._is_unchecked and not self._has_checkpoint}

    def _recounted(self, how: str) -> Unsound:
        return Unsound(
            f"under pbt the script {how}, so it does not train the epochs that are recorded; "
            "save the epoch in its checkpoint, and go on from the next one"
        )
