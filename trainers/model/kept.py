"""Use a kept model. A damaged model or an unreadable image raises `DataError`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.pictures import decode_picture
from depthsweep.trainers.data.readers.source import Source
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.model import files
from depthsweep.trainers.model.preprocessing import standardise
from depthsweep.trainers.registry import find_trainer

_BATCH = 64
_LUMA = (0.299, 0.587, 0.114)


def load(folder: Path | str, trainer: Trainer | None = None) -> nn.Module:
    """The model, in evaluation mode: float32 N × C × H × W images in [0, 1] to logits.

    The installed trainer that the folder names builds it, unless one is given. No code is ever
    taken from the folder.
    """
    folder = Path(folder)
    config = files.read_config(folder)
    try:
        trainer = trainer or find_trainer(config["trainer"])
    except LookupError as error:
        raise DataError(f"the model in {folder} needs its trainer, but {error}") from error
    if not isinstance(trainer, ClassifierTrainer):
        raise DataError(f"the trainer {trainer.name!r} builds no image classifier")
    try:
        data = DataInfo(shape=config["shape"], classes=config["classes"], **config["dataset"])
        with torch.random.fork_rng(devices=[]):
            # Resolved again, for the parameters that the trainer has gained since.
            network = trainer.build(trainer.resolve(config["params"], data), data)
            model = standardise(network, data, **config["preprocessing"])
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"cannot build what {folder / files.CONFIG} describes: {error}") from error

    stored, wanted = files.read_weights(folder), model.tensors()
    for name in sorted(stored.keys() | wanted.keys()):
        if name not in stored or name not in wanted or stored[name].shape != wanted[name].shape:
            raise DataError(f"{folder / files.WEIGHTS} does not fit {files.CONFIG}, at {name}")
        wanted[name].copy_(stored[name])
    return model.requires_grad_(False)


def write_program(folder: Path | str, path: Path | str) -> None:
    """Write the model for any batch size, so that `torch.export.load` alone reads it."""
    model = load(folder)
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    example = torch.zeros(2, *files.read_config(Path(folder))["shape"])
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    config = Path(folder, files.CONFIG).read_text(encoding="utf-8")
    with Path(path).open("wb") as file:
        torch.export.save(program, file, extra_files={files.CONFIG: config})


def predict(
    folder: Path | str, image_paths: Sequence[Path | str], pixel_range: str | None = None
) -> list[dict[str, Any]]:
    """Each image's `file`, its most likely `label`, and that label's `probability`.

    `pixel_range` is `LOW,HIGH`, the values of black and white; by default, the file's full range.
    """
    model = load(folder)
    config = files.read_config(Path(folder))
    channels, height, width = config["shape"]
    options = ReadOptions(resize=f"{height}x{width}", range=pixel_range)
    answers = []
    for start in range(0, len(image_paths), _BATCH):
        paths = image_paths[start : start + _BATCH]
        images = torch.stack([_read_image(Path(path), channels, options) for path in paths])
        chances, labels = model(images).softmax(1).max(1)
        answers += [
            {"file": str(path), "label": config["classes"][label], "probability": chance}
            for path, label, chance in zip(paths, labels.tolist(), chances.tolist(), strict=True)
        ]
    return answers


def _read_image(path: Path, channels: int, options: ReadOptions) -> Tensor:
    """Decoded and resized as a data set's image files are, then given the model's channels."""
    if channels not in (1, 3):
        raise DataError(f"the model takes images of {channels} channels, which no image file has")
    if not path.is_file():
        raise DataError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    source = Source(path, (str(path),))
    pixels = decode_picture(source, options)
    white = 255 if pixels.dtype == np.uint8 else 1 if pixels.max() <= 1 else 65535
    low, high = options.pixel_range or (0, white)
    image = (torch.tensor(pixels).float() - low) / (high - low)
    if not 0 <= image.min() <= image.max() <= 1:
        wanted = f"{low:g} to {high:g}" if options.pixel_range else "0 to 1, 255 or 65535"
        raise DataError(f"{path}: pixels must run from {wanted}")
    if len(image) > channels:
        image = (image * torch.tensor(_LUMA).view(3, 1, 1)).sum(0, keepdim=True)
    return image.expand(channels, -1, -1)
