"""Each value depends on all the epochs before it, so a wrong resume shows in the numbers."""

import argparse
import json
import os
import random
import signal
import socket
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
assert "SLURM_PROCID" not in os.environ, "a framework would take this trial for a rank"
# As some frameworks do. It must not pass for a trial that is complete.
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

saved = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "state.json")
done, walk = json.loads(saved.read_text()) if saved.exists() else (0, 0.0)
for epoch in range(done + 1, args.epochs + 1):
    # The test decides how far the trials get, whatever the machine's speed.
    while (gate := Path(os.environ["GATE"])).exists() and epoch > int(gate.read_text() or 0):
        time.sleep(0.2)
    time.sleep(float(os.environ["EPOCH_SECONDS"]))
    walk = 0.5 * walk + random.Random(f"{args.seed} {args.x} {epoch}").gauss(0, 0.01)
    with Path(os.environ["TRACE"], socket.gethostname()).open("a") as trace:
        trace.write(f"{args.x} {args.seed} {epoch}\n")
    print(f"epoch={epoch} val_error={(args.x - 0.3) ** 2 + 1 / epoch + walk!r}", flush=True)
    saved.with_suffix(".new").write_text(json.dumps([epoch, walk]))
    saved.with_suffix(".new").replace(saved)
