"""Makes a script of a Python function, which then has all that scripts have."""

import hashlib
import inspect
import io
import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

import depthsweep
from depthsweep.service.submission import module_state, snapshot
from depthsweep.service.submission.archive import File, Files
from depthsweep.service.submission.dependencies import beside
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.script import function as runner
from depthsweep.trainers.script.workplace import Workplace

_INSTALLED = sysconfig.get_path("stdlib"), str(Path(depthsweep.__file__).parent)
MAX_PICKLE_BYTES = 400 * 2**20
"""Ray carries no more than 500 MiB of code."""
_MOST_NAMED = 5
_MAIN = ("__main__", "__mp_main__")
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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the classes and functions of the caller's script or notebook that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.definitions: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        is_definition = inspect.isclass(value) or inspect.isfunction(value)
        if is_definition and value.__module__ == "__main__" and value.__qualname__.isidentifier():
            self.definitions.setdefault(value.__qualname__, value)
        return super().reducer_override(value)


def _with_its_state(function: Callable[..., Any]) -> bytes:
    """Three pickles with one memo: the function, its modules' changed values, its definitions."""
    pickler = _Pickler(file := io.BytesIO())
    _dump(pickler, file, function, "it uses a value")
    modules = {name: path for name, path in _users_modules().items() if name not in _MAIN}
    changes = module_state.changes(file.getvalue(), modules)
    names = [".".join(map(str, place)) for place in changes]
    for name, value in zip(names, changes.values(), strict=True):
        alone = io.BytesIO()
        _dump(_Pickler(alone), alone, value, f"since its import, {name} has been given a value")
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        listed = ", ".join(names[:_MOST_NAMED]) + more
        print(f"Changed since its import, and sent as it is now: {listed}.", file=sys.stderr)
    _dump(pickler, file, changes, "it uses a value")
    pickler.dump(pickler.definitions)
    return file.getvalue()


def _dump(pickler: _Pickler, file: io.BytesIO, value: Any, subject: str) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        why = f"{subject} that cannot be sent to a worker ({first_line(error)})"
        raise BadInput(Mistake("function", f"{why}; make that value inside it")) from error
    if file.tell() > MAX_PICKLE_BYTES:
        why = f"{subject} that brings it to {file.tell() // 2**20} MiB"
        raise BadInput(Mistake("function", f"{why}; load large data inside it"))


def _pickled(spec: Spec, function: Callable[..., Any], here: Path, *, for_upload: bool) -> bytes:
    pickled = _with_its_state(function)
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
    sources = Path(cloudpickle.__file__).parent.glob("*.py")
    library = {f"{_LIBRARIES}/cloudpickle/{path.name}": path.read_bytes() for path in sources}
    program = runner.PYTHON_CHECK + runner.PROGRAM
    return {_PROGRAM: program.encode(), runner.PICKLE: pickled, **library}


def upload_files(spec: Spec, function: Callable[..., Any], here: Path) -> Files:
    """The pickled function, and the program that calls it."""
    files = _with_what_unpickles(_pickled(spec, function, here, for_upload=True))
    return {name: File(content) for name, content in files.items()}


def imported_from(here: Path) -> list[str]:
    """The modules in that folder that are imported just now."""
    files = sorted({*_users_modules().values()})
    return [path.relative_to(here).as_posix() for path in files if path.is_relative_to(here)]


def pack(spec: Spec, function: Callable[..., Any], secrets: list[str]) -> Snapshot:
    """The pickled function, with the modules from the current folder that are imported just now."""
    here, modules = Path.cwd().resolve(), sorted({*_users_modules().values()})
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
        added |= beside.of_own_project(workplace, spec.environment)
    code = snapshot.take(workplace, sizes, added, spec.environment)
    # Modules from elsewhere are not copied, but an edit of one must not continue an earlier sweep.
    contents = b"".join(path.read_bytes() for path in modules)
    return replace(code, digest=hashlib.sha256(code.digest.encode() + contents).hexdigest())


def _users_modules() -> dict[str, Path]:
    """The files of those that are imported and not installed, by their names."""
    found = {}
    for name, module in list(sys.modules.items()):
        origin = str(getattr(inspect.getattr_static(module, "__spec__", None), "origin", ""))
        if origin.endswith(".py") and not _is_installed(Path(origin)) and Path(origin).is_file():
            found[name] = Path(origin).resolve()
    return found


def _is_installed(path: Path) -> bool:
    return "-packages" in str(path) or str(path).startswith(_INSTALLED)
