"""Logistic regression on the 8×8 digits, with its curves in TensorBoard."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float() / 16
train, val = torch.randperm(len(y), generator=torch.Generator().manual_seed(0)).split(1400)
torch.manual_seed(arguments.seed)
model = nn.Linear(64, 10)
optimizer = torch.optim.SGD(model.parameters(), arguments.lr)

step = 0
with SummaryWriter(f"runs/lr-{arguments.lr}-seed-{arguments.seed}") as writer:
    for epoch in range(6):
        for batch in train[torch.randperm(len(train))].split(50):
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            writer.add_scalar("Loss/train", loss, step := step + 1)
        logits = model(x[val])
        writer.add_scalar("Loss/val", nn.functional.cross_entropy(logits, y[val]), epoch)
        writer.add_scalar("Accuracy/val", (logits.argmax(1) == y[val]).float().mean(), epoch)
