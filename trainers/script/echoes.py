"""Tells the settings that a script prints from its results."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from depthsweep.trainers.metric_words import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    normalize_metric_name,
    stem,
    words_of,
)
from depthsweep.trainers.script.reports import MetricReport, Place, is_position, is_printed

_OTHER_MEASURES = re.compile(
    r"n?params|parameters|g?flops|macs|time|seconds|elapsed|duration|memory|norm|score|entropy"
)
_AFTER_A_MEASURE = re.compile(
    r"avg|mean|std|total|final|best|last|epoch|step|top|at|k|l|macro|micro|weighted|"
    r"m|ms|s|[kmg]b|train|val|valid|eval|test"
)
_OF_A_SETTING = re.compile(
    r"max|min|clip|target|lambda|weight|w|alpha|beta[12]?|gamma|use|coef|log|save|lr|rate|decay|"
    r"momentum|dropout|seed|epochs|workers|layers|heads|hidden|dim|batch|eps|warmup|patience|"
    r"interval|every|freq"
)
_HEADING = re.compile(
    r"\b(config(uration)?|settings|defaults|arg(ument)?s|options|flags|h(yper-?)?param(eter)?s)\b",
    re.IGNORECASE,
)
_MOST_REMEMBERED = 1000


@lru_cache(maxsize=4096)
def is_measure(name: str) -> bool:
    """As `train_loss` and `n_params` are, and `loss_weight` and `max_grad_norm` are not."""
    words = [stem(word) for word in words_of(name)]
    if "top" in words and "1" in name or words[:2] == ["model", "size"]:  # noqa: RUF021
        return True
    while len(words) > 1 and _AFTER_A_MEASURE.fullmatch(words[-1]):
        words.pop()
    kinds = LOWER_IS_BETTER, HIGHER_IS_BETTER, _OTHER_MEASURES
    is_set = any(_OF_A_SETTING.fullmatch(word) and word != "batch" for word in words[:-1])
    return bool(words) and not is_set and any(kind.fullmatch(words[-1]) for kind in kinds)


@lru_cache(maxsize=4096)
def _is_named_as_a_setting(name: str) -> bool:
    return not is_measure(name) and any(map(_OF_A_SETTING.fullmatch, words_of(name)))


def _own_names(params: Mapping[str, Any]) -> set[str]:
    groups = (value for value in params.values() if isinstance(value, Mapping))
    spellings = {
        normalize_metric_name(part) for name in params for part in (name, name.rpartition(".")[2])
    }
    return spellings.union(*map(_own_names, groups))


class EchoFilter:
    """For one start of a script. What it prints before it trains is mostly its settings."""

    def __init__(self, params: Mapping[str, Any], needed: Collection[str]) -> None:
        self._params, self._needed = params, needed
        self._parameter_names = _own_names(params)
        self._echoed: dict[str, float] = {}
        self._last_shape: tuple[set[str], Place] = set(), Place()
        self.is_training = False

    def results(self, line: str, reports: list[MetricReport]) -> list[MetricReport]:
        """One line's reports, without the settings."""
        if not reports:
            return reports
        names = {name for report in reports for name in report.values}
        places = (report.place(self._params) for report in reports)
        place = next((where for where in places if where != Place()), Place())
        has_heading = bool(_HEADING.search(line))
        is_new = any(
            self._echoed.get(k) != v for report in reports for k, v in report.values.items()
        )
        is_progress = place != Place() and is_new and not has_heading
        if is_progress and not self.is_training:  # `epoch=10 batch=32` may be settings too.
            advances = names == self._last_shape[0] and place != self._last_shape[1]
            is_progress, self._last_shape = advances or any(map(is_measure, names)), (names, place)
        is_progress |= any(report.beside_goal for report in reports)
        self.is_training |= is_progress

        def is_result(name: str, value: float) -> bool:
            if name in self._needed or (is_progress and is_position(name)):
                return True
            if self._echoed.get(name) == value:
                return False
            if is_progress or self._stands_alone(name, value, self.is_training and not has_heading):
                return True
            if len(self._echoed) < _MOST_REMEMBERED:
                self._echoed[name] = value
            return False

        def without_settings(report: MetricReport) -> MetricReport:
            values = {k: v for k, v in report.values.items() if is_result(k, v)}
            return report if len(values) == len(report.values) else replace(report, values=values)

        return [
            without_settings(report) if is_printed(report.source) else report for report in reports
        ]

    def _stands_alone(self, name: str, value: float, among_results: bool) -> bool:
        """Whether it is a result, on a line that has neither the goal nor an epoch or step."""
        if normalize_metric_name(name) in self._parameter_names or (
            name == "precision" and value in (16, 32, 64)
        ):
            return False
        if _is_named_as_a_setting(name):  # But a schedule changes a rate as the training goes.
            return among_results and not {"lr", "rate"}.isdisjoint(words_of(name))
        is_not_round = bool(value % 1) and float(f"{value:.3g}") != value
        return among_results or is_measure(name) or is_not_round
