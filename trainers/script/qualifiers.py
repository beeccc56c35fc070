"""Tells from the words before a metric's name whether they make another metric of it."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from depthsweep.trainers.metric_words import SPLITS, is_held_out, normalize_metric_name
from depthsweep.trainers.script.reports import Place, alike

_OF_SOMETHING_ELSE = re.compile(
    r"(?<![\w./@=:-])(?<!\w[=:] )"
    r"(baseline|target|chance|expected|teacher|reference|dummy|majority|random|class[ :=]+\w+:?)"
    rf"(?: (?:{SPLITS}))? $",
    re.IGNORECASE,
)
_VARIANT = re.compile(
    r"(?<![\w./@=:-])(balanced|top[- ]?\d+|weighted|macro|micro|delta|δ|running|smoothed|ema|"
    rf"cumulative|std)(?: (?:{SPLITS}))? $",
    re.IGNORECASE,
)
_BEFORE_THE_PHRASE = re.compile(
    # Punctuation; a place in the training; another value; or a word that joins two phrases.
    r".*(?:[^\w\s:\[\]()'-]|\s-|\d:\d\d(?: ?[ap]m)?"
    r"|\b(?:epoch|step|iter|iteration|batch|episode|round|fold|generation|update)[\W_]*\d+"
    r"|=\s*\w+|(?:\b|\.)\d+[a-z]+|\b(?:with|and|got|has|achieve[ds]|reache[ds])\b)",
    re.IGNORECASE,
)
_NARROWS_NOTHING = re.compile(
    r"final|last|mean|averaged?|avg|overall|total|current|now|new|best|epoch|model|stats|"
    r"results?|metrics|summary|set|done|finished|completed?|info|root|main|an?|the|s"
)
_OF_THE_END = re.compile(r"\b(?:final|after|end)\b")
_OF_A_MEAN = re.compile(r"\b(?:mean|average|avg)\b")
_A_SERIES = 3
_MOST_REMEMBERED = 1000

Words = frozenset[str]


class Mention(NamedTuple):
    """A printed value of a name that the spec has."""

    name: str
    value: float
    before: str
    """The text between the name and the line's previous value."""
    is_assigned: bool
    """Whether it is written `name=value`."""
    is_running: bool
    """Whether it is the average of the batches so far."""
    section: str = ""
    """What a heading that is no part of the name says it was measured on."""

    @property
    def phrase(self) -> str:
        start = _BEFORE_THE_PHRASE.match(self.before)
        phrase = self.before[start.end() if start else 0 :].lower()
        # This form is meant to be read, so only words that touch the name are part of it.
        phrase = re.split(r"[:\])]|\s\d+\s", phrase)[-1] if self.is_assigned else phrase
        return f"{phrase} running" if self.is_running else phrase

    def may_be_a_remark(self, earlier_values: int) -> bool:
        """As the words in `Training done: accuracy: 0.9` and `Reloaded val_acc=0.9` are."""
        # A part of the metric, such as `KL loss`, would have come with its earlier values too.
        is_no_part = earlier_values > 1 or is_held_out(self.name)
        is_apart = self.phrase.rstrip().endswith((":", "]", ")"))
        return (is_apart or (self.is_assigned and is_no_part)) and not self.value.is_integer()

    @property
    def words(self) -> Words:
        words = set(re.findall(r"[^\W\d_]+", self.phrase)) - set(
            normalize_metric_name(self.name).split("_")
        )
        return frozenset(word for word in words if not _NARROWS_NOTHING.fullmatch(word))


def of_something_else(before: str, name: str) -> str | None:
    """`Baseline accuracy` is never `accuracy`."""
    whose = _OF_SOMETHING_ELSE.search(before) if len(before) > 5 else None
    return whose and _joined(whose[1], name)


def _joined(phrase: str, name: str) -> str:
    return "_".join([*re.findall(r"\w+", phrase.lower()), name])


@dataclass
class Qualifiers:
    """For one name. `KL loss` is the `loss` only until that is printed with fewer words."""

    doubt: str | None = None
    """A line whose value may or may not be the metric's."""
    corrects: bool = False
    """Whether the latest value shows that the one before it was of something else."""
    result: float | None = None
    """From a line that has come only once, after the last epoch: the script's own result."""
    _variant: str | None = None
    _own: set[Words] = field(default_factory=set)
    _others: set[Words] = field(default_factory=set)
    _latest: tuple[Words, float, Place] | None = None
    _reports: int = 0
    _since: Counter[Words] = field(default_factory=Counter)
    """How often each of the others has come since the metric did."""
    _most_between: int = 0
    _section: str = ""
    _by_epoch: dict[float, float] = field(default_factory=dict)

    def name_of(self, mention: Mention, line: str, place: Place, *, may_echo: bool) -> str:
        variant = (
            normalize_metric_name(found[1]) if (found := _VARIANT.search(mention.before)) else ""
        )
        self._variant = variant if self._variant is None else self._variant
        if variant and variant != self._variant:
            return f"{variant}_{mention.name}"
        words = mention.words
        if words in self._others or self._is_narrower(mention, words, place):
            is_alone = words not in self._others and not self._since
            is_result = is_alone and mention.may_be_a_remark(self._reports)
            self.result = mention.value if is_result else None
            self._hear_other(words, line)
            return _joined(mention.phrase, mention.name)
        if place.epoch is None and self._is_mean_of_epochs(mention):
            return f"mean_{mention.name}"
        if may_echo:
            return mention.name
        self.result = None
        if place.epoch is not None and len(self._by_epoch) < _MOST_REMEMBERED:
            self._by_epoch[place.epoch] = mention.value
        if not (self._latest and alike(mention.value, self._latest[1])):
            self._hear_own(words, mention.value, line, place)
        section = mention.section or next((w for w in words if re.fullmatch(SPLITS, w)), "")
        self._section = self._section or section
        if section and section[:2] != self._section[:2] and not mention.is_assigned:
            self.doubt = line
        return mention.name

    def _is_mean_of_epochs(self, mention: Mention) -> bool:
        if len(self._by_epoch) < _A_SERIES or not _OF_A_MEAN.search(mention.phrase):
            return False
        values = self._by_epoch.values()
        return math.isfinite(sum(values)) and abs(mention.value - fmean(values)) <= 1e-4

    def _is_narrower(self, mention: Mention, words: Words, place: Place) -> bool:
        if words in self._own or _OF_THE_END.search(mention.phrase):
            return False
        # On a new epoch's line, the words may as well name a new stage of the training.
        return any(own < words for own in self._own) and not self._has_moved_on(place)

    @property
    def _are_all_narrowed(self) -> bool:
        return len(self._own) > 1 and all(self._own)

    def _has_moved_on(self, place: Place) -> bool:
        latest = self._latest[2] if self._latest else Place()
        if place.epoch is not None and latest.epoch is None:
            return True
        return any(now != then for now, then in place.shared(latest))

    def _hear_other(self, words: Words, line: str) -> None:
        if len(self._others) < _MOST_REMEMBERED:
            self._others.add(words)
            self._since[words] += 1
        # A long series after a few plain values may be the metric itself, in other words.
        if self._since[words] > max(1, self._most_between, self._reports):
            self.doubt = line

    def _hear_own(self, words: Words, value: float, line: str, place: Place) -> None:
        earlier, _, earlier_place = self._latest or (words, value, place)
        is_elsewhere = any(now != then for now, then in place.shared(earlier_place))
        if self._since:
            self._most_between, self.doubt = max(self._most_between, *self._since.values()), None
            self._since.clear()
        if words != earlier and not is_elsewhere:
            self.corrects = not earlier < words
            if narrower := {own for own in self._own if words < own}:
                self._own, self._others = self._own - narrower, self._others | narrower
                self._reports, self._section, self.doubt = 0, "", None
            elif not earlier < words and (words in self._own or self._are_all_narrowed):
                self.doubt = line
        if len(self._own) < _MOST_REMEMBERED:
            self._own.add(words)
        self._latest, self._reports = (words, value, place), self._reports + 1
