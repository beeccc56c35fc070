"""How soon commands answer on a home with no service."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import sides
from benchmarks.results import Options, Row, ratios, spread
from benchmarks.whole_sweeps import digits_spec
from tests.support.stack import COMMAND, environment

_SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
print(f"loss={(parser.parse_args().x - 1) ** 2}")
"""
_VALUES = [0.5, 2.0]
_SPEC = {
    "program": "train.py",
    "metric": {"name": "loss", "goal": "minimize"},
    "parameters": {"x": _VALUES},
}
_READING = [["ls"], ["show"], ["best"], ["compare", "0", "1"], ["logs", "0"]]


class Times(NamedTuple):
    answer: float | None
    """Until the line that names the best trial."""
    exit: float


def _timed(command: list[str], folder: Path, cores: int) -> Times:
    variables = environment(home=folder / "home", cpus=cores, gpus=0)
    log, answer, began = folder / ".errors", None, time.perf_counter()
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        for line in process.stdout:
            if answer is None and "is the best" in line:
                answer = time.perf_counter() - began
    if process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{log.read_text()[-3000:]}")
    return Times(answer, time.perf_counter() - began)


def _two_trials(command: list[str], cores: int) -> Times:
    with sides.scratch() as folder:
        (folder / "train.py").write_text(_SCRIPT)
        (folder / "spec.json").write_text(json.dumps(_SPEC))
        times = _timed(command, folder, cores)
    if times.answer is None:
        raise RuntimeError(f"{command} named no best trial")
    return times


def finding(options: Options) -> list[Row]:
    """After its finding, ours draws its report and fills MLflow. The baseline does neither."""
    study = [sys.executable, str(Path(__file__).with_name("plain_optuna.py")), "train.py"]
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(_two_trials([*COMMAND, "run", "spec.json"], options.cores))
        theirs.append(_two_trials([*study, *map(str, _VALUES)], options.cores))

    def row(measure: str, moment: str, target: str = "") -> Row:
        own, other = ([getattr(times, moment) for times in side] for side in (ours, theirs))
        return Row(measure, spread(own, " s"), spread(other, " s"), ratios(own, other), target)

    return [
        row("Two trivial trials until the finding, against plain Optuna", "answer", "at most 4×"),
        row("The same until the command's exit", "exit"),
    ]


def reading(options: Options) -> list[Row]:
    """A search's finding fits a model, and a grid's tests its effects."""
    search = digits_spec(*((2, 2) if options.smoke else (24, 5)))
    rates = {"lr": [1e-3, 3e-3, 1e-2], "depth": 10, "epochs": 1}
    grid = {"dataset": "digits", "seeds": 3, "parameters": rates}
    rows = []
    for kind, spec in {"a grid of 3 trials with 3 seeds": grid, "a search": search}.items():
        with sides.scratch() as folder:
            (folder / "home").mkdir()
            sides.cold(spec, folder / "home", options.cores)
            for words in _READING if spec is grid else [["show"], ["best"]]:
                runs = (
                    _timed([*COMMAND, *words], folder, options.cores) for _ in range(options.rounds)
                )
                seconds = spread([times.exit for times in runs], " s")
                rows.append(Row(f"`{words[0]}` on {kind}", seconds, target="under 1.5 s"))
    return rows
