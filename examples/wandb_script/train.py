"""A perceptron on the 8×8 digits, written for W&B: `wandb.config` in, `wandb.log` out."""

import torch
import wandb
from sklearn.datasets import load_digits
from torch import nn

with wandb.init(project="digits", config={"lr": 0.001, "width": 32, "epochs": 6}) as run:
    config = run.config
    torch.manual_seed(0)
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.float() / 16
    train, val, test = torch.randperm(len(y)).split([1200, 300, 297])
    model = nn.Sequential(nn.Linear(64, config.width), nn.ReLU(), nn.Linear(config.width, 10))
    optimizer = torch.optim.Adam(model.parameters(), config.lr)
    wandb.watch(model)

    for epoch in range(1, config.epochs + 1):
        for batch in train[torch.randperm(len(train))].split(50):
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"train/loss": loss})
        val_loss = nn.functional.cross_entropy(model(x[val]), y[val]).item()
        print(f"epoch {epoch}: val loss {val_loss:.6f}")
        run.log(
            {"epoch": epoch, "val/loss": val_loss, "digit": wandb.Image(x[0].view(1, 8, 8) * 255)}
        )

    run.summary["test/accuracy"] = (model(x[test]).argmax(1) == y[test]).float().mean()
