"""Tells from a script's imports that it cannot use a GPU. When in doubt, it may."""

import ast
import pickletools
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from io import BytesIO
from pathlib import PurePosixPath
from typing import IO

from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.function import PICKLE
from depthsweep.trainers.script.invocation import PYTHONS
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace

_CPU_ONLY = {
    *("numpy", "scipy", "sklearn", "pandas", "pyarrow", "statsmodels", "skimage", "imblearn"),
    *("sympy", "networkx", "joblib", "threadpoolctl", "cloudpickle", "h5py", "PIL", "yaml"),
    *("matplotlib", "seaborn", "plotly", "tqdm", "rich", "click", "typer", "fire", "absl"),
    *("depthsweep", "wandb", "mlflow"),
}
_MAY_REACH_A_GPU = re.compile(
    "subprocess|importlib|runpy|ctypes|pydoc|pkgutil|__import__|eval|exec([lv].*)?|system|popen"
    "|(posix_)?spawn.*|trainers|cuda"
    "|load_model|pyfunc|pytorch|tensorflow|keras|transformers|xgboost|lightgbm"  # MLflow's flavours
)
_COMPILED = (".so", ".pyx", ".cu", ".cpp", ".c")
_MOST_NAMES = 10_000
_LARGEST_PICKLE_BYTES = 2**25
_LARGEST_FILE_BYTES = 2**19
"""Parsing takes about a hundred times a file's size in memory."""


def cannot_use_a_gpu(spec: Spec, archive: IO[bytes]) -> bool:
    with zipfile.ZipFile(archive) as code:
        if f"{CODE}/{PICKLE}" in code.namelist():
            with code.open(f"{CODE}/{PICKLE}") as file:
                pickles = file.read(_LARGEST_PICKLE_BYTES + 1)
            return len(pickles) <= _LARGEST_PICKLE_BYTES and _function_cannot(pickles)
        files = Workplace.from_json(code.read(MANIFEST)).files
        first, *rest = (w for w in spec.command or macros.DEFAULT if w not in ("${env}", "-u"))
        program = files.get(spec.program or "" if rest[:1] == ["${program}"] else "".join(rest[:1]))
        if first not in ("${interpreter}", *PYTHONS) or program is None:
            return False
        try:
            return _imports_cannot(code, PurePosixPath(CODE, program))
        except (SyntaxError, ValueError, RecursionError):
            return False


def _is_harmless(module: str) -> bool:
    return module in _CPU_ONLY or module in sys.stdlib_module_names


def _runs_other_code(names: set[str]) -> bool:
    unpickles = names & {"pickle", "joblib"} and names & {"load", "loads"}
    return bool(unpickles) or any(map(_MAY_REACH_A_GPU.fullmatch, names))


def _imports_cannot(code: zipfile.ZipFile, program: PurePosixPath) -> bool:
    """Follows the imports of the project's own modules, taking each of its packages whole."""
    sources = {PurePosixPath(name) for name in code.namelist() if name.endswith(".py")}
    if any(name.endswith(_COMPILED) for name in code.namelist()):
        return False
    seen, waiting = {program}, [program]
    while waiting:
        source = code.getinfo(str(waiting.pop()))
        if source.file_size > _LARGEST_FILE_BYTES:
            return False
        tree = ast.parse(code.read(source))
        if _runs_other_code(set(_names(tree))):
            return False
        for module in _imported(tree):
            places = [folder / module for folder in (program.parent, PurePosixPath(CODE))]
            # An installed package goes before a folder with no __init__.py.
            places = [at for at in places if {at.with_suffix(".py"), at / "__init__.py"} & sources]
            own_modules = {
                s for s in sources for at in places if at in (s.with_suffix(""), *s.parents)
            }
            if not own_modules and not _is_harmless(module):
                return False
            waiting += own_modules - seen
            seen |= own_modules
    return True


def _imported(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "module"):
            if isinstance(name := getattr(node, field, None), str):
                yield from name.split(".")


def _function_cannot(pickles: bytes) -> bool:
    """Every module that a function uses is named in its pickle, among other words."""
    file = BytesIO(pickles)
    list(pickletools.genops(file))  # The header.
    texts: set[str] = set()
    while file.tell() < len(pickles):
        texts |= {text for _, text, _ in pickletools.genops(file) if isinstance(text, str)}
    if len(texts) > _MOST_NAMES or _runs_other_code({p for t in texts for p in t.split(".")}):
        return False
    names = {text.partition(".")[0] for text in texts} - {"__main__"}
    others = (name for name in names if name.isidentifier() and not _is_harmless(name))
    return not any(name in sys.modules or find_spec(name) for name in others)
