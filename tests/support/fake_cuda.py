import shutil
import subprocess
from pathlib import Path

import pytest


def fake_driver(folder):
    """The variables under which each file in `folder` gives the state of the GPU of its name."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "FAKE_GPUS": str(folder)}
