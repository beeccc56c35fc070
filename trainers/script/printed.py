"""Reads reports from what a script prints, which is the last resort."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.reports import PAIRS, PATTERN, TEXT, Report, Values, is_metric_name

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CALL = re.compile(r"(?<=\w)\([^()]*(?:\([^()]*\)[^()]*)*\)")
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_NAME = r"[^\W\d][\w./@-]{0,199}"
_END = r"%?(?!,\d)(?=[\s,;|)\]]|[.:!]{0,3}(?:\s|$))"
_PAIR = re.compile(rf"(?<![^\s,;|:!(\[])({_NAME}) ?= *({_NUMBER}){_END}", re.IGNORECASE)
_WRAPPED = re.compile(
    rf"([=:]) *(?:(?:tf\.)?tensor|array|(?:np|numpy)\.\w+)\(\[*({_NUMBER})\]*"
    r"(?:, *\w+=(?:[^()]|\(1?,?\))*)?\)",
    re.IGNORECASE,
)
_EPOCH = re.compile(r"\bepoch ?= *(\d+)(?: ?/ ?\d+)?", re.IGNORECASE)
# Where a progress bar's figures begin: one with a total, and one without.
_BAR = re.compile(r".*(?:%\|[^\[\]]*+\[?|\[[\d:]+, +[\d.?]+\w*/\w+)")
_BAR_END = re.compile(r"(?:[^\[\]]|\[[^\[\]]*\])*+\](?!,)")
_SPLITS = "train|training|val|valid|validation|eval|evaluation|test|testing"
_HEADING = re.compile(
    rf"(?<![\w./@-])({_SPLITS})\b"
    r"(?:[\s\d:|/()\[\]-]|set|results?|metrics|epoch|average|avg|mean)*+$",
    re.IGNORECASE,
)
_HAS_SPLIT = re.compile(rf"(?<![a-z])(?:{_SPLITS})(?![a-z])", re.IGNORECASE)
_MEASURE = re.compile("loss|acc|err|score|f1|auc|mse|mae|precision|recall|perplexity|ppl|iou|bleu")
_IN_WORDS_EPOCH = re.compile(r"\bepoch['\"]?[\s:#=\[]{1,9}(\d+(?:\.\d+)?)", re.IGNORECASE)
_IN_WORDS_STEP = re.compile(
    # XGBoost's round; a named step; or the batch in `Epoch 1 [100/300]`.
    r"^\[(\d+)\]\t|\b(?:step|iter|iteration|batch)[\s:#\[]{1,9}(\d+)(?=[\]\s/:,|])"
    r"|\bepoch[\s:=\[]{1,9}[\d/]{1,20}\]?[\s,:]{0,9}\[\s{0,9}(\d+)/",
    re.IGNORECASE,
)
_OPEN_CALL = re.compile(r"(?<![\w.])[\w.]{1,99}\((?=\s*$|\w+=)")
_SUPERLATIVE = "best|lowest|highest|prev|previous|max|maximum|min|minimum"
_PAST = rf"(?<![\w./@-])(?<!new )(?:best|(?<!\d )(?:{_SUPERLATIVE}))(?: so far| yet)?[ :]+"
# It must stand right before the name: `saved best model, val_loss=0.2` gives the current value.
_ITS_NAME = rf"(?=epoch\b|(?:(?:{_SPLITS}) )?{_NAME} *(?:[=:] *[-+.\d]| \d*\.\d))"
_RECALLED = re.compile(
    # In brackets; or leading the line's pairs; or before one pair.
    rf"[(\[][^()\[\]]{{0,99}}?{_PAST}(?=[^\W\d])[^()\[\]]*[)\]]"
    rf"|^(?:(?![^\W\d] ?[=:] *[-+.\d]|[(\[][^)\]]*{_PAST}).){{0,200}}?{_PAST}{_ITS_NAME}"
    r"(?:(?!\b(?:current|now)\b)[^|;])*"
    rf"|{_PAST}{_ITS_NAME}[^=:,;|]{{1,99}}?(?:[=:] *| ){_NUMBER}",
    re.IGNORECASE,
)
_MENTIONS_PAST = re.compile(rf"(?<![a-z])(?:{_SUPERLATIVE})(?![a-z])", re.IGNORECASE)
_BEST_EPOCH = re.compile(rf"{_PAST}.*", re.IGNORECASE)

Pairs = list[tuple[str, float]]


def looks_like_a_result(name: str) -> bool:
    """As `test_accuracy` does, and `train_mode` does not."""
    return bool(_HAS_SPLIT.search(name) and _MEASURE.search(name))


def is_progress_bar(line: str) -> bool:
    return bool(_BAR.match(line))


def fold(name: str) -> str:
    """Equal for `Val Loss` and `val_loss`."""
    return re.sub(r"[\s_/.-]+", "_", name.lower())


class Reader:
    """Takes a script's lines in order."""

    def __init__(self, goal: str | None, pattern: str | None = None) -> None:
        self._goal = goal
        self._pattern = re.compile(pattern) if pattern else None
        self._open_brackets = 0
        self.ambiguous: dict[str, str] = {}
        """For each source, a line that gave the goal two values."""
        own = r"[\s_/.-]".join(map(re.escape, fold(goal).split("_"))) if goal else "(?!)"
        # The goal's name may hold anything, and a space or a table's rule may stand for the sign.
        self._loose_pair = re.compile(
            rf"""(?<![^\s,;|│:!(\[{{'"])"""
            rf"""(?:({own})['"]?(?:\s*+[:=|│]\s*+|\s++(?=[-+]?\d*\.\d|nan\b))"""
            rf"""|({_NAME})['"]?\s*+[:=]\s*+)"""
            rf"""['"]?({_NUMBER})(?!\s*(?:-+>|→))(?:(?=['"}}│])|{_END})""",
            re.IGNORECASE,
        )

    def read(self, line: str) -> list[Report]:
        shown, line = line, _COLOUR.sub("", line)
        matched = self._by_pattern(line)
        if self._is_within_an_object(line):
            return matched
        if (values := _json_object(line := line.strip())) is not None:
            return [*matched, Report(PAIRS, values)]
        line = _plain(line)
        if not _MENTIONS_PAST.search(line) or _MENTIONS_PAST.search(self._goal or ""):
            return matched + self._reports(line, shown)
        past = [found[0] for found in _RECALLED.finditer(line)]
        current = self._reports(_RECALLED.sub(" ", line), shown, echo="best" in line.lower())
        # The line's own epoch, which is not the one in `best epoch 2`.
        own = _place_in_words(_BEST_EPOCH.sub("", line))[0]
        epoch = None if any(self._goal in one.values for one in current) else own
        recalled = [one for part in past for one in self._reports(part, "", earlier_best=True)]
        return matched + [replace(one, epoch=epoch) for one in recalled] + current

    def _is_within_an_object(self, line: str) -> bool:
        """An estimator or a network may print its settings over several lines."""
        goes_on = self._open_brackets > 0 and line[:1] in (" ", "\t", ")")
        if not goes_on and not ("(" in line and _OPEN_CALL.search(line)):
            self._open_brackets = 0
            return False
        self._open_brackets = self._open_brackets * goes_on + line.count("(") - line.count(")")
        return goes_on or (self._open_brackets > 0 and bool(_OPEN_CALL.match(line.lstrip())))

    def _by_pattern(self, line: str) -> list[Report]:
        if not (self._pattern and self._goal):
            return []
        texts = [found[1] for found in self._pattern.finditer(line) if found[1] is not None]
        try:
            pairs = [(self._goal, float(text)) for text in texts]
        except ValueError:
            why = f"metric.pattern's group is not a number in the line {line.strip()[:200]!r}"
            raise Failed(why) from None
        values = self._unambiguous(PATTERN, pairs, line)
        return [Report(PATTERN, values, *_place_in_words(line))] if values else []

    def _reports(self, line: str, shown: str, **kind: bool) -> list[Report]:
        strict = self._unambiguous(PAIRS, _strict_pairs(line), shown)
        loose = self._unambiguous(TEXT, self._loose_pairs(line), shown)
        if not strict and not loose:
            return []
        known = set(map(fold, strict))
        has_goal = self._goal in loose and self._goal not in strict
        loose = {
            k: v for k, v in loose.items() if fold(k) not in known or (has_goal and k == self._goal)
        }
        epoch, step = _place_in_words(line)
        by_source = {TEXT: strict | loose} if has_goal else {TEXT: loose, PAIRS: strict}
        return [Report(name, one, epoch, step, **kind) for name, one in by_source.items() if one]

    def _loose_pairs(self, line: str) -> Pairs:
        pairs = _python_dict(line)
        if pairs is None:
            found = self._loose_pair.finditer(line)
            pairs = _under_headings(line, ((m, (m[1] or m[2]).lower(), m[3]) for m in found))
        goal = self._goal or ""
        return [(goal if fold(name) == fold(goal) else name, value) for name, value in pairs]

    def _unambiguous(self, source: str, pairs: Pairs, line: str) -> Values:
        values = dict(pairs)
        if len({str(value) for name, value in pairs if name == self._goal}) > 1:
            del values[self._goal or ""]
            if line:
                self.ambiguous.setdefault(source, line.strip()[:200])
        return values


def _json_object(line: str) -> Values | None:
    """The numbers of one that ends the line."""
    if line.endswith("}") and "{" in line:
        with suppress(ValueError, RecursionError):
            start = line.index("{")
            values, split = (
                _numbers(json.loads(line[start:], parse_int=float)),
                _split(line[:start]),
            )
            return {_named(split, name): value for name, value in values.items()}
    return None


def _python_dict(line: str) -> Pairs | None:
    """Only a nested one, whose names a look at its pairs would get wrong."""
    if line.endswith("}") and line.count("{") > 1:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            text = json.dumps(dict(ast.literal_eval(line[line.index("{") :])))
            return list((_json_object(line[: line.index("{")] + text) or {}).items())
        return []
    return None


def _plain(line: str) -> str:
    if bar := _BAR.match(line):  # It repeats old values, but a print may follow it.
        end = _BAR_END.match(line, bar.end())
        line = line[end.end() :] if end else ""
    # `tensor(0.5)` is a result, and `Linear(in_features=4)` is none.
    return _EPOCH.sub(r"epoch=\1", _CALL.sub("", _WRAPPED.sub(r"\1\2", line)))


def _place_in_words(line: str) -> tuple[float | None, float | None]:
    epoch, step = _IN_WORDS_EPOCH.search(line), _IN_WORDS_STEP.search(line)
    return epoch and float(epoch[1]), step and float(step[step.lastindex or 0])


def _strict_pairs(line: str) -> Pairs:
    return _under_headings(line, ((pair, pair[1], pair[2]) for pair in _PAIR.finditer(line)))


def _under_headings(line: str, pairs: Iterable[tuple[re.Match[str], str, str]]) -> Pairs:
    """A word such as `test` holds for the rest of the line, or until another takes over."""
    found, split, end = [], "", 0
    for pair, name, number in pairs:
        split = _split(line[end : pair.start()]) or split
        found.append((_named(split, name), float(number)))
        end = pair.end()
    return found


def _split(before: str) -> str:
    heading = _HEADING.search(before[-100:])
    return heading[1].lower() if heading else ""


def _named(split: str, name: str) -> str:
    return f"{split}_{name}" if split and name != "epoch" and not _HAS_SPLIT.search(name) else name


def _numbers(values: dict[str, Any], prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for key, value in values.items():
        name = prefix + key
        if isinstance(value, dict):
            found |= _numbers(value, f"{name}.")
        elif isinstance(value, float) and is_metric_name(name):
            found[name] = value
    return found
