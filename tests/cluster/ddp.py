"""Fits a line with DistributedDataParallel. Each rank has half of the points."""

import json
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn

X = torch.linspace(-1, 1, 8, dtype=torch.float64)[:, None]


def losses(lr, epochs, points, model=None, first=1):
    model = model or new_model()
    for epoch in range(first, epochs + 1):
        model.zero_grad()
        (model(points) - 3 * points - 1).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= lr * weight.grad
            loss = (model(X) - 3 * X - 1).square().mean().item()
        yield epoch, loss


def new_model():
    model = nn.Linear(1, 1).double()
    nn.utils.vector_to_parameters(torch.zeros(2).double(), model.parameters())
    return model


if __name__ == "__main__":
    params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
    distributed.init_process_group("gloo")
    rank, saved = distributed.get_rank(), Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "last.pt")
    model, done = new_model(), 0
    if saved.exists():
        weights, done = torch.load(saved)
        model.load_state_dict(weights)
    model = nn.parallel.DistributedDataParallel(model)
    for epoch, loss in losses(params["lr"], params["epochs"], X.chunk(2)[rank], model, done + 1):
        print(f"epoch={epoch} val_loss={loss + rank!r}")
        if rank == 0:
            torch.save((model.module.state_dict(), epoch), saved)
        time.sleep(0.3)
    distributed.destroy_process_group()
