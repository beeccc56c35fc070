"""The example of docs/ab.md, as it is typed."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.stack import COMMAND, Stack

EXAMPLE = Path(__file__).parents[2] / "examples" / "variants"


def test_a_change_that_helps_is_kept(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")

    def shell(line):
        return subprocess.check_output(line, shell=True, cwd=folder, text=True)

    shell("git init -q && git add . && git -c user.name=a -c user.email=a@b.org commit -qm Start")
    shell("sed -i 's/STEPS = 20/STEPS = 200/' train.py")
    stack = Stack(folder / "depthsweep-home", cpus=2, gpus=0)
    try:
        command = [*COMMAND, "ab", "ab.yaml", "--against", "HEAD", "--json"]
        done = subprocess.run(command, cwd=folder, env=stack.env, capture_output=True, text=True)
        assert stack.processes() == []
    finally:
        stack.stop()
    assert done.returncode == 0, done.stdout + done.stderr
    outcome = json.loads(done.stdout)
    assert (outcome["verdict"], outcome["check"], outcome["wins"]) == ("better", 1, 1)
    assert outcome["sentence"].startswith("The working tree is better than HEAD: val_loss is ")
    assert shell("git status --porcelain") == " M train.py\n"
    files = {path.name for path in (stack.home / "results" / outcome["sweep"]).iterdir()}
    assert {"variants.tex", "variants.md", "variants.csv", "variants.png"} <= files
