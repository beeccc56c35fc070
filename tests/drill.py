"""The fault drill: random kills under three sweeps, then a check that nothing was lost or doubled.

python -m tests.drill [--kills 50] [--seed 0]
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.stack import WORKER, Stack, eventually, toy_spec

# What each victim's command line holds, and how often it is chosen.
VICTIMS = {
    "worker": (WORKER, 8),
    "driver": ("tune.driver", 6),
    "mirror": ("mirror.process", 3),
    "MLflow": ("mirror.server", 2),
    "Ray": ("raylet/raylet", 1),
    "API": ("depthsweep serve", 1),
    "everything": ("", 1),
}
STOPPING = {"type": "hyperband", "min_iter": 2, "eta": 2}


def specs():
    """Each is longer than the drill, and is cut down to size when the kills are over."""
    each = {"epochs": 8, "sleep": 0.25}
    span = {"min": -2.0, "max": 2.0}
    top = {"seeds": 2, "run_cap": 2000, "max_concurrent": 1}
    yield toy_spec(x=span | {"step": 0.001}, **each, top=top)
    yield toy_spec(x=span, **each, top=top | {"method": "random"})
    yield toy_spec(x=span, **each, top=top | {"method": "bayes", "early_terminate": STOPPING})


def epochs_done(stack, ids):
    return sum(trial.epochs_done for id in ids for trial in stack.client.trials(id))


def kill_one(stack, ids, draw):
    (name,) = draw.choices(list(VICTIMS), [weight for _, weight in VICTIMS.values()])
    before = epochs_done(stack, ids)
    eventually(lambda: epochs_done(stack, ids) > before, "training to go on")
    time.sleep(draw.uniform(0, 3))
    found = eventually(lambda: stack.processes(VICTIMS[name][0]), f"a process of {name}")
    stack.kill(found if name == "everything" else [draw.choice(found)])
    if name in ("API", "everything"):
        stack.process.wait()
        eventually(lambda: not stack.processes(), "the helpers to follow the service")
        stack.start()
    return name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    draw, killed = random.Random(arguments.seed), Counter()
    home = Path(tempfile.mkdtemp(prefix="depthsweep-drill-")) / "home"
    print(f"State and logs: {home}")
    with Stack(home, cpus=3, gpus=0, checkpoint_seconds=1) as stack:
        ids = [stack.client.submit(spec).id for spec in specs()]
        for count in range(1, arguments.kills + 1):
            killed[name := kill_one(stack, ids, draw)] += 1
            print(f"{count}: killed {name}", flush=True)
        caps = {id: sum(stack.client.sweep(id).counts.values()) + 5 for id in ids}
        for id, cap in caps.items():
            stack.client.extend(id, run_cap=cap)
        for id, cap in caps.items():
            sweep = stack.finish(id)
            assert len(assert_undisturbed(stack, id)) == cap
            assert_mirrored(stack, id)
            print(f"{sweep.name}: {cap} trials, each with the numbers of an undisturbed run")
    print(f"Nothing lost or doubled, in the ledger or in MLflow, after {dict(killed)}")


if __name__ == "__main__":
    main()
