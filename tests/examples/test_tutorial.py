"""Types along with docs/tutorial.md: saves its files, runs its commands and reads their output."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.stack import COMMAND, Stack

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
SWEEP_ID = re.compile(r"\[([0-9a-f]{10})\]")


@pytest.fixture
def stack(tmp_path):
    made = Stack(tmp_path / "depthsweep-home", cpus=2, gpus=0)
    yield made
    made.stop()


def lines_of(text):
    return "".join(f"{' '.join(line.split())}\n" for line in text.splitlines())


def matches(shown, printed):
    """A line of `...` stands for any lines."""
    pattern = "(?:.*\n)*".join(map(re.escape, lines_of(shown).split("...\n")))
    return re.fullmatch(pattern, lines_of(printed))


def test_the_commands_print_what_the_tutorial_shows(stack, tmp_path):
    for name, text in re.findall(r"(?s)Save this[^`]*`(\S+)`:\n\n```\w+\n(.*?)```", TUTORIAL):
        (tmp_path / name).write_text(text)
    env = stack.env | {"DEPTHSWEEP_URL": stack.url, "COLUMNS": "200"}
    shown_id = sweep_id = SWEEP_ID.search(TUTORIAL)[1]
    typed = []

    for kind, block in re.findall(r"(?s)```(sh|console)\n(.*?)```", TUTORIAL):
        if block.startswith("make install"):
            continue
        if block == "depthsweep serve\n":
            stack.start()
            continue
        command, _, shown = block.partition("\n")
        prompt, program, *arguments = shlex.split(command.replace(shown_id, sweep_id))
        assert (kind, prompt, program) == ("console", "$", "depthsweep")
        pipes = {"capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, env=env, timeout=300, **pipes)
        assert done.returncode == 0, done.stderr
        if found := SWEEP_ID.search(done.stdout):
            sweep_id = found[1]
        assert matches(shown.replace(shown_id, sweep_id), done.stdout), done.stdout
        typed.append(arguments[0])

    assert typed == ["validate", "try", "run", "compare"]
    assert (stack.home / "results" / sweep_id / "report.html").exists()
    assert stack.http.get("/").is_success
