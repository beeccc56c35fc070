"""Follows the file in which a script saves its metrics, for `metric.file`."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.metric_tables import Table, read_table
from depthsweep.trainers.script.reports import FILE, MetricReport, Values, is_position

MOST_BYTES = 256 * 2**20
_LOOK_SECONDS = 0.1
_REST_PER_WORK = 20
"""A long file is read so seldom that this takes a twentieth of the time."""


class _Version(NamedTuple):
    modified: int
    size: int
    inode: int


class MetricFile:
    """For one start of a script. What the file held before is the project's, or has been heard."""

    def __init__(
        self,
        folder: Path,
        name: str,
        goals: Sequence[str],
        needed: Collection[str],
        restored: Iterable[str],
    ) -> None:
        self._folder, self._name, self._goals = folder, name, goals
        self._wanted = [*goals, *needed]
        self._versions = self._look()
        self._earlier = dict(self._versions)
        self._before: dict[Path, Table] = {}
        for path in self._versions:
            with suppress(OSError, ValueError):
                self._before[path] = self._read(path, is_whole=True)
        self._restored = set(map(Path, restored))
        self._names: set[str] = set()
        self._path: Path | None = None
        self._heard: list[str] | None = None
        """The rows that need no report. None while they may all be another run's."""
        self._summary: Values = {}
        self._due = 0.0

    def news(self, *, at_once: bool = False, has_ended: bool = False) -> list[MetricReport]:
        began = time.monotonic()
        if began < self._due and not (at_once or has_ended):
            return []
        versions = self._look()
        known = self._earlier if has_ended else self._versions
        changed = [path for path, version in versions.items() if version != known.get(path)]
        self._versions, reports = versions, []
        if changed:
            path = max(changed, key=lambda path: (versions[path].modified, path))
            try:
                reports = self._new_in(path, self._read(path, has_ended), has_ended)
            except (OSError, ValueError) as error:  # Until the end, it may be half written.
                if has_ended:
                    name = path.relative_to(self._folder)
                    raise Failed(f"metric.file {name} cannot be read: {error}") from None
        now = time.monotonic()
        self._due = now + max(_LOOK_SECONDS, _REST_PER_WORK * (now - began))
        return reports

    def why_no_goal(self, goal: str) -> str:
        if self._path is None:
            stale = "; the one in the project is from an earlier run" if self._earlier else ""
            return f"the script wrote no {self._name}, which metric.file names{stale}"
        names = sorted(self._names)
        if goal in names:
            return f"the script added no {goal} to what {self._name} held before it started"
        return f"{self._name} has no {goal}; it has {', '.join(names[:20]) or 'no numbers'}"

    def _new_in(self, path: Path, table: Table, has_ended: bool) -> list[MetricReport]:
        keys, before = list(map(self._key, table.rows)), self._before.get(path, Table([], {}))
        self._names = {name for row in (*table.rows[-100:], table.summary) for name in row}
        if path != self._path:
            self._path, self._heard, self._summary = path, None, before.summary
        if self._heard is None:
            stale = list(map(self._key, before.rows))
            if path in self._restored or keys[: len(stale)] == stale != keys:
                self._heard = stale
            elif keys != stale or has_ended:  # It was written anew, if with the same numbers.
                self._heard, self._summary = [], {}
            else:
                return []
        pairs = zip(keys, self._heard, strict=False)
        first = next((k for k, (new, old) in enumerate(pairs) if new != old), len(self._heard))
        reports = [MetricReport(FILE, row) for row in table.rows[first:]]
        if reports:
            self._heard = keys
        if table.summary != self._summary or (has_ended and table.summary != before.summary):
            self._summary = table.summary
            reports.append(MetricReport(FILE, table.summary, final=True))
        return reports

    def _key(self, row: Values) -> str:
        """A row may gain other columns after it has been reported."""
        if row.keys().isdisjoint(self._goals):
            return repr(row)
        return repr([row[name] for name in row if name in self._goals or is_position(name)])

    def _look(self) -> dict[Path, _Version]:
        found, exact = {}, self._folder / self._name
        for path in [exact] if "*" not in self._name else self._folder.glob(self._name):
            with suppress(OSError):
                if stat.S_ISREG((status := path.stat()).st_mode):
                    found[path] = _Version(status.st_mtime_ns, status.st_size, status.st_ino)
        return found

    def _read(self, path: Path, is_whole: bool) -> Table:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # The worker may have more rights than the script, and must lend them to no link.
            if self._folder.stat().st_uid not in (os.geteuid(), os.fstat(file.fileno()).st_uid):
                raise ValueError("it belongs to another user than the run")
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES // 2**20} MiB")
        return read_table(data.decode("utf-8-sig", "replace"), self._wanted, self._goals, is_whole)
