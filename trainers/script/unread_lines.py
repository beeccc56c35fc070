"""Sees to it that no printed value of the goal is passed over.

Many lines only say again what another has said, as `val_loss improved from 0.5 to 0.25` does. So a
line that was not read waits for the next report, and matters only if its number is news.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from depthsweep.trainers.metric_words import normalize_metric_name
from depthsweep.trainers.script.printed import ARROW, any_spelling
from depthsweep.trainers.script.reports import PAIRS, MetricReport

_NUMBER = r"[-+−]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"
_FILE_NAME = re.compile(
    r"(?<!\S)(?:\S*\.(?!e[-+]?\d)[a-z][a-z0-9]{0,11}['\")\].,]*(?!\S)|\S*[/\\]\S*=\S*[/\\]\S*)"
)
_CLAUSE_END = re.compile(
    r"[;|]|,(?!\d)|\.\s|\s-\s+(?=[a-z])|\b(?!numpy|value)[a-z]\w* ?=|\b[a-z]+_\w+:|\b(?:lr|rate)\b",
    re.IGNORECASE,
)
_AT_ONCE = re.compile(
    # A sign or a mark, and perhaps a wrapper, as in `= Decimal('0.25')`.
    rf"(?:\s*\([a-z %]*\))?(?:{ARROW}|[^\w\s<>]|\s)*+(?:[\w.]+\(['\"\[]*)?({_NUMBER})",
    re.IGNORECASE,
)
_EARLIER_VALUE = re.compile(rf"(?<![\d.])(?:{_NUMBER}|inf)%?\s*(?={ARROW}\s*[-+.]?\d)", re.I)
_NUMBER_FIRST = re.compile(r"(?:^|[a-z,] )(\d*\.\d+)%? $", re.IGNORECASE)
_GOES_ON_ABOUT_IT = re.compile(
    r"\W*(?:at|on|for|after|in|of|over|across|is|was|has|now|this|so|currently|mean|avg|average|"
    r"value|about|approx\w*|around|(?:improv|decreas|increas|dropp|chang|reach|worsen|reduc)ed|"
    r"fell|rose|went|got|came|hit|stands|up|down|to)\b",
    re.IGNORECASE,
)
_IN_A_SENTENCE = re.compile(
    rf"(?<![\w.])(?:(epoch:|\w+|[<>]=?)[\s:]*?)??(?<![\w.])({_NUMBER})(?![\w.]\d|\w)( ?%)?"
    r"(?: ?(?=(of|s|ms|sec\w*|min\w*|hours?|epochs?|steps?|times)\b))?",
    re.IGNORECASE,
)
_BEFORE_ANOTHER_NUMBER = re.compile(
    r"by|from|than|below|above|under|within|least|most|patience|factor|weight|scale|threshold|"
    r"dropped|decreased|increased|improved|fell|rose|up|down|"
    r"target|delta|tolerance|took|epoch|version|split|fraction|[<>]=?",
    re.IGNORECASE,
)
_NOTHING_NARROWS_IT = r"(?:^|[^\w\s]|\.\d+|\b(?:final|last|average|avg|mean|with|an?|the|and))\s*"
_OF_SOMETHING_ELSE = re.compile(
    r"\b(?:train(?:ing)?|val|valid(?:ation)?|eval|test(?:ing)?|baseline|target|chance|expected|"
    r"teacher|mean|avg|average|running|total|std)[ :]+$",
    re.IGNORECASE,
)
_A_COUNT_IN_BRACKETS = re.compile(
    r"^\s+[(\[]\s*(?:\d+(?: ?/ ?\d+)?(?: +[a-z][\w ]*)?|[\d.]+ ?m?s)[)\]]", re.I
)
_IS_AN_OBJECT = re.compile(
    r"\b(?:in|on|of|for|since|without)(?: the| an?)?(?: better| lower)? $", re.I
)
_A_COUNT = re.compile(r"[\s:,-]+\d+(?: ?/ ?\d+)?(?![\d.,]*\d| ?%|/)")
_NOT_A_NUMBER = r"(?:nan|inf|infinite|not finite|non-finite)s?\b"
_GOES_ON_REGARDLESS = re.compile(r"\b(?:if|when|whether|no|check\w*|skip\w*|ignor\w*)\b", re.I)
_REMEMBERED = 1000


class _Waiting(NamedTuple):
    line: str
    number: str
    report: MetricReport | None = None
    """If it can be read, though not as the goal's other lines are."""


class UnreadLines:
    """For one name, in one start of a script."""

    def __init__(self, name: str, known: Iterable[float] = ()) -> None:
        self._name, own = name, any_spelling([name])
        self._word = max(normalize_metric_name(name).split("_"), key=len)
        self._mention = re.compile(rf"(?<![\w/.@])(?<!\w-)(?:{own})(?![\w/@]|[.-]\w)", re.I)
        self._plainly = re.compile(rf"{_NOTHING_NARROWS_IT}(?:{own})", re.IGNORECASE)
        self._is_no_number = re.compile(
            rf"(?<![\w/.@])(?:(?:{own})\W+(?:(?:is|was|has|became|become|went|turned|diverged|to)"
            rf"\W+){{1,3}}{_NOT_A_NUMBER}|{_NOT_A_NUMBER} (?:\w+ )?(?:in )?(?:{own})\b(?! *[=:]))",
            re.IGNORECASE,
        )
        self.diverged: str | None = None
        """A line such as `val_loss is nan`, if no value has followed it."""
        self._known = deque(known, _REMEMBERED)
        self._waiting: _Waiting | None = None
        self.unread: str | None = None
        """The first line whose value is neither read nor known."""

    def hear_line(
        self, line: str, text: str, reports: Sequence[MetricReport]
    ) -> list[MetricReport]:
        """`text` is the part of it that may hold results. Gives an earlier line's due report."""
        if self._word not in text.lower():
            return []
        if any(
            normalize_metric_name(name).endswith(normalize_metric_name(self._name))
            for report in reports
            for name in report.values
        ):
            return []
        if self._is_no_number.search(text) and not _GOES_ON_REGARDLESS.search(text):
            self.diverged = line
        for number in self._stated(_FILE_NAME.sub(" ", text)):
            if not any(_restates(number, value) for value in reversed(self._known)):
                return self._wait(_Waiting(line, number))
        return []

    def hear_other_form(self, line: str, report: MetricReport) -> list[MetricReport]:
        """For `name: 0.25` from a script whose epochs are written `name=0.25`."""
        value, has_place = report.values[self._name], report.epoch is not None
        earlier = list(self._known)[-1:] if has_place else self._known
        if any(_restates(repr(value), known) for known in earlier):
            return []
        own = replace(report, source=PAIRS, values={self._name: value}, echo=False)
        self.diverged = None
        is_clear = has_place or report.step is not None or self._plainly.search(line)
        return self._wait(_Waiting(line, repr(value), own if is_clear else None))

    def hear_value(self, value: float) -> list[MetricReport]:
        """Gives the report of a waiting line, which comes before this one."""
        if self._waiting and _restates(self._waiting.number, value):
            self._waiting = None
        due = self.settle()
        self._known.append(value)
        self.diverged = None
        return due

    def settle(self) -> list[MetricReport]:
        waiting, self._waiting = self._waiting, None
        if waiting and waiting.report:
            self._known.append(waiting.report.values[self._name])
            return [waiting.report]
        self.unread = self.unread or (waiting and waiting.line)
        return []

    def _wait(self, waiting: _Waiting) -> list[MetricReport]:
        with suppress(ValueError):
            if self._waiting and _restates(self._waiting.number, float(waiting.number)):
                self._waiting = self._waiting if self._waiting.report else waiting
                return []
        due, self._waiting = self.settle(), waiting
        return due

    def _stated(self, text: str) -> Iterator[str]:
        """The numbers that the text gives as the metric's value."""
        for mention in self._mention.finditer(text):
            before, after = text[: mention.start()][-100:], text[mention.end() :][:300]
            if _OF_SOMETHING_ELSE.search(before):
                continue
            clause = _CLAUSE_END.split(after, maxsplit=1)[0]
            clause = _A_COUNT_IN_BRACKETS.sub("", clause)
            if _IS_AN_OBJECT.search(before) and _A_COUNT.match(clause):
                continue  # As in `no gain in val_loss: 2/5`.
            yield from _values_in(_EARLIER_VALUE.sub("", clause))
            if not clause.strip(" .!") and (first := _NUMBER_FIRST.search(before)):
                yield first[1]


def _values_in(clause: str) -> Iterator[str]:
    """`clause` is what follows the metric's name."""
    if at_once := _AT_ONCE.match(clause):
        if not re.match(r" +\d+ +[a-z]", clause):  # A count, as in `val_loss 3 times in a row`.
            yield at_once[1]
    elif _GOES_ON_ABOUT_IT.match(clause):
        for word, number, percent, unit in _IN_A_SENTENCE.findall(re.sub(ARROW, " to ", clause)):
            is_a_value = "." in number or percent or word in ("to", "is", "was") or word.isdigit()
            if is_a_value and not unit and not _BEFORE_ANOTHER_NUMBER.fullmatch(word):
                yield number


def _restates(text: str, value: float) -> bool:
    """Whether the two are one number, perhaps rounded or as a percentage."""
    try:
        number = float(text)
    except ValueError:
        return False
    digits, _, exponent = text.lower().partition("e")
    decimals = len(digits.partition(".")[2]) - int(exponent or 0)
    for scale, known in ((1, value), (100, value * 100), (0.01, value / 100)):
        is_rounded = abs(number - known) <= 0.5001 * 10.0 ** -min(max(decimals, 0), 300)
        if is_rounded and (scale == 1 or abs(number) >= 10 or decimals >= 2):
            return True
        places = range(1 if abs(value) >= 10 else 2, 9)
        # Half a unit either way, since the number may itself have been rounded.
        if any(
            round(value, k) == value and abs(number / scale - value) <= 0.5001 * 10.0**-k
            for k in places
        ):
            return True
    return False
