"""A Lightning module on the 8×8 digits, configured by Hydra."""

import hydra
import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Perceptron(lightning.LightningModule):
    def __init__(self, width: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

    def step(self, batch: list[torch.Tensor], split: str) -> torch.Tensor:
        logits = self.layers(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log(f"{split}_loss", loss, prog_bar=True)
        self.log(f"{split}_accuracy", (logits.argmax(1) == batch[1]).float().mean())
        return loss

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.step(batch, "train")

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.step(batch, "val")

    def test_step(self, batch: list[torch.Tensor]) -> None:
        self.step(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config: dict) -> None:
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    digits = TensorDataset(x.float() / 16, y)
    parts = random_split(digits, [1200, 300, 297], torch.Generator().manual_seed(0))
    train, val, test = (DataLoader(part, 50, shuffle=part is parts[0]) for part in parts)
    lightning.seed_everything(config["seed"])
    model = Perceptron(**config["model"])
    trainer = lightning.Trainer(**hydra.utils.instantiate(config["trainer"]))
    trainer.fit(model, train, val)
    trainer.test(model, test)


if __name__ == "__main__":
    main()
