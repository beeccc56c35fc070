"""A plain PyTorch script that can be swept. It imports nothing from depthsweep."""

import argparse
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--hidden", type=int, default=64)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

seed = int(os.environ.get("DEPTHSWEEP_SEED", 0))
folder = os.environ.get("DEPTHSWEEP_CHECKPOINT_DIR")
checkpoint = Path(folder, "last.pt") if folder else None
device = "cuda" if torch.cuda.is_available() else "cpu"

digits = load_digits()
images = torch.tensor(digits.data / 16, dtype=torch.float32, device=device)
labels = torch.tensor(digits.target, device=device)
order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
train, val, test = order.split([1197, 300, 300])

torch.manual_seed(seed)
model = nn.Sequential(nn.Linear(64, args.hidden), nn.ReLU(), nn.Linear(args.hidden, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
done = 0
if checkpoint and checkpoint.exists():
    state = torch.load(checkpoint, map_location=device)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["epoch"]


@torch.no_grad()
def accuracy(split):
    return 100 * (model(images[split]).argmax(1) == labels[split]).float().mean().item()


for epoch in range(done + 1, args.epochs + 1):
    torch.manual_seed(seed + epoch)  # So that a resumed run draws the same batches.
    for batch in train[torch.randperm(len(train))].split(64):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    # Report first and save second: an epoch that comes again is known by its number.
    print(f"epoch={epoch} loss={loss.item():.4f} val_accuracy={accuracy(val):.2f}")
    if checkpoint:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        torch.save(state, checkpoint)

print(f"test_accuracy={accuracy(test):.2f}")
if folder := os.environ.get("DEPTHSWEEP_MODEL_DIR"):
    torch.save(model.state_dict(), Path(folder, "weights.pt"))
