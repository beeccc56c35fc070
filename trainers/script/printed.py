"""Reads reports from what a script prints, which is the last resort."""

import ast
import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.metric_words import SPLITS, normalize_metric_name
from depthsweep.trainers.script.echoes import is_measure
from depthsweep.trainers.script.meters import Meters
from depthsweep.trainers.script.numerals import with_whole_counts, without_thousands
from depthsweep.trainers.script.printed_folds import PrintedFolds
from depthsweep.trainers.script.progress_bars import after_any_bar
from depthsweep.trainers.script.qualifiers import Mention, Qualifiers, of_something_else
from depthsweep.trainers.script.reports import (
    PAIRS,
    PATTERN,
    TEXT,
    MetricReport,
    Place,
    Values,
    is_metric_name,
    is_position,
)

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BRACKET_AFTER_A_VALUE = re.compile(r"(?<=\d)(?=\( *\d+\.\d+\))")
_CALL = re.compile(r"(?<=\w)\([^()]*(?:\([^()]*\)[^()]*)*\)")
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_NAME = r"[^\W\d][\w./@-]{0,199}"
ARROW = r"(?:-+>|=>|→)"
# Stars, arrows and ticks, with which scripts mark a value.
_MARK = r"*<>\u2190-\u2bff\U0001f300-\U0001faff"
_END = (
    rf"(?:%|db)?+(?!,\d|\s*{ARROW}\s*[-+.]?\d|\*\d)"
    rf"(?=[\s,;|)\]±†#{_MARK}]|\+/?-|\+\d+\.\d|{ARROW}|\[[a-z]|[.:!]{{0,3}}(?:\s|$))"
)
_PAIR = re.compile(rf"(?<![^\s,;|:!(\[{_MARK}])({_NAME}) ?= *({_NUMBER}){_END}", re.IGNORECASE)
_WRAPPED = re.compile(
    rf"([=:]) *(?:(?:tf\.|meta)?tensor|array|(?:np|numpy)\.\w+)\(\[*({_NUMBER})\]*"
    r"(?:, *\w+=(?:[^()]|\(1?,?\))*)?\)",
    re.IGNORECASE,
)
_LIST_OF_ONE = re.compile(rf"(?<=[=:]) *\[+ *({_NUMBER})\]+(?=[\s,;|}}]|$)", re.IGNORECASE)
_SCIKIT_LEARNS_ACCURACY = re.compile(r"accuracy {20,}\d\.\d+ +\d+")
_EPOCH = re.compile(r"\bepoch ?= *(\d+)(?: ?/ ?\d+)?", re.IGNORECASE)
_HEADING = re.compile(
    rf"(?<![\w./@-])({SPLITS})\b"
    r"(?:[\s\d:|/()\[\]-]|'? subset|set|results?|metrics|epoch|average|avg|mean)*+$",
    re.IGNORECASE,
)
_LEADING_SPLIT = re.compile(rf"\W*({SPLITS}) ?[:\[\]]", re.IGNORECASE)
_TRAILING_SPLIT = re.compile(rf" *[(\[]({SPLITS})[)\]]", re.IGNORECASE)
_TABLE_SECTION = re.compile(r"\| ([\w-]+)/ +\| +\|\s*")
_TABLE_ROW = re.compile(r"\|  +(\S+) ")
_HAS_SPLIT = re.compile(rf"(?<![a-z])(?:{SPLITS})(?![a-z])", re.IGNORECASE)
_MEASURE = re.compile("loss|acc|err|score|f1|auc|mse|mae|precision|recall|perplexity|ppl|iou|bleu")
_IN_WORDS_EPOCH = re.compile(r"\bepoch['\"]?[\s:#=\[]{1,9}(\d+(?:\.\d+)?)", re.IGNORECASE)
_IN_WORDS_STEP = re.compile(
    # XGBoost's round; a named step; or the batch in `Epoch 1 [100/300]`.
    r"^\[(\d+)\]\t|\b(?:step|iter|iteration|batch|episode)[\s:#\[]{1,9}(\d+)(?=[\]\s/:,|])"
    r"|\bepoch[\s:=\[]{1,9}[\d/]{1,20}\]?[\s,:]{0,9}\[\s{0,9}(\d+)/",
    re.IGNORECASE,
)
_OPEN_CALL = re.compile(r"(?<![\w.])[\w.]{1,99}\((?=\s*$|\w+=)")
_SOURCE_FOLLOWS = re.compile(r':\d+: \w*Warning: |^\s+File ".*", line \d')
_SUPERLATIVE = "best|lowest|highest|prev|previous|max|maximum|min|minimum"
_PAST = rf"(?<![\w./@-])(?<!new )(?:best|(?<!\d )(?:{_SUPERLATIVE}))(?: so far| yet)?[ :]+"
# It must stand right before the name: `saved best model, val_loss=0.2` gives the current value.
_ITS_NAME = rf"(?=epoch\b|(?:(?:{SPLITS}) )?{_NAME} *(?:[=:] *[-+.\d]| \d*\.\d))"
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
_RESULT_FOLLOWS = re.compile(r"best iteration(?: is)?:\s*$", re.IGNORECASE)

Pairs = list[tuple[str, float]]
Found = Iterable[tuple[re.Match[str], str]]


def looks_like_a_result(name: str) -> bool:
    """As `test_accuracy` does, and `train_mode` does not."""
    return bool(_HAS_SPLIT.search(name) and _MEASURE.search(name))


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line)


def any_spelling(names: Iterable[str]) -> str:
    """A regular expression for these names, whatever parts their words."""
    longest_first = sorted(names, key=len, reverse=True)
    each = (
        r"[\s_/.-]".join(map(re.escape, normalize_metric_name(name).split("_")))
        for name in longest_first
    )
    return "|".join(each) or "(?!)"


class Reader:
    """Takes a script's lines in order.

    `inputs` are read in place of the goal, if that is worked out from them. `needed` are further
    names that the spec has.
    """

    def __init__(
        self,
        goal: str | None,
        pattern: str | None = None,
        inputs: Sequence[str] = (),
        needed: Sequence[str] = (),
    ) -> None:
        self._goal = goal
        self._goals = list(inputs or filter(None, [goal]))
        self._spellings = {normalize_metric_name(name): name for name in (*needed, *self._goals)}
        self._pattern = re.compile(pattern) if pattern else None
        self._open_brackets = 0
        self._has_read_a_goal = self._source_follows = False
        self._result_follows = self._is_running = False
        self._block = ""
        """What a line of its own has named, for the indented lines or the rows below it."""
        self._qualifiers = {name: Qualifiers() for name in self._spellings if not is_position(name)}
        self._meters, self._folds = Meters(), PrintedFolds()
        self.ambiguous: dict[tuple[str, str], str] = {}
        """For each goal and source, a line that gave it two values."""
        self.text = ""
        """What of the last line could hold a result: no progress bar, and no object's settings."""
        own = any_spelling(self._spellings.values())
        # The goal's name may hold anything, and a space or a table's rule may stand for the sign.
        self._loose_pair = re.compile(
            rf"""(?<![^\s,;|:!(\[{{'"{_MARK}])"""
            rf"""(?:({own})['"]?(?:\s*+[:=|│]\s*+|\s++(?=[-+]?\d*\.\d|nan\b))"""
            rf"""|({_NAME})(?:['"]?\s*+[:=]\s*+|( ++)(?=[-+]?\d*(?:\.\d|\de-))))"""
            rf"""['"]?({_NUMBER})(?:(?=['"}}])|{_END})""",
            re.IGNORECASE,
        )
        whole = r"[-+]?\d+(?: ?%|\s*(?:[,;|)]|\.?$)| +[a-z_]+[ =:]+[-+.\d])"
        self._other_sign = re.compile(
            rf"(?<!\w)({own})(?:\**(?: \((?:avg|mean|last|%)\))?\**\s*[:=]\**\s*\*+"
            rf"|(?:\*+| \((?:avg|mean|last|%)\))\s*[:=]\s*|\s*(?:[≈~]|{ARROW})\s*"
            rf"|\s+(?:is|was|of|reached|equals):?\s+(?=[-+]?\d*\.\d|{whole})| +(?={whole}))"
            r"(?=[-+]?\.?\d)",
            re.IGNORECASE,
        )

    def read(self, line: str) -> list[MetricReport]:
        shown, line = line, without_colour(line)
        matched, self.text = self._by_pattern(line), ""
        is_code = self._source_follows and line[:1].isspace()
        self._source_follows = bool(_SOURCE_FOLLOWS.search(line))
        is_no_report = self._is_within_an_object(line) or is_code
        self._is_running = False
        line = self._in_its_block(line)
        # The goal comes last, since it ends the epoch that the line's other values are of.
        found = ([] if is_no_report else self._read(line, shown)) + matched
        # LightGBM ends with the values of the round that it keeps.
        is_final, self._result_follows = self._result_follows, bool(_RESULT_FOLLOWS.search(line))
        has_goal = any(map(self._has_goal, found))
        its_fold = self._folds.fold_of(line, has_goal=has_goal)
        if not has_goal:
            return (
                found if its_fold is None else [replace(report, fold=its_fold) for report in found]
            )
        self._has_read_a_goal = True
        found = [
            replace(report, beside_goal=True, fold=its_fold, final=is_final) for report in found
        ]
        return [self._among_the_goals(line, report) for report in found]

    def qualifiers(self, name: str) -> Qualifiers:
        """What the words before that name have shown."""
        return self._qualifiers.get(normalize_metric_name(name)) or Qualifiers()

    def _in_its_block(self, line: str) -> str:
        """Stable-Baselines3 prints `eval/mean_reward` as a row below the row `eval/`."""
        if heading := _TABLE_SECTION.fullmatch(line) or _HEADING.match(line.strip(" =*#-")):
            self._block = heading[1]
        elif row := _TABLE_ROW.match(line):
            if normalize_metric_name(whole := f"{self._block}/{row[1]}") in self._spellings:
                return line.replace(row[1], whole, 1)
        elif not line[:1].isspace():
            self._block = ""
        return line

    def _has_goal(self, report: MetricReport) -> bool:
        return any(name in report.values for name in self._goals)

    def _among_the_goals(self, line: str, report: MetricReport) -> MetricReport:
        """Says how it stands to the goal's earlier reports."""
        if not self._has_goal(report) or report.earlier_best or report.source == PATTERN:
            return report
        qualifiers = self.qualifiers(self._goal or "")
        if qualifiers.corrects:
            report, qualifiers.corrects = replace(report, corrects=True), False
        return self._meters.in_its_pass(line, report, is_running=self._is_running)

    def _read(self, line: str, shown: str) -> list[MetricReport]:
        if (values := _json_object(line := line.strip(), self._spellings)) is not None:
            self.text = line
            return [MetricReport(PAIRS, dict(self._as_in_the_spec(values.items())))]
        if _SCIKIT_LEARNS_ACCURACY.fullmatch(line):  # Its report rounds to two places.
            return self._reports(line, shown, earlier_best=True)
        with_calls = with_whole_counts(without_thousands(after_any_bar(line)))
        if "(" in with_calls or "[" in with_calls:
            with_calls = _LIST_OF_ONE.sub(r"\1", _WRAPPED.sub(r"\1\2", with_calls))
            with_calls = _BRACKET_AFTER_A_VALUE.sub(" ", with_calls)
        # `tensor(0.5)` is a result, and `Linear(in_features=4)` is none.
        plain = _EPOCH.sub(r"epoch=\1", _CALL.sub("", with_calls))
        self.text = with_calls if self._has_read_a_goal else plain
        line, in_words = self._other_sign.subn(r"\1: ", plain)
        if not _MENTIONS_PAST.search(line) or any(map(_MENTIONS_PAST.search, self._goals)):
            return self._reports(line, shown, echo=bool(in_words))
        past = [found[0] for found in _RECALLED.finditer(line)]
        echo = bool(in_words) or "best" in line.lower()
        current = self._reports(_RECALLED.sub(" ", line), shown, echo=echo)
        # The line's own epoch, which is not the one in `best epoch 2`.
        own = _place_in_words(_BEST_EPOCH.sub("", line))[0]
        epoch = None if any(map(self._has_goal, current)) else own
        recalled = [
            report for part in past for report in self._reports(part, "", earlier_best=True)
        ]
        return [replace(report, epoch=epoch) for report in recalled] + current

    def _is_within_an_object(self, line: str) -> bool:
        """An estimator or a network may print its settings over several lines."""
        goes_on = self._open_brackets > 0 and line[:1] in (" ", "\t", ")")
        if not goes_on and not ("(" in line and _OPEN_CALL.search(line)):
            self._open_brackets = 0
            return False
        self._open_brackets = self._open_brackets * goes_on + line.count("(") - line.count(")")
        return goes_on or (self._open_brackets > 0 and bool(_OPEN_CALL.match(line.lstrip())))

    def _by_pattern(self, line: str) -> list[MetricReport]:
        if not (self._pattern and self._goal):
            return []
        texts = [found[1] for found in self._pattern.finditer(line) if found[1] is not None]
        try:
            pairs = [(self._goal, float(without_thousands(text))) for text in texts]
        except ValueError:
            why = f"metric.pattern's group is not a number in the line {line.strip()[:200]!r}"
            raise Failed(why) from None
        values = self._unambiguous(PATTERN, pairs, line)
        return [MetricReport(PATTERN, values, *_place_in_words(line))] if values else []

    def _reports(self, line: str, shown: str, **kind: bool) -> list[MetricReport]:
        # Each pair of the strict form is a loose one too, and must be heard only once.
        phrases: dict[int, str] = {}
        named = partial(self._named_pairs, line, shown, phrases, may_echo=any(kind.values()))
        loose = self._unambiguous(TEXT, self._loose_pairs(line, named), shown)
        strict = self._unambiguous(PAIRS, named((p, p[1]) for p in _PAIR.finditer(line)), shown)
        if not strict and not loose:
            return []
        known = set(map(normalize_metric_name, strict))
        respelt = (loose.keys() - strict.keys()) & set(self._spellings.values())
        has_goal = not respelt.isdisjoint(self._goals)
        loose = {
            k: v for k, v in loose.items() if normalize_metric_name(k) not in known or k in respelt
        }
        epoch, step = _place_in_words(line)
        by_source = {TEXT: strict | loose} if has_goal else {TEXT: loose, PAIRS: strict}
        return [
            MetricReport(name, values, epoch, step, **kind)
            for name, values in by_source.items()
            if values
        ]

    def _loose_pairs(self, line: str, named: Callable[[Found], Pairs]) -> Pairs:
        pairs = _python_dict(line)
        if pairs is None:
            # With only a space before it, a number is a result if its name says so: not `in 3.2 s`.
            found = (
                (pair, name)
                for pair in self._loose_pair.finditer(line)
                if (name := (pair[1] or pair[2]).lower())
                and (not pair[3] or is_measure(name) or name == "lr" or "_" in name)
            )
            pairs = named(found)
        return self._as_in_the_spec(pairs)

    def _named_pairs(
        self, line: str, shown: str, phrases: dict[int, str], pairs: Found, *, may_echo: bool
    ) -> Pairs:
        """`phrases` has what is known to go before the name, by where each pair ends."""
        found, mentions, split, end = [], {}, "", 0
        for pair, printed in pairs:
            before, end = line[end : pair.start()][-100:], pair.end()
            # A word such as `test` holds for the rest of the line, or until another takes over.
            split = (len(before) > 2 and _split(before)) or split
            name = _named(split, printed)
            name = of_something_else(before, name) or name
            values, is_running = self._meters.values(line, pair, name)
            found.append((end, name, values))
            if normalize_metric_name(name) in self._qualifiers and end not in phrases:
                beside = _TRAILING_SPLIT.match(line, end) or _LEADING_SPLIT.match(line)
                section = "" if _HAS_SPLIT.search(name) else beside[1] if beside else self._block
                form = "=" in pair[0], is_running
                mentions[end] = Mention(name, values[-1], before, *form, section.lower())
        place = Place(*_place_in_words(line)) if mentions else Place()
        for end, mention in sorted(mentions.items(), key=lambda item: len(item[1].words)):
            qualifiers = self._qualifiers[normalize_metric_name(mention.name)]
            name = qualifiers.name_of(mention, shown.strip()[:200], place, may_echo=may_echo)
            phrases[end] = name.removesuffix(mention.name)
            is_goal = self._spellings.get(normalize_metric_name(name)) in self._goals
            self._is_running |= is_goal and mention.is_running
        return [
            (phrases.get(end, "") + name, value) for end, name, values in found for value in values
        ]

    def _as_in_the_spec(self, pairs: Iterable[tuple[str, float]]) -> Pairs:
        return [
            (self._spellings.get(normalize_metric_name(name), name), value) for name, value in pairs
        ]

    def _unambiguous(self, source: str, pairs: Pairs, line: str) -> Values:
        values = dict(pairs)
        for goal in self._goals:
            if len({str(value) for name, value in pairs if name == goal}) > 1:
                del values[goal]
                if line:
                    self.ambiguous.setdefault((goal, source), line.strip()[:200])
        return values


def _json_object(line: str, even_as_text: Container[str] = ()) -> Values | None:
    """The numbers of one that ends the line."""
    if line.endswith("}") and "{" in line:
        with suppress(ValueError, RecursionError):
            start = line.index("{")
            given, split = json.loads(line[start:], parse_int=float), _split(line[:start])
            for name, text in given.items():
                if isinstance(text, str) and normalize_metric_name(name) in even_as_text:
                    given[name] = number_in(text)
            return {_named(split, name): value for name, value in _numbers(given).items()}
    return None


def number_in(text: str) -> float | None:
    """If that is all that it holds, as `tensor(0.5)`, `93.5%` and `160,000` do."""
    bare = _WRAPPED.sub(r"\2", f"={without_thousands(text.strip())}").lstrip("=").rstrip("% ")
    return float(bare) if re.fullmatch(_NUMBER, bare, re.IGNORECASE) else None


def _python_dict(line: str) -> Pairs | None:
    """Only a nested one, whose names a look at its pairs would get wrong."""
    if line.endswith("}") and line.count("{") > 1:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            text = json.dumps(dict(ast.literal_eval(line[line.index("{") :])))
            return list((_json_object(line[: line.index("{")] + text) or {}).items())
        return []
    return None


def _place_in_words(line: str) -> tuple[float | None, float | None]:
    epoch, step = _IN_WORDS_EPOCH.search(line), _IN_WORDS_STEP.search(line)
    return epoch and float(epoch[1]), step and float(step[step.lastindex or 0])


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
