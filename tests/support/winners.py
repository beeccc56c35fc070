"""Asks `depthsweep best` of a home, and runs the command that it gives."""

import json
import re
import shlex
import subprocess

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app


def cli(rig, *arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--home", str(rig.settings.home)])


def best(rig, sweep_id, *options):
    done = cli(rig, "best", sweep_id, "--json", *options)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def in_a_shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def output_of(command, folder):
    """A replay runs in this process, which has its imports done."""
    if "depthsweep replay " not in command:
        return in_a_shell(command, folder)
    done = CliRunner().invoke(app, ["replay", *shlex.split(command.partition(" replay ")[2])])
    assert done.exit_code == 0, done.output
    return done.stdout


def assert_reproduced(rig, sweep_id, folder=None, read=None, **tolerance):
    """`read` finds the goal's value, given the output. By default it is the last `name=value`."""
    winner = best(rig, sweep_id)
    output = output_of(winner["command"], folder)
    if read is None or "depthsweep replay " in winner["command"]:
        value = float(re.findall(rf"{re.escape(winner['metric'])}\W+?(-?\d[\d.e-]*)", output)[-1])
    else:
        value = read(output)
    assert value == pytest.approx(winner["value"], **{"rel": 0, "abs": 0} | tolerance), winner
    return winner
