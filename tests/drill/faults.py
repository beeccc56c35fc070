"""The faults, and how many of each a drill has."""

import json
import subprocess
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.drill.kinds import KINDS, label
from tests.drill.workload import new_stack
from tests.support.stack import COMMAND, WORKER, eventually, is_alive

KILL, HOLD, ABANDON = "kill", "freeze for a while", "freeze for good"
_HELPERS = {
    "the mirror": "mirror.process",
    "MLflow": "mirror.server",
    "a raylet": "raylet/raylet",
    "Ray's head": "gcs/gcs_server",
    "the API": "depthsweep serve",
    "everything": "",
}
"""What the command line of each holds."""
_OF_ONE_SWEEP = ("a worker", "a driver")
_LONG_FREEZES = (65, 25, 40)
_SHORT_FREEZE = (6, 9)
"""This outlasts all of our watchdogs, which the drill shortens. It takes a long one for Ray's."""
_WATCHED_SECONDS = 5
"""After a freeze, by when a watchdog that had counted it would have acted."""


class Fault(NamedTuple):
    action: str
    victim: str

    def __str__(self):
        return f"{self.action}: {self.victim}"


SLEEP = Fault("freeze, and expect no restart", "everything")
RESTORE = Fault("back up, lose and restore", "the home")
IN_300 = {
    Fault(KILL, "a worker"): 122,
    Fault(HOLD, "a worker"): 18,
    Fault(ABANDON, "a worker"): 14,
    Fault(KILL, "a driver"): 60,
    Fault(HOLD, "a driver"): 12,
    Fault(ABANDON, "a driver"): 10,
    Fault(KILL, "the mirror"): 20,
    Fault(ABANDON, "the mirror"): 5,
    Fault(KILL, "MLflow"): 7,
    Fault(ABANDON, "MLflow"): 2,
    Fault(KILL, "a raylet"): 3,
    Fault(HOLD, "a raylet"): 3,
    Fault(KILL, "Ray's head"): 2,
    Fault(HOLD, "Ray's head"): 3,
    Fault(KILL, "the API"): 2,
    Fault(HOLD, "the API"): 3,
    Fault(KILL, "everything"): 2,
    SLEEP: 9,
    RESTORE: 3,
}


def schedule(total, draw):
    """One of every fault if there is room, and the rest in proportion, in a random order."""
    further = [fault for fault, number in IN_300.items() for _ in range(number - 1)]
    further = draw.sample(further, len(further)) * (total // len(further) + 1)
    chosen = [*IN_300, *further][:total]
    return draw.sample(chosen, total)


class Saboteur:
    def __init__(self, workload, draw):
        self._workload, self._draw = workload, draw
        self._abandoned, self._long_freezes = [], list(_LONG_FREEZES)
        self.done = Counter()

    @property
    def _stack(self):
        return self._workload.stack

    def cause(self, number, faults):
        """Causes the first of the `faults` that are left. Returns what it met, in words."""
        fault, workload = faults[0], self._workload
        time.sleep(self._draw.uniform(0, 1))
        name = f"{number}. {fault}"
        if fault.victim in _OF_ONE_SWEEP:
            chances = sum(later.victim in _OF_ONE_SWEEP for later in faults)
            drilled, process = workload.until(lambda: self._aim(fault, chances), fault.victim)
            workload.note_fault(name, [drilled])
            self._harm(fault.action, [process])
            met = f"of {drilled}"
        else:
            met = self._strike_the_service(name, fault)
        self.done[fault] += 1
        return met

    def _aim(self, fault, chances):
        """At a sweep that is training. The last chances are kept for kinds that were missed."""
        struck = self._workload.struck
        missed = [kind.name for kind in KINDS if not struck[kind.name]]
        ready = [drilled for drilled in self._workload.active if drilled.has_recovered]
        self._draw.shuffle(ready)
        due = [d for d in ready if d.kind.name in missed and d.kind.is_under_way(d.trials)]
        for drilled in due if chances <= len(missed) else due + ready:
            find = self._workers_of if fault.victim == "a worker" else self._drivers_of
            with suppress(psutil.Error):
                if awake := list(filter(_is_awake, find(drilled))):
                    return drilled, self._draw.choice(awake)
        return None

    def _workers_of(self, drilled):
        if drilled.kind.is_script:
            pids = {script.ppid() for script in self._stack.processes(label(drilled.seed))}
        else:
            pids = {t.details.get("pid") for t in drilled.trials if t.state == "running"}
        return [process for process in self._stack.processes(WORKER) if process.pid in pids]

    def _drivers_of(self, drilled):
        pids = [e["pid"] for e in self._events("a driver started") if e["sweep"] == drilled.id]
        return [process for process in self._stack.processes("tune.driver") if process.pid in pids]

    def _events(self, message):
        lines = self._stack.log.read_text().splitlines()
        return [json.loads(line) for line in lines if f'"message": "{message}"' in line]

    def _harm(self, action, victims):
        if action == KILL:
            self._stack.kill(victims)
            return
        for victim in victims:
            with suppress(psutil.Error):
                victim.suspend()
        if action == ABANDON:
            self._abandoned += victims
            return
        time.sleep(self._draw.uniform(1, 4))
        for victim in victims:
            with suppress(psutil.Error):
                victim.resume()

    def _wait_for_training(self):
        workload = self._workload
        workload.until(lambda: sum(d.has_recovered for d in workload.active) >= 2, "training")

    def _strike_the_service(self, name, fault):
        workload = self._workload
        if fault == SLEEP:
            return self._freeze_everything(name)
        self._wait_for_training()
        if fault == RESTORE:
            return self._restore_from_backup(name)
        victims = workload.until(lambda: self._helpers(fault), fault.victim)
        if fault.victim not in ("the mirror", "MLflow"):
            workload.note_fault(name, workload.active)
        self._harm(fault.action, victims)
        if fault.action == KILL and fault.victim in ("the API", "everything"):
            self._wait_for_the_end()
            self._stack.start()
        return ""

    def _helpers(self, fault):
        found = self._stack.processes(_HELPERS[fault.victim])
        return found if fault.victim == "everything" else list(filter(_is_awake, found))

    def _wait_for_the_end(self):
        self._stack.process.wait()
        eventually(lambda: not self._stack.processes(), "the helpers to end", timeout=60)

    def _restore_from_backup(self, name):
        """The drill goes on in the restored home, so its sweeps are finished and compared there."""
        workload, old = self._workload, self._stack
        folder, number = old.home.parent, self.done[RESTORE] + 1
        new, file = new_stack(folder / f"restored-{number}"), folder / f"backup-{number}.zip"
        workload.note_fault(name, workload.active)
        _run_command(old, "backup", file)
        old.kill(old.processes())
        self._wait_for_the_end()
        old.home.rename(old.home.with_name(f"{old.home.name}-lost"))
        _run_command(new, "restore", file)
        workload.stack = new
        new.start()
        return f"into {new.home.name}"

    def _freeze_everything(self, name):
        workload = self._workload
        self._let_earlier_faults_pass()
        running = [drilled for drilled in workload.active if drilled.state == "running"]
        is_long = self._long_freezes and self.done[SLEEP] % 3 == 0
        seconds = self._long_freezes.pop(0) if is_long else self._draw.uniform(*_SHORT_FREEZE)
        before = self._restarts(running)
        workload.note_fault(name, workload.active)
        with self._stack.frozen():
            time.sleep(seconds)
        watched_until = time.monotonic() + _WATCHED_SECONDS

        def goes_on():
            recovered = all(d.has_recovered or d.state != "running" for d in running)
            return recovered and time.monotonic() > watched_until

        workload.until(goes_on, "training to go on after the freeze", restart=False)
        restarts = self._restarts(running) - before
        assert not restarts, f"a freeze of {seconds:.0f} s restarted {dict(restarts)}"
        return f"for {seconds:.0f} s"

    def _let_earlier_faults_pass(self):
        """What they restart must not be blamed on the freeze."""
        workload = self._workload
        workload.until(lambda: not any(map(is_alive, self._abandoned)), "the frozen to be killed")
        earlier = list(workload.active)

        def is_calm():
            recovered = all(d.has_recovered or d not in workload.active for d in earlier)
            return recovered and all(map(self._stack.processes, _HELPERS.values()))

        workload.until(is_calm, "every sweep to train")
        self._wait_for_training()

    def _restarts(self, sweeps):
        """Counts from the logs. A job restarts when its worker, its driver or Ray has ended."""
        names = {drilled.id: f"the driver of {drilled}" for drilled in sweeps}
        found = Counter(event["helper"] for event in self._events("a helper started"))
        drivers = (event["sweep"] for event in self._events("a driver started"))
        found.update(names[sweep_id] for sweep_id in drivers if sweep_id in names)
        return found + Counter({"workers": workers_ended(self._stack.home)})


def workers_ended(home):
    return (home / "logs" / "driver.log").read_text(errors="replace").count("a worker ended")


def _is_awake(process):
    with suppress(psutil.Error):
        return is_alive(process) and process.status() != psutil.STATUS_STOPPED
    return False


def _run_command(stack, *arguments):
    env = stack.env | {"STACK_MARK": ""}
    done = subprocess.run([*COMMAND, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"`depthsweep {arguments[0]}` failed: {done.stderr}"
