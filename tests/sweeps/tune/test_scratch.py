import subprocess
import sys
import tempfile
from pathlib import Path

from depthsweep.sweeps.tune.scratch import node_folder

KILLED = """
import os
from depthsweep.sweeps.tune.scratch import node_folder
with node_folder() as folder:
    print(folder, flush=True)
    os.kill(os.getpid(), 9)
"""


def test_a_killed_nodes_folder_is_removed_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    (foreign := tmp_path / "ds-ray-of-someone-else").mkdir()
    with node_folder() as living:
        killed = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
        left = Path(killed.stdout.strip())
        assert set(tmp_path.iterdir()) == {foreign, living, left}
        with node_folder() as new:
            assert set(tmp_path.iterdir()) == {foreign, living, new}
    assert list(tmp_path.iterdir()) == [foreign]
