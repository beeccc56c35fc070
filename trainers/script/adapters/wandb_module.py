"""Makes `wandb` report to the sweep. If it is not installed, a stand-in takes its place."""

from __future__ import annotations

import atexit
import os
from types import ModuleType
from typing import Any

from . import channel
from .wandb_run import Config, Inert, Run

_VERSION = "0.22.0"
_OF_THE_RUN = ("log", "define_metric")
_HARMLESS = (
    *("watch", "unwatch", "save", "restore", "alert", "mark_preempting", "setup", "teardown"),
    *("require", "log_artifact", "use_artifact", "log_model", "use_model", "link_model"),
)


class StandIn:
    """Loads any module of wandb's as one in which every name does nothing."""

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if name.endswith("Error"):
                return type(name, (Exception,), {})
            return Inert if name[0].isupper() else getattr(Inert(), name)

        vars(module).update(__getattr__=missing, __version__=_VERSION, Run=Run, Config=Config)


def distribution() -> Any:
    from importlib.metadata import Distribution

    class Wandb(Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: wandb\nVersion: {_VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    return Wandb()


class _Module(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """`wandb.config = {...}` gives defaults too."""
        if name == "config":
            self.config.update(value)
        else:
            super().__setattr__(name, value)


def adapt(wandb: Any) -> None:
    os.environ["WANDB_MODE"] = "disabled"  # For whatever of the real package is not replaced.

    def forget(run: Run) -> None:
        if wandb.run is run:
            wandb.run = None

    def init(*args: Any, config: Any = None, reinit: Any = None, **options: Any) -> Run:
        channel.send(logger="wandb")
        if wandb.run is not None and reinit in (True, "finish_previous"):
            wandb.run.finish()
        run: Run = wandb.run
        if wandb.run is None or reinit == "create_new":
            run = Run(wandb.config, {**options, "config": config}, on_finish=forget)
            atexit.register(run.finish)
        if wandb.run is None:
            wandb.run, wandb.summary = run, run.summary
        wandb.config.update(config or {})
        return run

    def finish(*args: Any, **kwargs: Any) -> None:
        if wandb.run is not None:
            wandb.run.finish(*args, **kwargs)

    def of_the_run(name: str) -> Any:
        return lambda *args, **kwargs: getattr(wandb.run or init(), name)(*args, **kwargs)

    def agent(sweep_id: Any = None, function: Any = None, *args: Any, **kwargs: Any) -> None:
        """This process is one trial, so the function is called once."""
        if function:
            function()

    vars(wandb).update({name: Inert() for name in _HARMLESS}, Artifact=Inert)
    vars(wandb).update({name: of_the_run(name) for name in _OF_THE_RUN})
    vars(wandb).update(init=init, finish=finish, run=None, config=Config(), agent=agent)
    vars(wandb).update(login=lambda *_, **__: True, sweep=lambda *_, **__: "depthsweep")
    wandb.__class__ = _Module
    wandb._attach = lambda *_, **__: init()
