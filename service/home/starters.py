"""Keeps the variables and the Python of the process that started a script's sweep.

The storage, which others read and backups copy, has only the Python. The variables are in a file
of the home that only its owner reads. Those that look like keys are written nowhere: whoever
continues the sweep has to have them.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage, replacing
from depthsweep.trainers.script.environments.starter import INSTALL, Starter, is_of_the_session
from depthsweep.trainers.script.workplace import SECRETS

FORMAT = 1
_STORED, _FOLDER = "starter.json", "starters"
_KEYS_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK"
    r"|(TOKEN|KEY|AUTH|AUTHORIZATION|(^|_)(PASS|PW|PAT|DSN|JWT|CREDS)|.PWD)S?(_|\d|$)",
    re.IGNORECASE,
)
# A password or a query in an address, a private key, or a long word of mixed letters and digits.
_KEYS_VALUE = re.compile(
    r"://[^/\s]*@|://\S*\?\S*=|PRIVATE KEY|(?i:bearer |(password|token|secret)\W?[=:])"
    r"|^(?![/.~])\S*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}"
)
_PLAIN_VALUE = re.compile(r"|(?i:true|false|none|yes|no)|[\d.]{1,7}")


def looks_like_a_key(name: str, value: str) -> bool:
    """Neither MAX_TOKENS=512 nor the path of a file of keys does."""
    if _KEYS_NAME.search(name):
        is_file = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        return not (_PLAIN_VALUE.fullmatch(value) or is_file)
    return bool(_KEYS_VALUE.search(value))


@dataclass(frozen=True, kw_only=True)
class Record:
    python: str
    install: str
    variables: Mapping[str, str] | None
    """None in a home that lacks them, such as a restored one."""
    keys: Mapping[str, str]
    """Each one's check digits: enough to notice another value, and too few to find this one."""

    @classmethod
    def of_this_process(cls) -> Self:
        own = {
            name: value
            for name, value in os.environ.items()
            if not is_of_the_session(name) and not any(fnmatchcase(name, p) for p in SECRETS)
        }
        keys = {name: _check(value) for name, value in own.items() if looks_like_a_key(name, value)}
        variables = {name: value for name, value in own.items() if name not in keys}
        return cls(python=sys.executable, install=INSTALL, variables=variables, keys=keys)

    def differences(self, code: StoredCode) -> list[str]:
        """The variables that the script seems to read, and that this process has otherwise."""
        now = Record.of_this_process()
        ours, theirs = ({**(record.variables or {}), **record.keys} for record in (now, self))
        return code.names(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))


def _check(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:4]


def _file(settings: Settings, sweep_id: str) -> Path:
    return settings.home / _FOLDER / f"{sweep_id}.json"


def keep(settings: Settings, sweep_id: str, record: Record) -> None:
    path, fields = _file(settings, sweep_id), asdict(record)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    (path.parent / ".gitignore").write_text("*\n")  # The default home lies in the project.
    private = {name: fields.pop(name) for name in ("variables", "keys")}
    with replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(json.dumps({"format": FORMAT} | private).encode())
    public = json.dumps({"format": FORMAT} | fields).encode()
    Storage(settings.storage_url, sweep_id).write(_STORED, public)


def read(settings: Settings, sweep_id: str) -> Record | None:
    """None for a sweep that came over HTTP, or is no script's."""
    if not (public := Storage(settings.storage_url, sweep_id).read(_STORED)):
        return None
    try:
        private = _parsed(_file(settings, sweep_id).read_bytes())
    except (OSError, ValueError):
        private = {"variables": None, "keys": {}}
    return Record(**_parsed(public), **private)


def _parsed(text: bytes) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(text)
    if stored.pop("format") > FORMAT:
        raise Conflict("it was started by a newer depthsweep; upgrade this one")
    return stored


def forget(settings: Settings, sweep_id: str) -> None:
    _file(settings, sweep_id).unlink(missing_ok=True)


def starter_of(settings: Settings, sweep: Sweep) -> Starter | None:
    """Raises `Conflict` if this process cannot give the sweep's scripts what they began with."""
    if not (record := read(settings, sweep.id)):
        return None
    cure = "`depthsweep run` with its spec continues it"
    if record.variables is None:
        raise Conflict(f"this home lacks the variables that it was started with; {cure}")
    if not shutil.which(record.python):
        raise Conflict(f"it was started with {record.python}, which is not here; {cure}")
    present = Record.of_this_process().keys
    changed = [name for name, check in record.keys.items() if present.get(name) != check]
    if needed := _needed(settings, sweep, changed):
        why = f"it was started with a value of {needed} that looks like a key, and was not stored"
        raise Conflict(f"{why}; give this process the same value, or {cure}")
    return _completed(record)


def for_a_replay(settings: Settings, sweep: Sweep, say: Callable[[str], None]) -> Starter | None:
    """Nothing is recorded of it, so this process may give whatever the record lacks."""
    if not (record := read(settings, sweep.id)):
        return None
    record, notices = _mended(record)
    for notice in notices:
        say(notice)
    return _completed(record)


def _completed(record: Record) -> Starter:
    current = {n: v for n, v in os.environ.items() if n in record.keys or is_of_the_session(n)}
    variables = {**(record.variables or {}), **current}
    return Starter(variables=variables, python=record.python, install=record.install)


def _mended(record: Record) -> tuple[Record, list[str]]:
    now, notices = Record.of_this_process(), []
    if record.variables is None:
        notices.append("This home lacks the variables that it was started with, so it gets yours.")
        record = replace(record, variables=now.variables, keys=now.keys)
    if not shutil.which(record.python):
        notices.append(f"Its Python, {record.python}, is gone, so it gets {now.python}.")
        record = replace(record, python=now.python, install=now.install)
    return record, notices


def _needed(settings: Settings, sweep: Sweep, keys: list[str]) -> str:
    """Those that the script seems to read, and that the spec does not give it."""
    environment = spec_of(sweep).environment
    wanted = set(keys) - (environment.names if environment else set())
    return ", ".join(StoredCode.of(settings.storage_url, sweep).names(wanted)) if wanted else ""


def take_over(settings: Settings, sweep: Sweep, code: StoredCode) -> list[str]:
    """This process continues the sweep, and gives what the record lacks. Returns what to tell."""
    now = Record.of_this_process()
    record = read(settings, sweep.id) or now
    if needed := _needed(settings, sweep, [name for name in record.keys if name not in os.environ]):
        why = f"sweep {sweep.id} was started with {needed}, which looks like a key and was not kept"
        raise Conflict(f"{why}; set it to continue that sweep, or start a fresh one")
    record, notices = _mended(record)
    differing = record.differences(code)
    if kept := [name for name in differing if name not in now.keys]:
        notices.append(f"It keeps {', '.join(kept)} as at its start, not as here.")
    if renewed := [name for name in differing if name in now.keys]:
        notices.append(f"It gets your {', '.join(renewed)}, which has changed since its start.")
    keep(settings, sweep.id, replace(record, keys={**record.keys, **now.keys}))
    return notices
