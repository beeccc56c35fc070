"""What a test needs to run uploaded code as other OS users."""

import os
import shutil
import stat
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import depthsweep

PYTHON = {"python": "/usr/bin/python3"}
"""The tests' own may be in a folder that other users cannot enter."""


@contextmanager
def folder_for_other_users():
    """Skips the test if it cannot change users."""
    here = Path(depthsweep.__file__), Path(sys.prefix, "bin")
    is_open = all(at.stat().st_mode & stat.S_IXOTH for path in here for at in path.parents)
    has_programs = shutil.which("setpriv") and Path(PYTHON["python"]).exists()
    if os.geteuid() or not (is_open and has_programs):
        pytest.skip("needs root, setpriv, the system's Python and a checkout that others can read")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        yield folder
