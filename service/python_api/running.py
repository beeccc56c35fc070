"""Runs one sweep to its end, in this process's runtime or on a service."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from depthsweep.service.client import Client
from depthsweep.service.client.project import Project, gather, gather_only, with_libraries
from depthsweep.service.client.submitting import CodeSource, Progress
from depthsweep.service.presentation.python_values import spec_json
from depthsweep.service.python_api.results import Folder, Result, concluded, follow, say
from depthsweep.service.submission import environments, functions
from depthsweep.service.submission.spec_files import read_spec, script_folders
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.settings import read_leniently

Target = Callable[..., Any] | Mapping[str, Any] | str | os.PathLike[str] | None


def run(
    target: Target = None,
    /,
    *,
    home: Folder = None,
    url: str | None = None,
    code: Folder = None,
    fresh: bool = False,
    **keys: Any,
) -> Result:
    """Sweep a function, or run a spec: a mapping, a file or a preset. `keys` are the spec's.

    Ctrl-C pauses the sweep and returns what is done. The same call then continues it, unless
    `fresh` is set. Raises `BadInput` for a mistake in the spec, or with a `url`, `ApiError`.
    """
    function, overrides, folders = target if callable(target) else None, [], [Path.cwd()]
    if url and home:
        raise BadInput(Mistake("home", "cannot go with url, whose service has its own"))
    if code and not url:
        raise BadInput(Mistake("code", "is the folder to upload to a service, so it needs url"))
    if isinstance(target, str | os.PathLike):
        raw, folders = read_spec(os.fspath(target)), script_folders(os.fspath(target))
        overrides = [f"{key}={spec_json(value)}" for key, value in keys.items()]
    elif function:
        raw = spec_json(functions.spec_for(function, keys)).encode()
    else:
        raw = spec_json(dict(target or {}) | keys).encode()  # type: ignore[arg-type]
    if url:
        project = _project_of(function, raw, code) if function else code
        return _on_a_service(url, raw, overrides, project, folders)
    from depthsweep.service.python_api.local import run_here  # A light install lacks its imports.

    try:
        return run_here(raw, overrides, folders, function, home, fresh)
    except BadInput as error:
        if isinstance(target, str | os.PathLike):
            raise
        raise error.without_lines() from None


def _project_of(function: Callable[..., Any], raw: bytes, code: Folder) -> Project:
    spec = read_leniently(raw, ()) or Spec()
    here = Path(code or ".").resolve()
    if code is None:
        needed = functions.imported_from(here) + environments.files_in(here, spec.environment)
        project = gather_only(here, needed)
    else:
        project = gather(here)
    files = functions.upload_files(spec, function, here)
    project = with_libraries(project, here, spec.environment)
    return replace(project, files={**project.files, **files})


def _on_a_service(
    url: str, raw: bytes, overrides: list[str], code: CodeSource, folders: list[Path]
) -> Result:
    with Client(url) as client:
        client.progress = Progress(say)
        id = (sweep := client.submit(raw, overrides, code=code, folders=folders)).id
        say(*(f"warning: {warning}" for warning in sweep.warnings))
        follow(lambda: client.events(id), partial(client.pause, id))
        return concluded(Result.of(client, id))
