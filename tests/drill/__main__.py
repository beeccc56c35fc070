"""The fault drill: kills, freezes and restores from backups, which must change no number.

Sweeps of several kinds run side by side. Each that ends is compared with the same spec run
undisturbed, and replaced by another. The drill stops at the first difference. It also fails if a
kind of sweep or of fault was not covered, which takes about 40 faults.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.drill.calm import calm_service
from tests.drill.faults import IN_300, Saboteur, schedule, workers_ended
from tests.drill.kinds import KINDS
from tests.drill.workload import Workload, new_stack


def not_covered(workload, saboteur, folder):
    missed = [f"the fault '{fault}'" for fault in IN_300 if not saboteur.done[fault]]
    missed += [f"a fault during {kind.name}" for kind in KINDS if not workload.struck[kind.name]]
    if not workload.scripts_resumed:
        missed.append("a script that resumed from its own folder")
    if not sum(workers_ended(logs.parent) for logs in folder.glob("*/logs")):
        missed.append("the log's line for a dead worker, by which a freeze's restarts are counted")
    return missed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.drill", description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="drill-")), time.monotonic()
    draw = random.Random(arguments.seed)

    def say(text):
        minutes, seconds = divmod(round(time.monotonic() - began), 60)
        print(f"{minutes:2}:{seconds:02}  {text}".rstrip(), flush=True)

    say(f"The homes and logs are in {folder}, and stay there if the drill fails.")
    with calm_service(folder / "calm") as calm:
        workload = Workload(new_stack(folder / "home"), calm, 1000 * arguments.seed, say)
        saboteur, faults = Saboteur(workload, draw), schedule(arguments.faults, draw)
        try:
            workload.stack.start()
            for done, fault in enumerate(faults):
                met = saboteur.cause(done + 1, faults[done:])
                say(f"{done + 1}. {fault} {met}")
            workload.finish()
        finally:
            workload.stack.stop()
    say(f"Faults that met each kind of sweep under way: {dict(workload.struck)}")
    if missed := not_covered(workload, saboteur, folder):
        sys.exit(f"Every number was right, but the drill did not cover: {'; '.join(missed)}.")
    trials = sum(len(drilled.trials) for drilled in workload.ended)
    say(
        f"After {len(faults)} faults, all {len(workload.ended)} sweeps, with {trials} trials, "
        "equal an undisturbed run, in the ledger and in MLflow."
    )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
