"""A kept model on disk: `model.safetensors` and `config.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.interface import Params

FORMAT = 1
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
_KEYS = {"format", "trainer", "params", "shape", "classes", "preprocessing", "dataset"}


def write(
    folder: Path,
    tensors: Mapping[str, Tensor],
    *,
    trainer: str,
    params: Params,
    data: DataInfo,
    mean: Sequence[float],
    std: Sequence[float],
) -> None:
    from safetensors.torch import save

    dataset = asdict(data)
    config = {
        "format": FORMAT,
        "trainer": trainer,
        "params": params,
        "shape": dataset.pop("shape"),
        "classes": dataset.pop("classes"),
        "preprocessing": {"mean": mean, "std": std},
        "dataset": dataset,
    }
    (folder / WEIGHTS).write_bytes(save({name: t.contiguous() for name, t in tensors.items()}))
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DataError(f"{folder} holds no kept model: cannot read {CONFIG}: {error}") from error
    version = config.get("format") if isinstance(config, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise DataError(
            f"the model in {folder} has format {version}, and this release reads up to {FORMAT}; "
            "upgrade depthsweep"
        )
    if not isinstance(version, int) or any(config.get(key) is None for key in _KEYS):
        raise DataError(f"{path} is not the configuration of a depthsweep model")
    return dict(config)


def read_weights(folder: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise DataError(f"cannot read {folder / WEIGHTS}: {error}") from error
