"""What `mlflow.pyfunc.load_model` calls. Logged models name this module, so it must not move."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from depthsweep.trainers.model import kept

_BATCH = 256


class Classifier:
    def __init__(self, folder: str) -> None:
        self._model = kept.load(folder)

    def predict(self, images: NDArray[np.float32], params: Any = None) -> NDArray[np.float32]:
        """N × C × H × W images in [0, 1] to logits."""
        # Pixels from 0 to 255 would give confident nonsense. Resampling may overshoot a little.
        if images.size and not -0.5 <= images.min() <= images.max() <= 1.5:
            found = f"{images.min():g} to {images.max():g}"
            raise ValueError(f"pixels must run from 0 to 1, but these run from {found}")
        batches = torch.tensor(np.ascontiguousarray(images)).split(_BATCH)
        return torch.cat([self._model(batch) for batch in batches]).numpy()

    def get_raw_model(self) -> torch.nn.Module:
        return self._model


def _load_pyfunc(data_path: str) -> Classifier:
    return Classifier(data_path)
