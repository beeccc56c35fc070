"""A kept model on disk: `model.safetensors` and `config.json`. Importing this needs no torch."""

from __future__ import annotations

import json
import shutil
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.interface import Params

if TYPE_CHECKING:
    from torch import Tensor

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
    from safetensors.torch import save_file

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
    save_file({name: t.contiguous() for name, t in tensors.items()}, folder / WEIGHTS)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def is_kept_model(folder: Path) -> bool:
    """False for a plug-in's own export, even one whose files have the same names."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(config, dict) and {"format", "trainer", "preprocessing"} <= config.keys()


def locate(path: Path, scratch: Path) -> Path:
    """The model's folder: the one given, one in an MLflow model, or a zip's in `scratch`."""
    if path.is_dir():
        return path / "data" / "model" if (path / "MLmodel").is_file() else path
    try:
        with zipfile.ZipFile(path) as archive:
            members = [archive.getinfo(name) for name in (CONFIG, WEIGHTS)]
            # Weights hardly shrink, so this is no model, and it could fill the disk.
            if sum(member.file_size for member in members) > 100 * path.stat().st_size + 2**20:
                raise DataError(f"{path} unpacks to more than 100 times its size")
            for member in members:
                with archive.open(member) as packed, (scratch / member.filename).open("wb") as file:
                    shutil.copyfileobj(packed, file)
    except KeyError:
        raise DataError(
            f"{path} is not a zip archive of {WEIGHTS} and {CONFIG}, as an image classifier's "
            "model is when downloaded in the format safetensors"
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DataError(f"{path} is not a model's folder or zip archive: {error}") from error
    return scratch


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
