"""Checks that the file that `config` names can hold every parameter."""

import posixpath
import zipfile
from collections.abc import Iterator
from typing import Any

from depthsweep.service.submission.archive import MAX_PARSED_BYTES
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Axis, make_leaves
from depthsweep.trainers.script.config_file import ConfigError, ConfigFile
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace


def check(spec: Spec, code: Snapshot, commit: str | None = None) -> None:
    """Raises `BadInput` with every name that the file lacks. `commit` is the code's."""
    if not spec.config:
        return
    path = posixpath.normpath(spec.config)
    if any(f"{path}/".startswith(f"{posixpath.normpath(name)}/") for name in spec.shared):
        raise BadInput(Mistake("config", "is under `shared`, but each run needs its own copy"))
    try:
        config = ConfigFile(spec.config, content(spec.config, code))
    except ConfigError as error:
        raise BadInput(Mistake("config", str(error))) from None
    mistakes: dict[str, Mistake] = {}
    for field, name, value in _settings(spec, commit):
        try:
            config.check(name, value)
        except ConfigError as error:
            mistakes.setdefault(field, Mistake(field, str(error)))
    if mistakes:
        raise BadInput(*mistakes.values())


def content(name: str, code: Snapshot) -> bytes:
    with zipfile.ZipFile(code.file) as archive:
        workplace = Workplace.from_json(archive.read(MANIFEST))
        start = posixpath.relpath(workplace.folder, workplace.origin) if workplace.folder else ""
        path = posixpath.normpath(posixpath.join(start, name))
        if posixpath.isabs(name) or path.startswith("../"):
            raise ConfigError("should be a relative path to a file within the project")
        if path not in code.files:
            raise ConfigError(f"the project has no file {name!r}")
        if not workplace.origin and archive.getinfo(f"{CODE}/{path}").file_size > MAX_PARSED_BYTES:
            raise ConfigError(f"{name} is larger than {MAX_PARSED_BYTES // 2**20} MiB")
        return archive.read(f"{CODE}/{path}")


def _settings(spec: Spec, commit: str | None) -> Iterator[tuple[str, str, Any]]:
    """The spec's field, the parameter and one of its values. Any number stands for a range."""
    for name, leaf in make_leaves(spec).items():
        field = "parameters." + ".parameters.".join(leaf.path)
        values = leaf.dimension.ends() if isinstance(leaf, Axis) else [0]
        yield from ((field, name, value) for value in values)
    for path, overrides in spec.overrides_at(commit).items():
        yield from ((".".join((*path, name)), name, value) for name, value in overrides.items())
