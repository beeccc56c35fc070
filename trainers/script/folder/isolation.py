"""Checks that no file carried anything into a run from another run, or from a later edit."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import LEFTOVER_FILES, OUTSIDE_FILES, Unsound
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.folder.run_files import RunFiles

_NOT_STATE = (".py", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".log")
_MOST_NAMED = 3
FIND_COMMAND = r"(?<![\w.])find +([^\s-]\S*) +-(?:type|i?name|m..depth)"
"""As it is when it follows no link."""


class Isolation(RunCheck):
    """It hears the adapter `files`."""

    def __init__(self, files: RunFiles) -> None:
        self._files, self._folder = files, files.folder
        self._outside: list[str] = []
        self._leftovers: list[str] = []

    def hear_message(self, message: Mapping[str, Any]) -> None:
        if "file" not in message:
            return
        what, path, folder = message["what"], message["file"], self._folder
        self._files.hear(what, path)
        cure = f"use a relative path or ${{model_dir}}, or {self._share(path)}"
        if what == "read from another run":
            raise Unsound(f"the script read {path}, which {message['writer']} had written; {cure}")
        if what == "read the working tree's":
            raise Unsound(
                f"the script read {path} by its absolute path, and so got the working tree's file "
                "and not its commit's; use a relative path on both sides"
            )
        if what == "wrote in the project":
            raise Unsound(f"the script tried to write {path} by its absolute path; {cure}")
        if what == "read" and path in folder.changed_since_submission:
            what, path = "read after a change", path.removeprefix(str(folder.root))
        if what == "read after a change":
            raise Unsound(
                f"the script read {path}, which has changed since the sweep was submitted; start "
                f"a new sweep (`run --fresh`), or {self._share(path)}"
            )
        if what == "overwrote another run's":
            self._outside.append(path)
        if what == "rewrote" and not path.endswith(_NOT_STATE) and folder.was_given(Path(path)):
            self._leftovers.append(folder.name_of(path))

    def conclude(self) -> None:
        if path := self._folder.written_through_a_link(self._files.journal):
            raise Unsound(
                f"{path} changed while the script ran. It is not copied for each run, so "
                "a write may have gone through the run's link to it; move it away, "
                f"write to another name, or {self._share(str(path))}"
            )

    def check_listings(self, commands: Iterable[str]) -> None:
        """`find` would list nothing of large data, and the script would train on the rest."""
        for command in commands:
            for start in re.findall(FIND_COMMAND, command):
                folder = os.path.normpath(self._folder.working / start.strip("\"'"))
                if (link := self._folder.link_in(Path(folder))) and not start.endswith("/"):
                    raise Unsound(
                        f"{self._folder.name_of(link)} is too large to copy for each run, and "
                        f"`find` passes over the run's link to it; write `find -L` in {command}"
                    )

    def _share(self, path: str) -> str:
        project = "/" + os.path.relpath(self._folder.working, self._folder.root)
        name = os.path.relpath(path, project) if Path(path).is_relative_to(project) else path
        wider = str(Path(name).parent)
        example = name if wider in (".", "/", "/tmp") or Path(path).is_dir() else wider
        return f"set `shared: [{example}]` if all runs may use it as one"

    def details(self) -> dict[str, Any]:
        return {
            OUTSIDE_FILES: self._outside[:_MOST_NAMED],
            LEFTOVER_FILES: self._leftovers[:_MOST_NAMED],
        }
