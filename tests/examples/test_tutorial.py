"""Types along with the tutorial and the README: runs their commands and reads their output."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.stack import COMMAND, Stack

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
README = (ROOT / "README.md").read_text(encoding="utf-8")
SWEEP_ID = re.compile(r"\b[0-9a-f]{10}\b")
DURATION = re.compile(r"took \d+ s|\(about .*?\)")
OF_THIS_RUN = re.compile(r"\(about .*?\)|/\S*/python\S*|(?<![\w.])\d[\d.]*")
"""A search's numbers depend on the order in which its trials end."""


def lines_of(text):
    return "".join(f"{' '.join(line.split())}\n" for line in text.splitlines())


def matches(shown, printed, free):
    """A line of `...` stands for any lines, and what the pattern `free` matches may differ."""
    shown, printed = (
        free.sub("#", lines_of(SWEEP_ID.sub("ID", text))) for text in (shown, printed)
    )
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, shown.split("...\n"))), printed)


@pytest.fixture
def output_of(tmp_path):
    """Runs a command in a folder that has the tutorial's files."""
    for name, text in re.findall(r"(?s)Save this[^`]*`(\S+)`:\n\n```\w+\n(.*?)```", TUTORIAL):
        (tmp_path / name).write_text(text)
    env = Stack(tmp_path / "depthsweep-home", cpus=2, gpus=0).env | {"COLUMNS": "200"}
    del env["PYTHONPATH"]

    def run(words):
        pipes = {"capture_output": True, "text": True}
        done = subprocess.run(words, cwd=tmp_path, env=env, timeout=300, **pipes)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
        return done.stdout

    return run


def test_the_readme_shows_what_its_sweep_prints(tmp_path, output_of):
    (tmp_path / "sweep.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", README)[1])
    command, shown = re.search(r"(?s)```console\n\$ depthsweep (.*?)\n(.*?)```", README).groups()
    output = output_of([*COMMAND, *command.split()])
    assert matches(shown, output, DURATION), output


def test_the_commands_print_what_the_tutorial_shows_with_no_service(output_of):
    printed, advice = {}, ""
    for command, shown in re.findall(r"(?s)```console\n\$ (.*?)\n(.*?)```", TUTORIAL):
        if SWEEP_ID.search(command):
            assert SWEEP_ID.sub("ID", advice) == SWEEP_ID.sub("ID", command)
            command = advice
        program, name, *arguments = shlex.split(command)
        printed[name] = output = output_of([*COMMAND, name, *arguments])
        free = DURATION if name == "init" else OF_THIS_RUN
        assert program == "depthsweep" and matches(shown, output, free), output
        advice = "".join(re.findall(r"Run `(depthsweep .*?)`", output))

    assert list(printed) == ["init", "run", "confirm", "best"]
    loss = re.search(r"which gave val_loss ([\d.]+)\.\n", printed["best"])[1]
    by_hand = output_of(shlex.split(printed["best"].splitlines()[-1]))
    assert float(by_hand.rpartition("=")[2]) == float(loss) < 0.16
