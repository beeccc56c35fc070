"""The account of a project's `ab` checks, which keeps false wins rare however many are made.

It is alpha-investing (Foster and Stine, 2008). A check's chance of a false win is taken from an
allowance before it runs, and each win adds a little to that. So the false wins are on average fewer
than `ALLOWANCE`, plus `EARNED_BY_A_WIN` of all wins.
"""

import fcntl
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.storage.files import replacing

FORMAT = 1
FOLDER = "ab"
ALLOWANCE, EARNED_BY_A_WIN, HIGHEST_RATE = 2.0, 0.1, 0.01
NO_VERDICT = "no verdict"
"""Of a check that failed or was cancelled."""
_SPREAD_OVER_CHECKS = 200
_MOST_HALVINGS = 30


@dataclass(frozen=True, kw_only=True)
class Check:
    number: int
    """Counted from 1."""
    change: str
    """A hash of the edits."""
    request: str
    """A hash of its spec and source. With the same change, it continues an open check."""
    seed: int
    false_win_rate: float
    sweep: str | None = None
    verdict: str | None = None
    """None while it runs, or if it was interrupted."""


def attempts(checks: Sequence[Check], change: str) -> list[Check]:
    """The checks of these same edits whose results someone may have seen."""
    return [check for check in checks if check.change == change and check.verdict != NO_VERDICT]


def wins(checks: Sequence[Check]) -> int:
    """A change that has won twice counts once."""
    return len({check.change for check in checks if check.verdict == "better"})


def next_rate(checks: Sequence[Check], change: str) -> float:
    """Each retry of a change gets half as much, so that all of them together double it at most."""
    left = ALLOWANCE + EARNED_BY_A_WIN * wins(checks) - sum(c.false_win_rate for c in checks)
    last_win = max((check.number for check in checks if check.verdict == "better"), default=0)
    rate = min(HIGHEST_RATE, left / (_SPREAD_OVER_CHECKS + len(checks) - last_win))
    retries = sum(check.verdict != "better" for check in attempts(checks, change))
    return rate * 0.5 ** min(retries, _MOST_HALVINGS)


class Account:
    """Several processes may use one at once."""

    def __init__(self, home: Path, project: str) -> None:
        self._file = home / FOLDER / f"{project}.json"

    def checks(self) -> list[Check]:
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["format"] > FORMAT:
                raise Conflict(f"a newer depthsweep wrote {self._file}; upgrade this one")
            return [Check(**fields) for fields in stored["checks"]]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError) as error:
            advice = "restore it, or remove it to start the count of checks again"
            raise Conflict(f"{self._file} is damaged; {advice}") from error

    @contextmanager
    def opened(self, change: str, request: str) -> Iterator[Check]:
        """The interrupted check of this request, or else a new one on fresh seeds."""
        with ExitStack() as running:
            with self._editing() as checks:
                for check in checks:
                    if (check.change, check.request, check.verdict) == (change, request, None):
                        with suppress(BlockingIOError):  # Another process is running it.
                            running.enter_context(self._locked(check.number, wait=False))
                            break
                else:
                    check = Check(
                        number=len(checks) + 1,
                        change=change,
                        request=request,
                        seed=secrets.randbits(32),
                        false_win_rate=next_rate(checks, change),
                    )
                    checks.append(check)
                    running.enter_context(self._locked(check.number))
            yield check

    def record(self, check: Check, sweep: str, verdict: str | None = None) -> None:
        with self._editing() as checks:
            checks[check.number - 1] = replace(check, sweep=sweep, verdict=verdict)
            if verdict:
                self._lock_file(check.number).unlink(missing_ok=True)

    @contextmanager
    def _editing(self) -> Iterator[list[Check]]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._locked("account"):
            yield (checks := self.checks())
            with replacing(self._file) as file:
                stored = {"format": FORMAT, "checks": list(map(asdict, checks))}
                file.write(json.dumps(stored, indent=1).encode())

    def _lock_file(self, name: int | str) -> Path:
        return self._file.with_suffix(f".{name}.lock")

    @contextmanager
    def _locked(self, name: int | str, *, wait: bool = True) -> Iterator[None]:
        with self._lock_file(name).open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield
