"""Runs a trial's ranks on a node other than rank 0's, whose worker calls it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depthsweep.trainers.script import rendezvous
from depthsweep.trainers.script.invocation import CHECKPOINT, Invocation, Script
from depthsweep.trainers.script.process import Process


class Follower:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / "run"
        self._process: Process | None = None
        self._messages: list[dict[str, Any]] = []

    def append(self, name: str, chunk: bytes) -> None:
        """To a file of the checkpoint that the ranks start from."""
        path = self._folder / CHECKPOINT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)

    def start(
        self, script: Script, seed: int, ranks: Sequence[rendezvous.Variables], address: str
    ) -> None:
        self._messages.clear()
        self._process = Invocation(script, self._scratch).start(
            seed,
            self._folder,
            lambda lines: None,  # Only rank 0 prints to the launcher's own output.
            self._messages.append,
            rendezvous.on_this_node(ranks, address),
        )

    def listen(self) -> tuple[list[dict[str, Any]], int | None]:
        """The messages since the last call, and the launcher's exit status."""
        assert self._process
        status, heard = self._process.listen(0), self._messages.copy()
        self._messages.clear()
        return heard, status

    def end(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()
        shutil.rmtree(self._folder, ignore_errors=True)
