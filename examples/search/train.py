"""Fits a sum of cosines to noisy points by SGD, in a blink. All the specs beside it sweep this."""

import argparse
import json
import math
import os
import random
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--terms", type=int, default=8)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--warmup", type=int, default=0)
args = parser.parse_args()

noise = random.Random(0)
points = [(x, math.sin(9 * x) + noise.gauss(0, 0.3)) for x in (noise.random() for _ in range(200))]
fold, folds = int(os.getenv("DEPTHSWEEP_FOLD", "0")), int(os.getenv("DEPTHSWEEP_FOLDS", "4"))
train = [point for k, point in enumerate(points) if k % folds != fold]
val = points[fold::folds]

checkpoint = Path(os.getenv("DEPTHSWEEP_CHECKPOINT_DIR", "."), "state.json")
done, weights = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, [0] * args.terms)


def error_at(x, y):
    features = [math.cos(math.pi * k * x) for k in range(args.terms)]
    return sum(w * f for w, f in zip(weights, features, strict=True)) - y, features


for epoch in range(done + 1, args.epochs + 1):
    lr = args.lr * min(1, epoch / (args.warmup + 1))
    for x, y in random.Random(f"{os.getenv('DEPTHSWEEP_SEED')} {epoch}").sample(train, 60):
        error, features = error_at(x, y)
        weights = [w - lr * error * f for w, f in zip(weights, features, strict=True)]
    loss = sum(error_at(x, y)[0] ** 2 for x, y in val) / len(val)
    print(f"epoch={epoch} val_loss={loss:.5f} model_size={len(weights)}")
    if "DEPTHSWEEP_CHECKPOINT_DIR" in os.environ:
        checkpoint.write_text(json.dumps([epoch, weights]))
