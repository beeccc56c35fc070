"""Fits a line to noisy points by SGD. It needs only Python, and takes a moment."""

import argparse
import random

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.4)
parser.add_argument("--decay", type=float, default=0.5)
parser.add_argument("--intercept", type=int, default=1)
parser.add_argument("--clip", type=float, default=10.0)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
random.seed(args.seed)

STEPS = 20

slope = intercept = 0.0
for step in range(STEPS):
    x = random.uniform(-1, 1)
    error = slope * x + intercept - (2 * x + 1 + random.gauss(0, 0.3))
    change = max(-args.clip, min(args.clip, error)) * args.lr / (1 + args.decay * step)
    slope -= change * x
    intercept -= change * args.intercept
print(f"val_loss={(slope - 2) ** 2 / 3 + (intercept - 1) ** 2:.6f}")
