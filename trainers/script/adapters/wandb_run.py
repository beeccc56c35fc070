"""What `wandb.init` gives: a run, with its config and its summary."""

from __future__ import annotations

import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from . import channel, survey
from .seed_settings import with_run_seed

_SUMMARIES: dict[str, Callable[[float, float, int], float]] = {
    "min": lambda kept, new, count: min(kept, new),
    "max": lambda kept, new, count: max(kept, new),
    "mean": lambda kept, new, count: kept + (new - kept) / count,
    "last": lambda kept, new, count: new,
}


def generate_id(length: int = 8) -> str:
    return os.urandom(length).hex()[:length]


class _AnyAttribute(type):
    def __getattr__(cls, name: str) -> Any:
        return getattr(cls(), name)


class Inert(metaclass=_AnyAttribute):
    """Takes any call, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Inert:
        return Inert()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "item":
            raise AttributeError(name)
        return generate_id if name == "generate_id" else Inert()

    __enter__ = __call__

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return True


class _ByAttribute(MutableMapping):  # type: ignore[type-arg]
    """A mapping whose keys are its attributes too."""

    _values: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"wandb's {type(self).__name__.lower()} has no {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict
    _items = property(as_dict)


class Config(_ByAttribute):
    """The sweep's values win over whatever the script sets. It tells which of them are read."""

    _swept: dict[str, Any]
    _unread: set[str]

    def __init__(self) -> None:
        swept = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
        vars(self).update(_values={}, _swept=swept, _unread=set(swept))
        if (defaults := Path("config-defaults.yaml")).is_file():
            self.update(defaults)
        self._values.update(_merged(self._values, swept))

    def __getitem__(self, name: str) -> Any:
        if name in self._unread:
            self._unread.remove(name)
            channel.send(read=name, how="wandb.config")
        survey.tell_settings("wandb.config", [(name, self._values[name])])
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        value = with_run_seed(name, value)
        self._values[name] = _merged(value, self._swept[name]) if name in self._swept else value

    def update(self, given: Any = (), *args: Any, **options: Any) -> None:  # type: ignore[override,unused-ignore]
        for name, value in _as_mapping(given).items():
            self[name] = value

    def setdefaults(self, given: Any) -> None:
        self.update({k: v for k, v in _as_mapping(given).items() if k not in self})

    def persist(self) -> None:
        pass


def _merged(default: Any, swept: Any) -> Any:
    if isinstance(default, Mapping) and isinstance(swept, dict):
        return {**default, **{k: _merged(default.get(k), v) for k, v in swept.items()}}
    return swept


def _from_file(path: Path) -> dict[str, Any]:
    """W&B writes an entry as its `value`, perhaps with a `desc`."""
    import yaml  # type: ignore[import-untyped,unused-ignore]

    entries = dict(yaml.safe_load(path.read_bytes()) or {})
    entries.pop("wandb_version", None)
    return {
        name: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
        for name, entry in entries.items()
    }


def _as_mapping(given: Any) -> Mapping[str, Any]:
    """From a mapping, a YAML file, a dataclass, argparse's namespace or absl's flags."""
    if isinstance(given, (str, os.PathLike)):
        return _from_file(Path(given))
    if hasattr(given, "keys") or isinstance(given, (tuple, list)):
        return given._asdict() if hasattr(given, "_fields") else dict(given)
    if hasattr(given, "flag_values_dict"):
        return dict(given.flag_values_dict())
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        return dataclasses.asdict(given)
    return {name: value for name, value in vars(given).items() if not name.startswith("__")}


class Summary(_ByAttribute):
    """What the script writes here is a final value."""

    _send: Callable[..., None]

    def __init__(self, send: Callable[..., None]) -> None:
        vars(self).update(_values={}, _send=send)

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value
        self._send({name: value}, final=True)


class Run:
    _attach_id = None
    entity = project = group = job_type = notes = url = None
    sweep_id, starting_step = "depthsweep", 0
    offline, disabled, resumed, tags = True, False, False, ()
    _speaking: Run | None = None
    """The run that the sweep takes values to be of."""

    def __init__(
        self, config: Config, options: Mapping[str, Any], on_finish: Callable[[Run], None]
    ) -> None:
        self.config, self.summary = config, Summary(self._send)
        self.id = options.get("id") or generate_id()
        self.name = options.get("name") or f"run-{self.id}"
        for name in ("entity", "project", "group", "job_type", "notes", "tags"):
            setattr(self, name, options.get(name) or getattr(self, name))
        self.dir = os.environ["DEPTHSWEEP_MODEL_DIR"]
        self.step, self.start_time = 0, time.time()
        self._on_finish = on_finish
        self._uncommitted: dict[str, float] = {}
        self._rules: dict[str, list[str]] = {}
        self._kept: dict[str, tuple[float, int]] = {}
        self._labels = {key: str(options.get(key) or "") for key in ("name", "group", "job_type")}
        self._labels["config"] = " ".join(map(str, _as_mapping(options.get("config") or {})))
        self._finished = False
        self._speak()

    def _speak(self) -> None:
        if Run._speaking is not self:
            Run._speaking = self
            channel.send(logger_run=str(self.id), of="wandb", **self._labels)

    def _send(self, values: Mapping[str, Any], **place: Any) -> None:
        if values:
            self._speak()
            channel.send_values("wandb", values, **place)

    def __getattr__(self, name: str) -> Any:
        return getattr(Inert(), name)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.finish(error.code if isinstance(error, SystemExit) else int(error is not None))

    def log(self, data: Any, step: Any = None, commit: Any = None, *a: Any, **k: Any) -> None:
        self.summary._values.update(data)
        self._uncommitted.update(channel.numbers(data))
        if step is not None:  # Values of one step find each other by its number.
            self.step = int(step) + bool(commit)
            self._commit(step)
        elif commit is not False:
            self.step += 1
            self._commit(None)

    def _commit(self, step: Any) -> None:
        values, self._uncommitted = self._uncommitted, {}
        self._send({**values, **self._summaries(values)}, step=step)

    def define_metric(
        self, name: str, *args: Any, summary: str | None = None, goal: str | None = None, **k: Any
    ) -> Inert:
        """As in W&B, a summary is a metric of its own, such as `val_loss.min`."""
        if summary:
            best = "max" if str(goal).startswith("max") else "min"
            kinds = [kind.strip() for kind in summary.split(",")]
            self._rules[name] = [f"best:{best}" if kind == "best" else kind for kind in kinds]
        return Inert()

    def _summaries(self, values: Mapping[str, float]) -> dict[str, float]:
        found = {}
        for pattern, kinds in self._rules.items():
            for name in (name for name in values if fnmatchcase(name, pattern)):
                for kind in kinds:
                    if combine := _SUMMARIES.get(kind.rpartition(":")[2]):
                        key = f"{name}.{kind.partition(':')[0]}"
                        kept, count = self._kept.get(key, (values[name], 0))
                        found[key] = combine(kept, values[name], count + 1)
                        self._kept[key] = found[key], count + 1
        return found

    def finish(self, exit_code: Any = None, *args: Any, **kwargs: Any) -> None:
        self._commit(None)
        if not self._finished:
            self._finished = True
            if exit_code:
                channel.send(marked_as_failed=f"wandb.finish(exit_code={exit_code})")
            self._on_finish(self)
