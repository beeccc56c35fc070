"""What one seed's run of a script has reported, sorted into epochs and steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from depthsweep.trainers.best_epoch import BestEpoch
from depthsweep.trainers.interface import Diverged, Failed
from depthsweep.trainers.script.printed import looks_like_a_result
from depthsweep.trainers.script.reports import (
    LOGGED,
    PATTERN,
    REPORTED,
    TEXT,
    Place,
    Report,
    Values,
    rank,
)

MAX_EPOCHS = 1_000_000
MAX_METRICS = 100
_REMEMBERED_EPOCHS = 100


class Rules(NamedTuple):
    goal: str | None
    params: Mapping[str, Any] = {}
    best: str | None = None
    """`minimize` or `maximize`, if the result is the best epoch's."""
    by_pattern: bool = False


@dataclass
class Run:
    """Plain JSON values only, since checkpoints hold it as it stands."""

    epochs: list[Values] = field(default_factory=list)
    """Those that have ended and have not been taken yet."""
    count: int = 0
    pending: Values = field(default_factory=dict)
    """For the next epoch."""
    last: Values = field(default_factory=dict)
    """The newest epoch, which may still gain values."""
    last_is_open: bool = False
    held: bool = False
    """Whether the newest epoch is likely to be reported again, and must not be taken yet."""
    repeats: bool = False
    """Whether the script has given one epoch two values."""
    latest: Values = field(default_factory=dict)
    recalled: Values = field(default_factory=dict)
    """From lines such as `best val_loss=0.4`. They stand only for names with no other value."""
    best: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    epoch_source: str | None = None
    loggers: list[str] = field(default_factory=list)
    """Those that the script has set up."""
    places: list[list[Any]] = field(default_factory=list)
    """The recent epochs that had a place: the script's own epoch and step, and the goal's value."""
    unlabelled: bool = False
    """Whether the last epoch had no place."""
    extremes: list[float] = field(default_factory=list)
    """The goal's lowest and highest value so far."""
    constant_step: bool = False
    """Whether what looks like its step, such as `batch=32`, has turned out not to advance."""
    steps: int = 0
    resuming: bool = False
    done: bool = False

    def add(self, report: Report, rules: Rules) -> tuple[int, Values] | None:
        """A report that holds the goal ends an epoch. Any other is a step, which is returned."""
        goal, given = rules.goal, dict(report.values)
        place = self._place_of(report, rules)
        if rules.by_pattern and report.source != PATTERN:
            given.pop(goal or "", None)
        if report.earlier_best and not self._is_a_new_best(report, given.get(goal or "")):
            self.recalled |= {k: v for k, v in given.items() if k != "epoch" and math.isfinite(v)}
            return None
        value = given.pop(goal, None) if goal else None
        values = self._other_values(given, report.source, rules, beside_goal=value is not None)
        if goal and value is not None and self._add_goal(goal, value, values, report, place, rules):
            return None
        if report.final or not values:
            return None
        if goal is None:
            self._end_epoch(values, place, math.nan, rules)
            return None
        self._add_to_an_epoch(values, report, place, rules)
        self.steps += 1
        return self.steps if place.step is None else int(place.step), values

    def _place_of(self, report: Report, rules: Rules) -> Place:
        """A step that is only guessed, from a name or from words, must behave as one."""
        place = report.place(rules.params)
        if place.step is None or (report.step is not None and rank(report.source) == LOGGED):
            return place
        value, before = report.values.get(rules.goal or ""), self.last.get(rules.goal or "")
        again = report.source == self.epoch_source and place == self._newest and place.epoch is None
        changed = value is not None and before is not None and not _alike(value, before)
        if again and place.step and changed:
            self.constant_step, self.places, self.unlabelled = True, [], True
        return Place(place.epoch) if self.constant_step or place.step % 1 else place

    def _is_a_new_best(self, report: Report, value: float | None) -> bool:
        """A best that changes on a new epoch's line can only be that epoch's value."""
        newest = self._newest
        if value is None or report.epoch is None or (newest and newest.epoch == report.epoch):
            return False
        return not self._is_extreme(value)

    def _is_extreme(self, value: float) -> bool:
        return any(_alike(value, known) for known in self.extremes)

    def _other_values(self, given: Values, source: str, rules: Rules, beside_goal: bool) -> Values:
        """Parameters that are echoed are no results, and nor is most of what reads as `a: 1`."""
        values, trusted = {}, source != TEXT or beside_goal or self.epoch_source == TEXT
        for name, value in given.items():
            if (
                name == "epoch"
                or rules.params.get(name) == value
                or not (trusted or looks_like_a_result(name))
            ):
                continue
            room = name in self.sources or len(self.sources) < MAX_METRICS
            if room and self._decides(name, source):
                if math.isfinite(value):
                    values[name] = self.latest[name] = value
                else:
                    self.latest.pop(name, None)
                    self.pending.pop(name, None)
        return values

    def _decides(self, name: str, source: str) -> bool:
        """Of equals, the source that came first."""
        if name not in self.sources or rank(source) > rank(self.sources[name]):
            self.sources[name] = source
        return self.sources[name] == source

    def _add_goal(
        self, goal: str, value: float, values: Values, report: Report, place: Place, rules: Rules
    ) -> bool:
        """False if this source has no say in the epochs."""
        source, before = report.source, self.last.get(goal)
        decides = self._decides(goal, source)
        # A better source takes the epochs over only at their start, or some would count twice.
        takes_over = decides and self.count <= 1 and self.epoch_source not in (None, source)
        makes_epochs = not report.final and (takes_over or self.epoch_source in (None, source))
        if not math.isfinite(value) and (decides or makes_epochs):
            raise Diverged(f"the script reported {goal}={value}")
        if makes_epochs and not takes_over and self._is_known(value, before, place, report.echo):
            self.latest.setdefault(goal, value)
            return True
        if decides:
            self.latest[goal] = value
        if not makes_epochs:
            return False
        self.epoch_source, values = source, values | {goal: value}
        self.extremes = [pick([value, *self.extremes]) for pick in (min, max)]
        if takes_over or (not self.unlabelled and place == self._newest):
            self.repeats |= not takes_over
            self._amend(self.pending | values)
            self.pending = {}
            if takes_over:
                self.places = []
            self._note(place, value, replace=not takes_over)
        else:
            self._end_epoch(values, place, value, rules)
        # Epoch 0 is often a check before training, and a first print is often logged as well.
        at_zero = 0 in place and not any(place)
        outranked = source == TEXT or (rank(source) < LOGGED and bool(self.loggers))
        self.held = (self.count == 1 and (at_zero or outranked)) or (
            self.repeats and not self.unlabelled
        )
        return True

    @property
    def _newest(self) -> Place | None:
        return Place(*self.places[-1][:2]) if self.places else None

    def _is_known(self, value: float, before: float | None, place: Place, may_echo: bool) -> bool:
        """Whether it is an echo, another rank's report, or one that a restart repeats."""
        newest, echoes = self._newest, before is not None and _alike(value, before)
        if may_echo and place in (Place(), newest) and self._is_extreme(value):
            return True
        if place == Place():
            labelled = newest is not None and not self.unlabelled
            return (echoes and (labelled or may_echo)) or (self.resuming and labelled)
        pairs = place.shared(newest) if self.resuming and newest else []
        if pairs and [now for now, _ in pairs] <= [then for _, then in pairs]:
            return True
        if echoes and self.unlabelled and place.epoch is not None:
            self._note(place, value)
            return True
        if place == newest or (echoes and newest and place.matches(newest)):
            return echoes
        earlier = [known for epoch, step, known in self.places if (epoch, step) == place]
        # With another value, it starts a new phase such as a fold.
        return any(known is not None and _alike(value, known) for known in earlier)

    def _add_to_an_epoch(self, values: Values, report: Report, place: Place, rules: Rules) -> None:
        newest = None if self.unlabelled else self._newest
        if newest and place.shared(newest):
            late, (now, then) = place.matches(newest), place.shared(newest)[0]
            if self.resuming and now < then:
                return
            if place.epoch is not None and now > then:  # So the last epoch is over.
                self.held = False
        else:
            # Loggers often take one value a call: an epoch lasts until a name comes round again.
            in_rounds = rules.best or (rank(report.source) == LOGGED and report.source != REPORTED)
            late = bool(in_rounds) and self.last_is_open and not values.keys() & self.last.keys()
        if late:
            self._amend(values | self.last)
        else:
            self.pending, self.last_is_open = self.pending | values, False

    def _amend(self, values: Values) -> None:
        self.last = self.last | values
        if self.epochs:
            self.epochs[-1] = self.last

    def _note(self, place: Place, value: float, replace: bool = False) -> None:
        self.unlabelled = place == Place()
        if not self.unlabelled:
            kept = self.places[-_REMEMBERED_EPOCHS : -1 if replace else None]
            self.places = [*kept, [*place, value if math.isfinite(value) else None]]

    def _end_epoch(self, values: Values, place: Place, value: float, rules: Rules) -> None:
        labels = [at[0] for at in self.places[-2:] if at[0] is not None]
        if self.resuming and labels and place.step is None:
            stride = labels[1] - labels[0] if len(labels) == 2 else 1
            if place.epoch == labels[-1] + 2 * stride:
                self.epochs.append({})  # It had saved that epoch, and not yet reported it.
        self.best = vars(self._best_so_far(rules))
        self._note(place, value)
        self.last, self.last_is_open = self.pending | values, True
        self.epochs.append(self.last)
        self.pending, self.resuming = {}, False
        self.count += 1
        if self.count > MAX_EPOCHS:
            self.epochs.clear()
            raise Failed(f"the script reported its goal more than {MAX_EPOCHS:,} times")

    def _best_so_far(self, rules: Rules) -> BestEpoch:
        best = BestEpoch(**self.best)
        return best.after(self.last, rules.goal, rules.best) if rules.goal and rules.best else best

    def result(self, rules: Rules) -> Values:
        return self._best_so_far(rules).laid_over(self.recalled | self.latest)


def _alike(one: float, other: float) -> bool:
    """Equal, or printed with fewer decimals."""
    return one == other or any(
        round(one, places) == other or round(other, places) == one for places in range(3, 9)
    )
