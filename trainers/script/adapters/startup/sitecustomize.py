"""Python imports this as it starts, since a script has this folder on its PYTHONPATH."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

# Not pathlib, which every Python that the script starts would then wait for.
_HERE = os.path.dirname(__file__)  # noqa: PTH120
_PACKAGE = "depthsweep_adapters"

_spec = ModuleSpec(_PACKAGE, None, is_package=True)
_spec.submodule_search_locations = [os.path.dirname(_HERE)]  # noqa: PTH120
sys.modules[_PACKAGE] = module_from_spec(_spec)
import_module(f"{_PACKAGE}.hooks").install()

# This one hides any that the user's Python has. If the project holds this folder, the path
# names the run's copy of it by now.
_ours = os.sep.join(_HERE.split(os.sep)[-3:])  # noqa: PTH118, PTH206
_theirs = PathFinder.find_spec(
    __name__, [folder for folder in sys.path if not folder.endswith(_ours)]
)
if _theirs and _theirs.loader:
    _theirs.loader.exec_module(module_from_spec(_theirs))
