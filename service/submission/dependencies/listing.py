"""What a project's list of packages asks of a build."""

import posixpath
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml.error import YAMLError

from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.workplace import Tool

Read = Callable[[str], bytes | None]
"""Gives a file's content, or None if there is no such file."""

_FOR_DEVELOPERS = {
    *("dev", "develop", "development", "test", "tests", "testing", "doc", "docs", "documentation"),
    *("lint", "linting", "format", "style", "typing", "types", "mypy", "build", "release", "ci"),
}


class UnusableList(Exception):
    """No environment with the project's packages can be built from it."""


@dataclass(kw_only=True)
class Listing:
    """The fields that `BuildInputs` also has mean the same there."""

    tool: Tool
    file: str
    folder: str
    paths: list[str] = field(default_factory=list)
    """The files and folders that the build may need. Some are guesses, and do not exist."""
    libraries: list[tuple[str, ...]] = field(default_factory=list)
    """Those that it cannot do without, each with the places that its path may mean."""
    variables: set[str] = field(default_factory=set)
    arguments: list[str] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    doubts: list[str] = field(default_factory=list)
    is_empty: bool = False
    """Whether it lists no package."""

    def select(
        self,
        environment: Environment,
        extras: Collection[str],
        groups: Collection[str],
        default_groups: Collection[str],
    ) -> tuple[list[str], list[str]]:
        """Return the extras and the groups to install, of those that the file has."""
        asked = {"extras": environment.extras, "groups": environment.groups}
        chosen: dict[str, list[str]] = {"extras": [], "groups": list(default_groups)}
        for key, known in (("extras", extras), ("groups", groups)):
            spellings = {normalize_name(name): name for name in known}
            for name in asked[key] or ():
                if normalize_name(name) not in spellings:
                    has = f"it has {', '.join(known)}" if known else "it has none"
                    raise UnusableList(f"{self.file} has no {name!r} among its {key}; {has}")
                chosen[key].append(spellings[normalize_name(name)])
            left = [n for n in known if n not in chosen[key] and n.lower() not in _FOR_DEVELOPERS]
            if left and asked[key] is None:
                self.doubts.append(
                    f"these {key} of {self.file} are not installed: {', '.join(left)}. List those "
                    f"that the script needs, as in `{key}: [{left[0]}]`, or set `{key}: []`"
                )
        return chosen["extras"], list(dict.fromkeys(chosen["groups"]))


def normalize_name(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def join(folder: str, *path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, *path))


def folder_of(file: str) -> str:
    return posixpath.dirname(file) or "."


@contextmanager
def parsing(file: str) -> Iterator[None]:
    """A file may hold any value where its format has a table or a text."""
    try:
        yield
    except (ValueError, AttributeError, TypeError, LookupError, RecursionError, YAMLError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UnusableList(f"{file} cannot be read: {why[:300]}") from error


def read_toml(file: str, read: Read) -> dict[str, Any]:
    """Empty if there is no such file."""
    with parsing(file):
        return tomllib.loads((read(file) or b"").decode("utf-8-sig"))
