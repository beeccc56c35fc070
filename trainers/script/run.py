"""What one seed's run of a script has reported, sorted into epochs and steps."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from depthsweep.trainers.best_epoch import BestEpoch
from depthsweep.trainers.interface import Diverged, Failed
from depthsweep.trainers.metric_reading import MetricReading, Window
from depthsweep.trainers.recent_reports import LAST_TENTH, RecentReports
from depthsweep.trainers.script.printed import looks_like_a_result
from depthsweep.trainers.script.reports import (
    FILE,
    LOGGED,
    PATTERN,
    REPORTED,
    TEXT,
    MetricReport,
    Place,
    Values,
    alike,
    is_printed,
    rank,
)

MAX_EPOCHS = 1_000_000
MAX_METRICS = 100
_REMEMBERED_EPOCHS = 100
_BATCHES_IN_AN_EPOCH = 8
_A_LOGGERS_STEP = re.compile("step|iter|batch|episode|frame")


class Rules(NamedTuple):
    goal: str | None
    params: Mapping[str, Any] = {}
    best: str | None = None
    """`minimize` or `maximize`, if the result is the best epoch's."""
    reading: MetricReading = MetricReading()

    @property
    def only_source(self) -> str | None:
        """Of the goal, if the spec says where to find that."""
        if self.reading.file and not self.reading.expression:
            return FILE
        return PATTERN if self.reading.pattern else None


@dataclass
class RunRecord:
    """Plain JSON values only, since checkpoints hold it as it stands."""

    epochs: list[Values] = field(default_factory=list)
    """Those that have ended and have not been taken yet."""
    count: int = 0
    pending: Values = field(default_factory=dict)
    """For the next epoch."""
    last: Values = field(default_factory=dict)
    """The newest epoch, which may still gain values."""
    last_is_open: bool = False
    last_is_inherited: bool = False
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
    recent: RecentReports = field(default_factory=RecentReports)
    epoch_sum: float = 0.0
    epoch_reports: int = 0
    """How many values of the goal have had the newest epoch's number."""
    numbered: int = 0
    """How many of its epochs the script has given a new number."""
    by_epoch: bool = False
    """Whether its epochs are known to be the script's own, and not batches."""
    ends_in_summary: bool = False
    """Whether the goal's latest value stands apart from the series before it."""
    closing_input: str | None = None
    """The input of `metric.expression` that ends an epoch."""
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Its logger's runs that have reported the goal."""
    part: str = ""
    folds: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those of the current part that have reported the goal."""
    fold: str = ""
    awaits_step: bool = False
    """Whether the newest epoch's `metric.step` is still to come, in a report of its own."""
    step_follows: bool = False
    """Whether that has been seen to come after the goal."""

    def start_part(self, best: dict[str, Any], recent: RecentReports) -> None:
        """What follows is of another fold or run of its logger, and repeats no earlier report."""
        self.best, self.recent = best, recent
        self.last, self.last_is_open, self.places = {}, False, []

    def forget_results(self) -> None:
        """The epochs so far are those of the trial that this one was forked from."""
        self.best, self.recent, self.recalled = {}, RecentReports(), {}
        self.last_is_inherited = True

    def add(self, report: MetricReport, rules: Rules) -> tuple[int, Values] | None:
        """A report that holds the goal ends an epoch. Any other is a step, which is returned."""
        goal, given = rules.goal, dict(report.values)
        place = self._place_of(report, rules)
        if rules.only_source not in (None, report.source):
            given.pop(goal or "", None)
        if report.earlier_best and not self._is_a_new_best(report, given.get(goal or "")):
            self.recalled |= {k: v for k, v in given.items() if k != "epoch" and math.isfinite(v)}
            return None
        value = given.pop(goal, None) if goal else None
        beside_goal = report.beside_goal or value is not None
        values = self._other_values(given, report.source, rules, beside_goal)
        if value is not None:
            values |= self._step_of(report, rules)
            self.awaits_step = self.step_follows or rules.reading.step not in values
        if goal and value is not None and self._add_goal(goal, value, values, report, place, rules):
            return None
        if report.final or not values:
            return None
        if goal is None:
            self._end_epoch(values, place, math.nan, rules)
            return None
        if self.awaits_step and values.keys() == {rules.reading.step}:
            self._amend(values)
            self.step_follows = True
        else:
            self._add_to_an_epoch(values, report, place, rules)
        self.awaits_step &= rules.reading.step not in values
        self.steps += 1
        return self.steps if place.step is None else int(place.step), values

    def _step_of(self, report: MetricReport, rules: Rules) -> Values:
        """The value of `metric.step`, which may be the number that a logger was given with it."""
        if (name := rules.reading.step) is None:
            return {}
        step = report.values.get(name, report.epoch if name == "epoch" else None)
        if step is None and name not in self.sources and _A_LOGGERS_STEP.search(name):
            step = report.step
        if step is not None and math.isfinite(step):
            self.latest[name] = step
        return {name: self.latest[name]} if name in self.latest else {}

    def _place_of(self, report: MetricReport, rules: Rules) -> Place:
        """A step that is only guessed, from a name or from words, must behave as one."""
        place = report.place(rules.params)
        if place.step is None or (report.step is not None and rank(report.source) == LOGGED):
            return place
        value, before = report.values.get(rules.goal or ""), self.last.get(rules.goal or "")
        again = report.source == self.epoch_source and place == self._newest and place.epoch is None
        changed = value is not None and before is not None and not alike(value, before)
        if again and place.step and changed:
            self.constant_step, self.places, self.unlabelled = True, [], True
        return Place(place.epoch) if self.constant_step or place.step % 1 else place

    def _is_a_new_best(self, report: MetricReport, value: float | None) -> bool:
        """A best that changes on a new epoch's line can only be that epoch's value."""
        newest = self._newest
        if value is None or report.epoch is None or (newest and newest.epoch == report.epoch):
            return False
        return not self._is_extreme(value)

    def _is_extreme(self, value: float) -> bool:
        return any(alike(value, known) for known in self.extremes)

    def _other_values(self, given: Values, source: str, rules: Rules, beside_goal: bool) -> Values:
        """Parameters that are echoed are no results, and nor is most of what reads as `a: 1`."""
        values, trusted = {}, source != TEXT or beside_goal or self.epoch_source == TEXT
        for name, value in given.items():
            is_needed = name in rules.reading.needed
            is_result = rules.params.get(name) != value and (trusted or looks_like_a_result(name))
            if name == "epoch" or not (is_needed or is_result):
                continue
            room = is_needed or name in self.sources or len(self.sources) < MAX_METRICS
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
        self,
        goal: str,
        value: float,
        values: Values,
        report: MetricReport,
        place: Place,
        rules: Rules,
    ) -> bool:
        """False if this source has no say in the epochs."""
        source, before = report.source, self.last.get(goal)
        decides = self._decides(goal, source)
        # A better source takes the epochs over only at their start, or some would count twice.
        takes_over = decides and self.count <= 1 and self.epoch_source not in (None, source)
        makes_epochs = not report.final and (takes_over or self.epoch_source in (None, source))
        if not math.isfinite(value) and (decides or makes_epochs):
            raise Diverged(f"the script reported {goal}={value}")
        corrects = report.corrects and self.count == 1
        replaces = makes_epochs and before is not None and (report.replaces or corrects)
        is_news = takes_over or replaces
        if makes_epochs and not is_news and self._is_known(value, before, place, report.echo):
            self.latest.setdefault(goal, value)
            return True
        # One line in a form that is preferred must not hide the epochs that follow it.
        if decides or (makes_epochs and is_printed(self.sources[goal])):
            self.latest[goal] = value
            has_steps = self._newest is not None and self._newest.step is not None
            self.ends_in_summary = report.final or (has_steps and place.step is None)
        if not makes_epochs:
            return False
        self.epoch_source, values = source, values | {goal: value}
        self.extremes = [] if corrects else self.extremes
        self.extremes = [pick([value, *self.extremes]) for pick in (min, max)]
        # A logger's first value is the one that was printed, but two prints may be two epochs.
        is_rounded = before is not None and before in (round(value, k) for k in range(17))
        restates = takes_over and (is_rounded or not is_printed(source))
        if restates or replaces or (not self.unlabelled and place == self._newest):
            self.repeats |= not is_news
            if is_news:
                self.recent.values[-1:] = [value]
            else:
                values[goal] = self._with_the_epochs_others(value, rules)
            self._amend(self.pending | values)
            self.pending = {}
            if takes_over or corrects:
                self.places = []
            self._note(place, value, replace=not takes_over)
        else:
            self._end_epoch(values, place, value, rules)
            self.recent.add(value, rules.reading)
            self.epoch_sum, self.epoch_reports = value, 1
        # Epoch 0 is often a check before training, and a first print is often logged as well.
        at_zero = 0 in place and not any(place)
        outranked = source == TEXT or (rank(source) < LOGGED and bool(self.loggers))
        may_repeat = report.provisional or (self.repeats and not self.unlabelled)
        self.held = may_repeat or (self.count == 1 and (at_zero or outranked))
        return True

    def _with_the_epochs_others(self, value: float, rules: Rules) -> float:
        """The later value replaces the earlier, unless there are so many that each is a batch's."""
        self.recent.add(value, rules.reading)
        self.epoch_sum, self.epoch_reports = self.epoch_sum + value, self.epoch_reports + 1
        are_batches = rules.reading.averages_if_noisy and self.epoch_reports >= _BATCHES_IN_AN_EPOCH
        return self.epoch_sum / self.epoch_reports if are_batches else value

    @property
    def ends_in_a_series(self) -> bool:
        """Whether its last report may be just one batch's or episode's."""
        is_an_epochs = self.by_epoch and self.epoch_reports < _BATCHES_IN_AN_EPOCH
        return not (is_an_epochs or self.ends_in_summary)

    @property
    def _newest(self) -> Place | None:
        return Place(*self.places[-1][:2]) if self.places else None

    def _is_known(self, value: float, before: float | None, place: Place, may_echo: bool) -> bool:
        """Whether it is an echo, another rank's report, or one that a restart repeats."""
        newest, echoes = self._newest, before is not None and alike(value, before)
        if may_echo and place in (Place(), newest) and self._is_extreme(value):
            return True
        if place == Place():
            echoes |= before is not None and 0.1 < before <= 1 and alike(value, 100 * before)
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
        return any(known is not None and alike(value, known) for known in earlier)

    def _add_to_an_epoch(
        self, values: Values, report: MetricReport, place: Place, rules: Rules
    ) -> None:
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
        self.best = vars(self.best_so_far(rules))
        self._note(place, value)
        self.last, self.last_is_open = self.pending | values, True
        self.last_is_inherited = False
        self.epochs.append(self.last)
        self.pending, self.resuming = {}, False
        self.count += 1
        if self.count > MAX_EPOCHS:
            self.epochs.clear()
            raise Failed(f"the script reported its goal more than {MAX_EPOCHS:,} times")

    def best_so_far(self, rules: Rules) -> BestEpoch:
        best = BestEpoch(**self.best)
        if self.last_is_inherited or not (rules.goal and rules.best):
            return best
        return best.after(self.last, rules.goal, rules.best)

    def window(self, rules: Rules) -> Window | None:
        """The reports whose mean is its result, if that is a mean."""
        if not self.recent.count:
            return None
        may_be_batches = rules.reading.averages_if_noisy and self.ends_in_a_series
        if may_be_batches and self.recent.is_better_averaged():
            return LAST_TENTH
        return rules.reading.mean_of

    def result(self, rules: Rules) -> Values:
        values = self.best_so_far(rules).laid_over(self.recalled | self.latest)
        if rules.goal and (window := self.window(rules)):
            values[rules.goal] = self.recent.mean(window)
        return values
