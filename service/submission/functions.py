"""Makes a script of a Python function, which then has all that scripts have."""

import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

import depthsweep
from depthsweep.service.submission import snapshot
from depthsweep.service.submission.archive import File, Files
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.script import function as runner
from depthsweep.trainers.script.workplace import Workplace

MAX_PICKLE_BYTES = 400 * 2**20
"""Ray carries no more than 500 MiB of code."""
_PROGRAM, _LIBRARIES = "depthsweep_function.py", "depthsweep_libraries"


def spec_for(function: Callable[..., Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    for key in {"program", "command", "trainer", "dataset"} & keys.keys():
        raise BadInput(Mistake(key, "cannot go with a function"))
    try:
        offered = dict.fromkeys(("seed", "fold", "folds") if keys.get("folds") else ("seed",), 0)
        first = next(
            iter(runner.bind(inspect.signature(function), {}, **offered).arguments), "seed"
        )
        if first not in offered and first in keys.get("parameters", ()):
            raise TypeError(f"its first argument is named like the parameter {first}")
    except TypeError as error:
        why = f"should take the parameters as one argument, as in train(params); {error}"
        raise BadInput(Mistake("function", why)) from None
    name = getattr(function, "__name__", "function").strip("<>")
    command = ["${interpreter}", "${program}"]
    return {"name": name, **keys, "program": _PROGRAM, "command": command}


def _pickled(spec: Spec, function: Callable[..., Any], here: Path, *, for_upload: bool) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(function)
    except Exception as error:
        why = f"it uses a value that cannot be sent to a worker ({first_line(error)})"
        raise BadInput(Mistake("function", f"{why}; make that value inside it")) from error
    if len(pickled) > MAX_PICKLE_BYTES:
        why = f"with the values that it uses, it takes {len(pickled) // 2**20} MiB"
        raise BadInput(Mistake("function", f"{why}; load large data inside it"))
    folders = [Path(entry).resolve() for entry in sys.path]
    search = [
        f.relative_to(here) if f.is_relative_to(here) and not _is_installed(f) else f
        for f in folders
    ]
    if for_upload or (spec.environment and spec.environment.has_interpreter):
        # Another machine's folder of the same name, or our own packages, must not stand in.
        kept = (f for f in search if not (f.is_absolute() and (for_upload or _is_installed(f))))
        search = [*kept, Path(), Path(_LIBRARIES)]
    return pickle.dumps((runner.FORMAT, spec.metric.name, list(map(str, search)))) + pickled


def _with_what_unpickles(pickled: bytes) -> dict[str, bytes]:
    """For another interpreter than this one, which may have no cloudpickle, or another."""
    own = Path(cloudpickle.__file__).parent.glob("*.py")
    library = {f"{_LIBRARIES}/cloudpickle/{path.name}": path.read_bytes() for path in own}
    program = runner.PYTHON_CHECK + runner.PROGRAM
    return {_PROGRAM: program.encode(), runner.PICKLE: pickled, **library}


def upload_files(spec: Spec, function: Callable[..., Any], here: Path) -> Files:
    """The pickled function, and the program that calls it."""
    files = _with_what_unpickles(_pickled(spec, function, here, for_upload=True))
    return {name: File(content) for name, content in files.items()}


def imported_from(here: Path) -> list[str]:
    """The modules in that folder that are imported just now."""
    return [p.relative_to(here).as_posix() for p in _users_modules() if p.is_relative_to(here)]


def pack(spec: Spec, function: Callable[..., Any], secrets: list[str]) -> Snapshot:
    """The pickled function, with the modules from the current folder that are imported just now."""
    here, modules = Path.cwd().resolve(), _users_modules()
    pickled = _pickled(spec, function, here, for_upload=False)
    added = {_PROGRAM: runner.PROGRAM.encode(), runner.PICKLE: pickled}
    if spec.environment and spec.environment.has_interpreter:
        added = _with_what_unpickles(pickled)
    workplace = Workplace(
        origin=str(here),
        files={_PROGRAM: _PROGRAM},
        folder=str(here),
        secrets=secrets,
    )
    sizes = {
        path.relative_to(here): path.stat().st_size for path in modules if path.is_relative_to(here)
    }
    if spec.environment and spec.environment.is_built:
        sizes |= snapshot.listing(here, ())
    code = snapshot.take(workplace, sizes, added, spec.environment)
    # Modules from elsewhere are not copied, but an edit of one must not continue an earlier sweep.
    contents = b"".join(path.read_bytes() for path in modules)
    return replace(code, digest=hashlib.sha256(code.digest.encode() + contents).hexdigest())


def _users_modules() -> list[Path]:
    specs = (
        inspect.getattr_static(module, "__spec__", None) for module in list(sys.modules.values())
    )
    files = {spec.origin for spec in specs if str(getattr(spec, "origin", "")).endswith(".py")}
    own = (Path(file) for file in files if not _is_installed(Path(file)))
    return sorted(path.resolve() for path in own if path.is_file())


def _is_installed(path: Path) -> bool:
    roots = sysconfig.get_path("stdlib"), str(Path(depthsweep.__file__).parent)
    return "-packages" in str(path) or str(path).startswith(roots)
