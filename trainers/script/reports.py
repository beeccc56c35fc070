"""A report is some numbers that a script gives at once, by whatever means."""

import json
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

from depthsweep.trainers.script.adapters import channel

Values = dict[str, float]

PATTERN, PAIRS, TEXT = "metric.pattern", "printed name=value", "printed text"
REPORTED, RETURNED, FILE = "depthsweep.report", "the return value", "metric.file"
_RANKS = {TEXT: 0, PAIRS: 1, PATTERN: 3, RETURNED: 3, FILE: 3}
LOGGED = 2
_EPOCHS = ("epoch", "train/epoch")
_STEPS = (
    "step",
    "global_step",
    "trainer/global_step",
    "train/global_step",
    "batch",
    "iter",
    "iteration",
    "episode",
)


def report(metrics: Mapping[str, SupportsFloat] = {}, /, **more: SupportsFloat) -> None:
    """Report numbers, or tensors of one element, to the sweep. Outside one, it only prints them."""
    if channel.is_open():
        channel.send_values(REPORTED, {**metrics, **more})
    else:
        print(json.dumps({**metrics, **more}, default=_plain), flush=True)


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else float(value)


def rank(source: str) -> int:
    """A metric's value comes from its source of the highest rank."""
    return _RANKS.get(source, LOGGED)


class Place(NamedTuple):
    """Where in its training the script says that it is."""

    epoch: float | None = None
    step: float | None = None

    def shared(self, other: "Place") -> list[tuple[float, float]]:
        return [(a, b) for a, b in zip(self, other, strict=True) if a is not None and b is not None]

    def matches(self, other: "Place") -> bool:
        return bool(pairs := self.shared(other)) and all(a == b for a, b in pairs)


@dataclass(frozen=True)
class MetricReport:
    source: str
    values: Values
    epoch: float | None = None
    step: float | None = None
    final: bool = False
    """It is a result from outside the training, and so of no epoch."""
    earlier_best: bool = False
    """It recalls earlier values, as in `best so far: val_loss=0.4`."""
    echo: bool = False
    """It may only repeat the last epoch, as in `New best! val_loss=0.4`."""
    beside_goal: bool = False
    """It is from a line that holds the goal."""
    replaces: bool = False
    """Its goal takes the place of the newest epoch's, as a running average does."""
    provisional: bool = False
    """Its goal may yet be replaced."""
    corrects: bool = False
    """It shows that the goal's first value was of something else, such as `KL loss`."""
    fold: float | None = None

    def place(self, parameters: Container[str]) -> Place:
        def find(given: float | None, names: tuple[str, ...]) -> float | None:
            found = (given, *(self.values.get(name) for name in names if name not in parameters))
            return next((value for value in found if value is not None and abs(value) < 1e18), None)

        return Place(find(self.epoch, _EPOCHS), find(self.step, _STEPS))


def alike(one: float, other: float) -> bool:
    """Equal, or printed with fewer decimals."""
    return one == other or any(
        round(one, places) == other or round(other, places) == one for places in range(3, 9)
    )


def is_printed(source: str) -> bool:
    return source in (TEXT, PAIRS)


def is_position(name: str) -> bool:
    return name in _EPOCHS or name in _STEPS


def is_metric_name(name: str) -> bool:
    return 0 < len(name) <= 200 and name.isprintable()
