"""Adapts each library at the moment when the script imports it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SWITCH = "DEPTHSWEEP_ADAPTERS"
"""If set, it lists the only loggers to adapt. If it is empty, no parser is adapted either."""
WATCH_CONFIG = "DEPTHSWEEP_WATCH_CONFIG"
_CONNECTOR = "trainer.connectors.logger_connector.logger_connector"
_ADAPTERS = {
    "wandb": ("wandb", "wandb_module.adapt"),
    "mlflow.tracking._tracking_service.utils": ("mlflow", "mlflow_store.adapt_tracking"),
    "mlflow.tracking._model_registry.utils": ("mlflow", "mlflow_store.adapt_registry"),
    "torch.utils.tensorboard.writer": ("tensorboard", "frameworks.adapt_tensorboard"),
    "tensorboardX.writer": ("tensorboard", "frameworks.adapt_tensorboard"),
    f"lightning.pytorch.{_CONNECTOR}": ("lightning", "frameworks.adapt_lightning_logging"),
    f"pytorch_lightning.{_CONNECTOR}": ("lightning", "frameworks.adapt_lightning_logging"),
    "lightning.pytorch.trainer.trainer": ("lightning", "frameworks.adapt_lightning_trainer"),
    "pytorch_lightning.trainer.trainer": ("lightning", "frameworks.adapt_lightning_trainer"),
    "lightning.pytorch.tuner.tuning": ("lightning", "frameworks.adapt_lightning_tuner"),
    "pytorch_lightning.tuner.tuning": ("lightning", "frameworks.adapt_lightning_tuner"),
    "transformers.trainer_callback": ("transformers", "frameworks.adapt_transformers"),
    "depthsweep": ("report", "frameworks.adapt_report"),
}
_DELIVERING = {
    "argparse": "argparse_parsers.adapt",
    "tyro._argparse": "argparse_parsers.adapt",
    "tyro._backends._argparse": "argparse_parsers.adapt",
    "tyro._backends._tyro_backend": "other_parsers.adapt_tyro",
    "click.core": "other_parsers.adapt_click",
    "typer._click.core": "other_parsers.adapt_click",
    "absl.flags._flagvalues": "other_parsers.adapt_absl",
    "fire.core": "other_parsers.adapt_fire",
    "hydra._internal.hydra": "hydra_overrides.adapt",
    "random": "generators.adapt_random",
    "numpy.random": "generators.adapt_numpy",
    "torch": "generators.adapt_torch_generator",
    "torch.random": "generators.adapt_torch",
    "sklearn.utils.validation": "generators.adapt_sklearn",
    "torch.optim.optimizer": "optimizers.adapt_optimizer",
    "torch.optim.lr_scheduler": "optimizers.adapt_schedulers",
}
"""These bring the parameters and the seed to the script."""
_WRITING = {
    "torch.serialization": "files.adapt_torch",
    "safetensors": "files.adapt_safetensors",
    "h5py": "files.adapt_h5py",
}
"""These open files in compiled code."""


def _own(module: str) -> Any:
    return import_module(f"{__package__}.{module}")


class _ThenAdapt:
    """Stands in for a module's loader until the module is loaded."""

    def __init__(self, loader: Any, adapter: str) -> None:
        self._loader, self._adapter = loader, adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adapt(module, self._adapter)


def _adapt(module: ModuleType, adapter: str) -> None:
    file, _, function = adapter.partition(".")
    try:
        getattr(_own(file), function)(module)
    except AttributeError as error:
        print(f"depthsweep cannot adapt {module.__name__}: {error}", file=sys.stderr)


class _Finder:
    def __init__(self, adapters: dict[str, str]) -> None:
        self._adapters = adapters
        self._sought: set[str] = set()

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        if name.startswith("wandb.") and getattr(sys.modules.get("wandb"), "__path__", 0) == []:
            return ModuleSpec(name, _own("wandb_module").StandIn(), is_package=True)
        if name not in self._adapters or name in self._sought:
            return None
        spec = self._installed(name, path)
        if spec is None and name == "wandb":
            spec = ModuleSpec(name, _own("wandb_module").StandIn(), is_package=True)
        if spec is None and name == "depthsweep":
            spec = _own("package").spec()
        if spec:
            spec.loader = _ThenAdapt(spec.loader, self._adapters[name])
        return spec

    def _installed(self, name: str, path: Any = None) -> Any:
        """A bare folder, such as the `wandb` that old runs leave, is no package."""
        others = (
            finder
            for finder in sys.meta_path
            if finder is not self and hasattr(finder, "find_spec")
        )
        found = (finder.find_spec(name, path) for finder in others)
        self._sought.add(name)  # Another finder may ask all the rest in turn, as this one does.
        try:
            return next((spec for spec in found if spec and spec.origin), None)
        finally:
            self._sought.discard(name)

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """Lightning asks for wandb's version before it imports it."""
        if context.name == "wandb" and "wandb" in self._adapters and not self._installed("wandb"):
            yield _own("wandb_module").distribution()


def install() -> None:
    sys.argv = _own("arguments").Watched(sys.argv)
    kinds = [kind for kind, _ in _ADAPTERS.values()]
    wanted = os.environ.get(SWITCH, ",".join(kinds))
    loggers = {name: how for name, (kind, how) in _ADAPTERS.items() if kind in wanted.split(",")}
    delivering = _DELIVERING if wanted else {}
    loaded = [name for name in delivering if name in sys.modules]  # by a .pth file
    sys.meta_path.insert(0, _Finder({**loggers, **delivering, **_WRITING}))
    _own("files").install()
    for name in loaded:
        _adapt(sys.modules[name], delivering[name])
    if WATCH_CONFIG in os.environ:
        _own("config_use").watch(os.environ[WATCH_CONFIG])
