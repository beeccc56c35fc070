"""Runs a trial's ranks on a node other than rank 0's, whose worker calls it."""

import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.resource_meter import Reading, ResourceMeter
from depthsweep.trainers.script import rendezvous
from depthsweep.trainers.script.adapters.data_folders import is_log
from depthsweep.trainers.script.environments.recipe import Preparing
from depthsweep.trainers.script.file_times import file_times
from depthsweep.trainers.script.folder.run_folder import Changes, Stamp
from depthsweep.trainers.script.invocation import CHECKPOINT, Invocation
from depthsweep.trainers.script.job_site import Script, Site
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.resumption import WROTE_ON_ANOTHER_NODE

_RECORDS = (".txt", ".csv", ".yaml", ".yml")
_READING_SECONDS = 1.0


class Follower:
    def __init__(self) -> None:
        self._site: Site | None = None
        self._said: list[str] = []
        self._process: Process | None = None
        self._messages: list[dict[str, Any]] = []
        self._given: dict[str, int] = {}
        self._restored_files: dict[str, Stamp] = {}
        self._meter: ResourceMeter | None = None
        self._reader = ThreadPoolExecutor(1, "resource use")
        self._reading: Future[Reading | None] | None = None

    @property
    def _folder(self) -> Path:
        assert self._site
        return self._site.runs / "0"

    @property
    def _restored(self) -> Path:
        assert self._site
        return self._site.folder / "restored"

    def prepare(self, script: Script) -> tuple[Preparing | None, list[str]]:
        """As `Site.prepare`, with the lines for the log."""
        self._site = self._site or Site(script, self._said.append)
        busy, said = self._site.prepare(), self._said.copy()
        self._said.clear()
        return busy, said

    def append(self, name: str, chunk: bytes, in_run_folder: bool) -> None:
        """To a file of the checkpoint that the ranks start from."""
        path = (self._restored if in_run_folder else self._folder / CHECKPOINT) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)

    def start(
        self, seed: int, ranks: Sequence[rendezvous.Variables], address: str, restored: Changes
    ) -> None:
        assert self._site
        self._messages.clear()
        self._given = file_times(self._folder / CHECKPOINT)
        self._site.build_folder(seed)
        self._restored_files = restored.files
        self._site.files.folder.apply(restored, self._restored)
        self._process = Invocation(self._site).start(
            seed,
            self._folder,
            lambda lines: None,  # Only rank 0 prints to the launcher's own output.
            self._messages.append,
            ranks,
            address,
        )

    def listen(self) -> tuple[list[dict[str, Any]], int | None]:
        """The messages since the last call, and the launcher's exit status."""
        assert self._process
        if written := file_times(self._folder / CHECKPOINT).items() - self._given.items():
            # The trial could otherwise go on with some ranks resumed and others started afresh.
            raise Failed(
                f"a rank wrote {min(written)[0]} to its checkpoint folder on another node than "
                "rank 0's, where it is not kept; save from rank 0, or set resources.one_node: true"
            )
        status, heard = self._process.listen(0), self._messages.copy()
        self._messages.clear()
        assert self._site
        written_here = dict(self._site.files.state().files.items() - self._restored_files.items())
        if any(not (is_log(name) or name.endswith(_RECORDS)) for name in written_here):
            heard.append({WROTE_ON_ANOTHER_NODE: True})
        if status == 0:
            self._site.files.has_reported()
        return heard, status

    def resource_use(self, gpus: Sequence[str] | None) -> Reading | None:
        """Since the last call. It is read on a thread, so that a stuck driver holds nothing up."""
        if self._reading and not self._reading.done():
            return None
        self._meter = self._meter or ResourceMeter(gpus or (), counts_this_process=False)
        self._reading = self._reader.submit(self._meter.read)
        return self._reading.result() if wait([self._reading], _READING_SECONDS).done else None

    def end(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()
        if self._site:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        self.end()
        site, self._site = self._site, None
        if site:
            site.close()
