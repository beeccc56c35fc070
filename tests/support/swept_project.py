"""Sweeps a small project with no cluster, and tells what its script says that it got."""

import ast
import json
import os
import re
import subprocess
import sys
import textwrap
from contextlib import suppress

from depthsweep.sweeps.ledger.driver_writer import Dismissed
from depthsweep.sweeps.studies.results import finding
from tests.support.script_rig import log_of, plan, submitted

PRINTS_RESULT = "\nprint('got', repr(got))\nprint('val_loss=1')\n"


def write(folder, source, files=(), **keys):
    """The spec of a project whose train.py has that source. It is in sweep.yaml too."""
    spec = {"program": "train.py", "metric": "val_loss", "parameters": {"lr": 0.5}} | keys
    texts = {"train.py": textwrap.dedent(source), "sweep.yaml": json.dumps(spec), **dict(files)}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return spec


def constants(**params):
    return {name: {"value": value} for name, value in params.items()}


class SweptProject:
    def __init__(self, rig, folder, overrides=(), slots=1):
        self.rig, self.folder = rig, folder
        made = plan(rig, (folder / "sweep.yaml").read_bytes(), folder, overrides=overrides)
        with submitted(rig, made) as self.id, suppress(Dismissed):  # as when the sweep fails
            rig.run(self.id, slots)
        self.sweep, self.trials = rig.sweep(self.id), rig.trials(self.id)
        self.finding = finding(self.sweep, self.trials)

    def log(self, number=0):
        return log_of(self.rig, self.id, number)

    def losses(self):
        assert self.sweep.state == "finished", self.log()
        return [trial.metrics["val_loss"] for trial in self.trials]

    def got(self, number=0):
        """What each of the trial's runs printed after `got`."""
        assert self.trials[number].state == "complete", self.log(number)
        return _got(self.log(number))

    def runs(self):
        replicates = (one for t in self.trials for one in self.rig.replicates(self.id, t.number))
        return sum(one.started_at is not None for one in replicates)

    def got_by_hand(self, number=0, replicate=0):
        trial = self.trials[number]
        texts = {"${interpreter}": sys.executable, "${seed}": str(trial.seeds[replicate])}
        words = trial.details["command"]
        for macro, text in texts.items():
            words = [word.replace(macro, text) for word in words]
        plain = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP")}
        done = subprocess.run(words, cwd=self.folder, env=plain, capture_output=True, text=True)
        assert done.returncode == 0, (words, done.stderr)
        return _got(done.stdout)[0]

    def why_unsound(self):
        assert (self.sweep.state, self.trials[0].state) == ("failed", "failed"), self.log()
        assert self.runs() == 1 and self.finding.startswith("There is no winner")
        return self.sweep.reason


def _got(output):
    return [ast.literal_eval(text) for text in re.findall("^got (.*)", output, re.MULTILINE)]


def sweeper(rig, folder):
    """A function of a script's source, in which `got` is what the script has got."""

    def run(source, files=(), **keys):
        source = textwrap.dedent(source)
        write(folder, source if "val_loss" in source else source + PRINTS_RESULT, files, **keys)
        return SweptProject(rig, folder)

    return run
