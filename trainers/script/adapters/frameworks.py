"""Passes on what TensorBoard's writer, Lightning and Hugging Face's `Trainer` are given to log.

Each goes on to do what it did before.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from . import channel


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function is given the original call, and then that call's arguments."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return wrapper(lambda: original(*args, **kwargs), *args, **kwargs)

        setattr(owner, name, method)

    return replace


def adapt_report(package: Any) -> None:
    channel.send(logger="report")


def adapt_tensorboard(module: Any) -> None:
    writer = module.SummaryWriter

    @_around(writer, "__init__")
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        channel.send(logger="tensorboard")
        return call()

    @_around(writer, "add_scalar")
    def _(
        call: Any,
        self: Any,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        *a: Any,
        **k: Any,
    ) -> Any:
        if tag != "hp_metric" or scalar_value != -1:  # Lightning's placeholder
            channel.send_values("tensorboard", {tag: scalar_value}, step=global_step)
        return call()

    @_around(writer, "add_scalars")
    def _(
        call: Any,
        self: Any,
        main_tag: str,
        tag_scalar_dict: Any,
        global_step: Any = None,
        *a: Any,
        **k: Any,
    ) -> Any:
        values = {f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}
        channel.send_values("tensorboard", values, step=global_step)
        return call()

    @_around(writer, "add_hparams")
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        with channel.phase("outside_training"):
            return call()


def adapt_lightning_logging(module: Any) -> None:
    """This is called for each `self.log` that is due, whichever loggers there are, or none."""

    @_around(module._LoggerConnector, "log_metrics")
    def _(call: Any, self: Any, metrics: Any, *args: Any, **kwargs: Any) -> Any:
        trainer = self.trainer
        with channel.phase(None if trainer.state.fn == "fit" else "outside_training"):
            place = {"epoch": trainer.current_epoch, "step": trainer.global_step}
            channel.send_values("lightning", metrics or {}, **place)
            return call()


def adapt_lightning_trainer(module: Any) -> None:
    @_around(module.Trainer, "_run_sanity_check")
    def _(call: Any, *args: Any) -> Any:
        channel.send(logger="lightning")
        with channel.phase("sanity_check"):
            return call()


def adapt_lightning_tuner(module: Any) -> None:
    for probe in ("scale_batch_size", "lr_find"):

        @_around(module.Tuner, probe)
        def _(call: Any, *args: Any, **kwargs: Any) -> Any:
            with channel.phase("sanity_check"):
                return call()


def adapt_transformers(module: Any) -> None:
    trained = WeakSet[Any]()

    @_around(module.CallbackHandler, "on_train_begin")
    def _(call: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        trained.discard(self)
        return call()

    @_around(module.CallbackHandler, "on_train_end")
    def _(call: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        trained.add(self)
        return call()

    @_around(module.CallbackHandler, "on_log")
    def _(call: Any, self: Any, args: Any, state: Any, control: Any, logs: Any, **k: Any) -> Any:
        training = state.global_step and self not in trained
        with channel.phase(None if training else "outside_training"):
            channel.send_values("transformers", logs, step=state.global_step)
            return call()
