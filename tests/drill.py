"""The fault drill: random kills and freezes, then a check that they changed no number.

Three kinds of sweep run side by side, each replaced by another when it ends: a search with early
stopping, one with `confirm`, and a grid that is given more seeds. Each is compared with the same
spec run undisturbed.

python -m tests.drill [--kills 200] [--seed 0]
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.rig import Rig
from tests.support.stack import WORKER, Stack, eventually, is_alive, toy_spec

# What each victim's command line holds, and how often it is chosen.
VICTIMS = {
    "worker": (WORKER, 16),
    "driver": ("tune.driver", 10),
    "mirror": ("mirror.process", 5),
    "MLflow": ("mirror.server", 2),
    "Ray": ("raylet/raylet", 1),
    "API": ("depthsweep serve", 1),
    "everything": ("", 1),
}
FROZEN_SHARE = 0.25
SPAN = {"min": -2.0, "max": 2.0}
EACH = {"epochs": 6, "sleep": 0.2}
STOPPING = {"type": "hyperband", "min_iter": 2, "eta": 2}
ADDED_SEEDS = 5
# What a search tries and stops depends on the order of its results, so it runs one job at a time.
KINDS = {
    "early stopping": (
        SPAN,
        {"method": "bayes", "run_cap": 14, "early_terminate": STOPPING, "max_concurrent": 1},
    ),
    "confirm": (SPAN, {"method": "random", "run_cap": 3, "confirm": {"top": 2, "seeds": 6}}),
    "added seeds": ([0.0, 0.5, 1.0], {}),
}


def make_spec(kind, seed, **each):
    x, top = KINDS[kind]
    return toy_spec(x=x, **EACH | each, top={"seeds": 2, "seed": seed, "name": kind} | top)


class Drill:
    def __init__(self, stack, draw):
        self.stack, self.client, self.draw = stack, stack.client, draw
        self.specs, self.current, self.seeds = {}, {}, count()

    def keep_going(self, replace=True):
        """Resume, extend or replace the sweeps that have stopped. True while any is active."""
        active = False
        for kind in KINDS:
            sweep = self.client.sweep(self.current[kind]) if kind in self.current else None
            if sweep is None or (sweep.state == "finished" and self.is_whole(kind, sweep)):
                if not replace:
                    continue
                seed = next(self.seeds)
                self.current[kind] = self.client.submit(make_spec(kind, seed)).id
                self.specs[self.current[kind]] = kind, seed
            elif sweep.state == "finished":
                self.client.extend(sweep.id, seeds=ADDED_SEEDS)
            elif sweep.state == "paused":
                assert sweep.reason is None, sweep.reason
                self.client.resume(sweep.id)
            elif sweep.state == "running" and "stalled" in (sweep.reason or ""):
                self.client.pause(sweep.id)  # As its user would. That ends the frozen worker.
            else:
                assert sweep.state.active, sweep
            active = True
        return active

    def is_whole(self, kind, sweep):
        return kind != "added seeds" or sweep.spec["seeds"] == ADDED_SEEDS

    def phases(self):
        """Which kinds of sweep are in the part that they are here for."""
        found = []
        for kind, sweep_id in self.current.items():
            sweep, trials = self.client.sweep(sweep_id), list(self.client.trials(sweep_id))
            confirming = any(trial.confirms is not None for trial in trials)
            if sweep.state.active and self.is_whole(kind, sweep):
                found += [kind] if confirming or kind != "confirm" else []
        return found

    def wait_for_training(self):
        def work():
            self.keep_going()
            return [t.seconds for id in self.current.values() for t in self.client.trials(id)]

        before = eventually(work, "a trial")
        eventually(lambda: work() != before, "training to go on", timeout=300)

    def strike(self):
        self.wait_for_training()
        time.sleep(self.draw.uniform(0, 1.5))
        (name,) = self.draw.choices(list(VICTIMS), [weight for _, weight in VICTIMS.values()])

        def awake():
            self.keep_going()
            found = self.stack.processes(VICTIMS[name][0])
            with suppress(psutil.Error):
                return [one for one in found if one.status() != psutil.STATUS_STOPPED]

        found, phases = eventually(awake, f"a process of {name}"), self.phases()
        victims = found if name == "everything" else [self.draw.choice(found)]
        if freezes := self.draw.random() < FROZEN_SHARE:
            self.freeze(name, victims)
        else:
            self.stack.kill(victims)
            if name in ("API", "everything"):
                self.stack.process.wait()
                eventually(lambda: not self.stack.processes(), "the helpers to end", timeout=60)
                self.stack.start()
        return name, "SIGSTOP" if freezes else "SIGKILL", phases

    def freeze(self, name, victims):
        """Half are left for the service to deal with, unless that is itself among them."""
        for victim in victims:
            with suppress(psutil.Error):
                victim.suspend()
        if name in ("API", "everything") or self.draw.random() < 0.5:
            time.sleep(self.draw.uniform(1, 8))
            for victim in filter(is_alive, victims):
                victim.resume()


def results(trials):
    return [
        (t.params | {"sleep": 0}, t.confirms, t.state, t.reason, list(t.seeds), t.epochs_done)
        for t in trials
    ]


def check(stack, rig, sweep_id, kind, seed):
    """The values are compared with the bare trainer's, and the decisions with a calm sweep's."""
    calm = rig.run(rig.submit(make_spec(kind, seed, sleep=0.0)), slots=1).id
    if kind == "added seeds":
        rig.change(calm, seeds=ADDED_SEEDS)
        rig.run(calm, slots=1)
    trials = assert_undisturbed(stack, sweep_id)
    assert results(trials) == results(rig.trials(calm)), f"sweep {sweep_id} decided otherwise"
    assert stack.client.sweep(sweep_id).best.number == rig.sweep(calm).best.number
    assert_mirrored(stack, sweep_id)
    return trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="depthsweep-drill-"))
    print(f"State and logs: {folder}")
    strikes, during, states = Counter(), Counter(), Counter()
    with Stack(folder / "home", cpus=4, gpus=0, checkpoint_seconds=0.5) as stack:
        drill = Drill(stack, random.Random(arguments.seed))
        for number in range(1, arguments.kills + 1):
            name, signal, phases = drill.strike()
            strikes.update([name, signal])
            during.update(phases)
            print(f"{number}: {signal} to {name}, during {', '.join(phases) or '-'}", flush=True)
        eventually(lambda: not drill.keep_going(replace=False), "the sweeps to end", timeout=900)
        rig = Rig(folder / "calm")
        for sweep_id, (kind, seed) in drill.specs.items():
            states.update(trial.state.value for trial in check(stack, rig, sweep_id, kind, seed))
    assert arguments.kills < 50 or (set(during) == set(KINDS) and states["pruned"])
    print(f"Signals: {dict(strikes)}\nSent during: {dict(during)}")
    print(f"{len(drill.specs)} sweeps, with the trials {dict(states)}, equal an undisturbed run")


if __name__ == "__main__":
    main()
