"""Submits a spec with what its script needs from this machine: its code, and its secrets."""

import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthsweep.service.client.connection import ApiError, Connection, acting_once
from depthsweep.service.client.project import Project, gather, with_libraries, with_revisions
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.problems import TooLarge, problem_of
from depthsweep.service.presentation.python_values import spec_json
from depthsweep.service.submission import archive, environments, local_copy, warm_start_files
from depthsweep.service.submission.spec_files import script_folders
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.document import decode
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.settings import read_leniently

SpecSource = Path | bytes | str | Mapping[str, Any]
"""A spec's file, its text, or its keys and values."""
CodeSource = str | os.PathLike[str] | Project | None
Include = Sequence[str | os.PathLike[str]]
_CHUNK_BYTES = 2**18
_MOST_NAMED = 5


@dataclass(frozen=True)
class Progress:
    say: Callable[[str], None] = lambda line: None
    advance: Callable[[str, int, int], None] = lambda name, done, total: None


class Submitter(Connection):
    progress = Progress()

    def whoami(self) -> schemas.Identity:
        return self._typed(schemas.Identity, "GET", "/whoami")

    def submit(
        self,
        spec: SpecSource,
        overrides: Sequence[str] = (),
        idempotency_key: str | None = None,
        *,
        code: CodeSource = None,
        folders: Sequence[Path] = (),
        include: Include = (),
    ) -> schemas.Sweep:
        """`overrides` are `KEY=VALUE` strings, as for `--set`. `code` is the folder to upload.

        By default that is the first of `folders` to have the script: this one, then the spec's.
        `include` names files and folders in it that are sent although git ignores them.
        """
        request, warnings = self._submission(spec, overrides, code, folders, include)
        sweep = self._queue(request, idempotency_key)
        sweep.warnings += warnings
        return sweep

    def _queue(self, request: dict[str, Any], idempotency_key: str | None = None) -> schemas.Sweep:
        request["headers"] |= acting_once(idempotency_key)
        return self._typed(schemas.Sweep, "POST", "/sweeps", **request)

    def import_runs(
        self, source: str | os.PathLike[str], metric: str, **options: Any
    ) -> schemas.Sweep:
        """A finished sweep of the runs in a source on this machine, as `depthsweep import` makes.

        The options are `goal`, `test`, `margin`, `method` and `name`; `parameters`, `seeds` and
        `ignore`, which are lists of columns; and `part`, an experiment or a study.
        """
        from depthsweep.service.submission.runs.preparing import prepare

        with _as_api_error():
            prepared = prepare(os.fspath(source), metric, **options)
        for line in prepared.account:
            self.progress.say(line)
        return self.send_runs(prepared.as_json())

    def send_runs(self, body: bytes) -> schemas.Sweep:
        """Import runs that are already in the form that `POST /imports` takes."""
        headers = {"Content-Type": "application/json"}
        return self._typed(schemas.Sweep, "POST", "/imports", content=body, headers=headers)

    def plan(
        self,
        spec: SpecSource,
        overrides: Sequence[str] = (),
        *,
        code: CodeSource = None,
        include: Include = (),
    ) -> schemas.Plan:
        request, warnings = self._submission(spec, overrides, code, (), include)
        request["params"]["dry_run"] = True
        plan = self._typed(schemas.Plan, "POST", "/sweeps", **request)
        plan.warnings += warnings
        return plan

    def _submission(
        self,
        source: SpecSource,
        overrides: Sequence[str],
        code: CodeSource,
        folders: Sequence[Path],
        include: Include,
        copy_of: str | None = None,
    ) -> tuple[dict[str, Any], list[str]]:
        """The request, and the warnings that only this machine can know of.

        No code is sent for a `copy_of` a sweep, since the service has it.
        """
        warnings = []
        raw, params, headers = _bytes(source), dict[str, Any](set=list(overrides)), {}
        folders = folders or script_folders(source if isinstance(source, Path) else "-")
        with _as_api_error():
            tables = warm_start_files.as_overrides(raw, overrides, folders)
        spec = read_leniently(raw, overrides)
        if copy_of:
            params["copy"] = copy_of
        elif spec and spec.is_script:
            with _as_api_error():
                code = _folder_with_script(spec, folders) if code is None else code
                if code is None:
                    self.progress.say(f"{spec.program} is not here, so the service runs its own.")
                elif isinstance(code, Project) or self.whoami().may_upload:
                    _check_within_the_upload(spec)
                    project = code if isinstance(code, Project) else gather(Path(code), include)
                    warnings = self._tell_of_ignored(
                        project, os.fsencode(" ".join(overrides)) + b" " + raw
                    )
                    if not isinstance(code, Project):
                        project = with_libraries(project, Path(code), spec.environment)
                    if spec.commits and not isinstance(code, Project):
                        project, hashes = with_revisions(
                            project, Path(code), spec.commits, spec.environment
                        )
                        headers["Depthsweep-Revisions"] = json.dumps(hashes).encode()
                    params |= self._upload(project)
                elif include:
                    raise BadInput(Mistake("include", "this service takes no uploads"))
                elif spec.program:
                    named = [spec.program, *(spec.command or ())]
                    named += environments.files_in(Path(code), spec.environment)
                    found = local_copy.fingerprints(Path(code).resolve(), named)
                    headers["Depthsweep-Local-Files"] = json.dumps(found).encode()
        names = spec.secret_names if spec and spec.is_script else []
        if secrets := {name: os.environ[name] for name in names if name in os.environ}:
            self.progress.say(f"Sending the secrets {', '.join(secrets)}.")
            headers["Depthsweep-Secrets"] = json.dumps(secrets).encode()
        if tables:
            raw = schemas.Envelope(spec=decode(raw), overrides=tables).model_dump_json().encode()
            headers["Content-Type"] = schemas.Envelope.media_type.encode()
        return {"content": raw, "params": params, "headers": headers}, warnings

    def _tell_of_ignored(self, project: Project, spec: bytes) -> list[str]:
        """Returns a warning of those that the script seems to need."""
        needed = project.named_and_ignored(spec)
        if others := [name for name in project.ignored if name not in needed]:
            self.progress.say(f"Not sent, as git ignores them: {_some(others)}. See --include.")
        if not needed:
            return []
        return [
            f"code: the project names {_some(needed)}, which git ignores and so was not sent. "
            f"If the script reads it, send it with `--include {shlex.quote(needed[0])}`; or put "
            "large data on the nodes, and give the script its path there"
        ]

    def _upload(self, project: Project) -> dict[str, Any]:
        """Returns the query that names it."""
        hash, say = archive.hash_of(project.files), self.progress.say
        git = {"commit": project.commit, "dirty": project.dirty} if project.commit else {}
        if project.beside:
            say(f"Also sending {_some(project.beside)}, which the environment needs.")
        for line in project.left_out[:10]:
            say(f"Not sent: {line}.")
        if more := len(project.left_out[10:]):
            say(f"Not sent: {more} more.")
        count = f"{len(project.files):,} file{'' if len(project.files) == 1 else 's'}"
        with _unless_missing():
            self._request("GET", f"/uploads/{hash}")
            say(f"The service has this code already ({count}).")
            return {"code": hash} | git
        content = archive.pack(project.files)
        if (size := len(content)) > archive.MAX_ARCHIVE_BYTES:
            largest = max(project.files, key=lambda name: len(project.files[name].content))
            limit = f"the limit is {_size(archive.MAX_ARCHIVE_BYTES)}"
            raise TooLarge(
                f"the project is {_size(size)} when packed, and {limit}; "
                f"its largest file is {largest!r}, which .gitignore can list"
            )
        say(f"Uploading {count}, {_size(size)}.")

        def chunks() -> Iterator[bytes]:
            for start in range(0, size, _CHUNK_BYTES):
                yield content[start : start + _CHUNK_BYTES]
                self.progress.advance("code", min(size, start + _CHUNK_BYTES), size)

        headers = {"Content-Length": str(size), "Content-Type": "application/zip"}
        self._request("PUT", f"/uploads/{hash}", content=chunks(), headers=headers)
        return {"code": hash} | git


def _folder_with_script(spec: Spec, folders: Sequence[Path]) -> Path | None:
    """None if it can only be the operator's. A module or a command is taken to be here."""
    sought = [spec.program] if spec.program else spec.command or []
    for folder in folders:
        if any(os.path.isfile(folder / word) for word in sought):  # noqa: PTH113
            if os.path.relpath(folder / (spec.program or ""), folder).startswith("../"):
                why = f"{spec.program} is outside {folder}; submit from a folder that holds it"
                raise BadInput(Mistake("program", why))
            return folder
    return folders[0] if not spec.program or "-m" in (spec.command or ()) else None


def _check_within_the_upload(spec: Spec) -> None:
    """A node would take its own file at such a path for the one that is here."""
    for word in spec.command or ():
        outside = Path(word).is_absolute() or os.path.normpath(word).startswith("../")
        if outside and word.endswith((".py", ".sh")) and os.path.isfile(word):  # noqa: PTH113
            why = f"{word} would be the node's file, not yours; give its path within the project"
            raise BadInput(Mistake("command", why))


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


@contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except (BadInput, TooLarge) as error:
        raise ApiError(problem_of(error)) from error


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def _bytes(spec: SpecSource) -> bytes:
    if isinstance(spec, Path):
        return spec.read_bytes()
    if isinstance(spec, bytes):
        return spec
    text = spec if isinstance(spec, str) else spec_json(spec)
    return text.encode(errors="surrogatepass")  # The service refuses that, and names its line.
