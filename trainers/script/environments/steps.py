"""Runs the commands that prepare an environment, a moment at a time, so that a job can stop."""

import json
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.containment.confinement import Confinement
from depthsweep.trainers.script.environments.recipe import (
    EnvironmentFailed,
    Packages,
    Preparing,
    Recipe,
)
from depthsweep.trainers.script.inbox import Inbox
from depthsweep.trainers.script.masking import Mask
from depthsweep.trainers.script.process import Process

_TELL_SECONDS = 1.0
ANSWER = "packages: "
"""Begins the line in which a script of ours answers."""
_LIST = f"""import json, platform
from importlib.metadata import distributions
found = {{one.metadata["Name"]: one.version for one in list(distributions())[::-1]}}
print({ANSWER!r} + json.dumps(dict(found, python=platform.python_version())))"""
_ERROR = re.compile(r"\s*(error\b|×|ERROR:|critical libmamba|\w+Error:|ResolvePackageNotFound)")
_MOST_PACKAGES, _LONGEST_CAUSE = 2000, 1000


@dataclass(frozen=True)
class Runner:
    folder: Path
    variables: Mapping[str, str]
    confinement: Confinement | None
    log: Callable[[str], None]
    recipe: Recipe

    def until_done(self, command: Sequence[str]) -> Generator[Preparing, None, list[str]]:
        """Returns its last lines. Raises `EnvironmentFailed` with its own message."""
        lines, mask = deque([""], maxlen=200), Mask(self.recipe.secrets)

        def hear(more: list[str]) -> None:
            for line in map(mask.text, filter(str.strip, more)):
                lines.append(line)
                if not line.startswith(ANSWER):
                    self.log(line)

        try:
            inbox = Inbox(self.folder, lambda message: None)
            process = Process(command, self.folder, self.variables, hear, inbox, self.confinement)
            try:
                told_at = time.monotonic()
                while (status := process.listen(_TELL_SECONDS)) is None:
                    if time.monotonic() - told_at >= _TELL_SECONDS:
                        yield Preparing(f"is building the environment: {_cause([lines[-1]])}", True)
                        told_at = time.monotonic()
            finally:
                process.end()
            if status:
                raise Failed(_cause(list(lines)) or f"{command[0]} ended with status {status}")
        except Failed as error:
            raise EnvironmentFailed(f"its environment cannot be made: {error}") from error
        return list(lines)

    def answer(self, command: Sequence[str], python: Path) -> Generator[Preparing, None, str]:
        """What a script that the command gives to that Python prints after `ANSWER`."""
        lines = yield from self.until_done(command)
        answer = next((line for line in lines if line.startswith(ANSWER)), None)
        if answer is None:
            raise EnvironmentFailed(f"its environment cannot be used: {python} is not a Python")
        return answer.removeprefix(ANSWER)

    def packages_of(self, python: Path) -> Generator[Preparing, None, Packages]:
        listed = yield from self.answer([str(python), "-c", _LIST], python)
        found = list(json.loads(listed).items())[-_MOST_PACKAGES:]
        return dict(sorted((re.sub(r"[-_.]+", "-", k).lower(), str(v)) for k, v in found))


def _cause(lines: list[str]) -> str:
    first = next((k for k, line in enumerate(lines) if _ERROR.match(line)), -1)
    text = " ".join(re.sub(r"^[\s×│├╰─▶]*(error: )?", "", line) for line in lines[first:])
    text = "".join(filter(str.isprintable, text)).strip()
    half = _LONGEST_CAUSE // 2
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:half]} … {text[-half:]}"
