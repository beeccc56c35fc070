"""The baseline: the same network and the same work, in ordinary PyTorch.

A DataLoader, eager float32, the default memory layout, default Adam, and one seed after another.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from depthsweep.trainers.data.dataset import Dataset, Split
from depthsweep.trainers.data.splits import hold_out
from depthsweep.trainers.interface import Params
from depthsweep.trainers.loop.tensors import TRAIN_SAMPLE
from depthsweep.trainers.networks.layout import POOLS, Layout, pixels


class Network(nn.Module):
    """S-ResNet or ResNet, for grey images."""

    def __init__(self, params: Params, shape: list[int], classes: int) -> None:
        super().__init__()
        self.layout = layout = Layout(params["depth"])
        self.p_s = params.get("p_s")
        width, kernel, units = params["width"], params["kernel"], params["fc_units"]
        self.leading = nn.Conv2d(1, width, kernel, padding="same") if layout.leading else None
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width if i or layout.leading else 1, width, kernel, padding=kernel // 2),
                nn.ReLU(),
                nn.Conv2d(width, width, kernel, padding=(kernel - 1) // 2),
            )
            for i in range(layout.blocks)
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
                nn.init.zeros_(module.bias)
        with torch.no_grad():
            for block in self.blocks:
                block[2].weight /= layout.blocks
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs in (width * pixels(shape, POOLS), units):
            layers += [nn.Linear(inputs, units, bias=False), nn.BatchNorm1d(units), nn.ReLU()]
            layers += [nn.Dropout(params["p_h"])]
        self.head = nn.Sequential(*layers, nn.Linear(units, classes))

    def forward(self, x: Tensor) -> Tensor:
        h = x if self.leading is None else functional.relu(self.leading(x))
        index = 0
        for stage, count in enumerate(self.layout.stages):
            if stage:
                h, x = (functional.max_pool2d(t, 2, ceil_mode=True) for t in (h, x))
            for _ in range(count):
                h = self.blocks[index](h) + h
                if self.p_s is not None and (index or self.layout.leading):
                    if self.training:
                        h = h + (torch.rand(len(x), 1, 1, 1, device=x.device) < self.p_s) * x
                    else:
                        h = h + x
                h = functional.relu(h)
                index += 1
        return self.head(h)


def train(
    params: Params, data: Dataset, seed: int, device: str = "cpu", validation: float = 0.1
) -> Iterator[dict[str, float]]:
    """Train one seed with `SResNetTrainer`'s resolved parameters, yielding each epoch's metrics."""
    torch.manual_seed(seed)
    train_split, val_split = hold_out(data, validation)
    images, labels = _tensors(train_split)
    val_images, val_labels = _tensors(val_split)
    mean, std = images.mean(), images.std()
    images, val_images = (images - mean) / std, (val_images - mean) / std
    batch = params["batch_size"]
    loader = DataLoader(TensorDataset(images, labels), batch, shuffle=True, drop_last=True)
    measured = {
        "train": DataLoader(TensorDataset(images[:TRAIN_SAMPLE], labels[:TRAIN_SAMPLE]), 256),
        "val": DataLoader(TensorDataset(val_images, val_labels), 256),
    }
    model = Network(params, data.info.shape, len(data.info.classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, params["lr"], total_steps=params["epochs"] * len(loader), cycle_momentum=False
    )
    criterion = nn.CrossEntropyLoss(label_smoothing=params["label_smoothing"])
    for _ in range(params["epochs"]):
        model.train()
        for x, y in loader:
            optimizer.zero_grad()
            criterion(model(x.to(device)), y.to(device)).backward()
            optimizer.step()
            schedule.step()
        metrics = {}
        for name, split in measured.items():
            metrics[f"{name}_loss"], metrics[f"{name}_error"] = _evaluate(model, split, device)
        yield metrics


def _tensors(split: Split) -> tuple[Tensor, Tensor]:
    scale = 255 if split.images.dtype == np.uint8 else 1
    return torch.tensor(split.images) / scale, torch.tensor(split.labels)


@torch.no_grad()
def _evaluate(model: nn.Module, loader: DataLoader, device: str) -> tuple[float, float]:
    model.eval()
    loss = wrong = 0.0
    for x, y in loader:
        logits, y = model(x.to(device)), y.to(device)
        loss += functional.cross_entropy(logits, y, reduction="sum").item()
        wrong += (logits.argmax(1) != y).sum().item()
    return loss / len(loader.dataset), 100 * wrong / len(loader.dataset)
