"""A script that resumes from a file in its own working folder, as most real ones do.

Each value depends on all the epochs before it, so a wrong resume shows in the numbers.
"""

import argparse
import json
import os
import random
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--x", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--sleep", type=float)
parser.add_argument("--label", help="tells this sweep's processes from those of others")
args = parser.parse_args()

last = Path("checkpoints/last.json")
last.parent.mkdir(exist_ok=True)
done, walk = json.loads(last.read_text()) if last.exists() else (0, 0.0)
if done:
    print("Resuming from my own folder.")

for epoch in range(done + 1, args.epochs + 1):
    time.sleep(args.sleep)
    noise = random.Random(f"{args.label} {os.environ['DEPTHSWEEP_SEED']} {args.x} {epoch}")
    walk = 0.5 * walk + noise.gauss(0, 0.01)
    print(f"epoch={epoch} val_error={(args.x - 0.3) ** 2 + 1 / epoch + walk!r}", flush=True)
    last.with_suffix(".new").write_text(json.dumps([epoch, walk]))
    last.with_suffix(".new").replace(last)
