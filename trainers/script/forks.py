"""Notices a pbt fork that goes on with its parent's values."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Params, Unsound
from depthsweep.trainers.script.adapters.seed_settings import leaves
from depthsweep.trainers.script.reports import LOGGED, MetricReport, rank
from depthsweep.trainers.script.sources import Sources

_INHERITED = "inherited.json"
_IS_A_LENGTH = re.compile(r"(epoch|step|iter|iteration|round|episode)s?$", re.IGNORECASE)
_SCHEDULES = r"sched|(?<!weight.)decay|warm|anneal|gamma|\bcos|(?:lr|rate)\W{0,3}[*/]=?[ \t]*[\w(]"
_SYNONYMS = {"learningrate": "lr", "weightdecay": "wd"}


def inherited_values(params_file: Path, params: Params) -> dict[str, Any]:
    """What the last generation trained with, where that differs. It is kept for a restart."""
    kept, own = params_file.with_name(_INHERITED), dict(leaves(params))
    with suppress(OSError, ValueError, AttributeError):
        if (before := dict(leaves(json.loads(params_file.read_bytes())))) != own:
            changed = {name: old for name, old in before.items() if own.get(name, old) != old}
            kept.unlink(missing_ok=True)
            kept.write_text(json.dumps({k: v for k, v in changed.items() if not _is_length(k, v)}))
        return {name: old for name, old in json.loads(kept.read_bytes()).items() if name in own}
    return {}


def _is_length(name: str, value: Any) -> bool:
    """Each generation is told to train for longer."""
    return isinstance(value, int) and bool(_IS_A_LENGTH.search(name))


class ReportedValues:
    """What a fork says of its own parameters, in print or to a logger."""

    def __init__(self, params: Params) -> None:
        self._params = dict(leaves(params))
        self._latest: dict[str, tuple[MetricReport, float]] = {}
        self._counts: Counter[str] = Counter()
        self._varying: set[str] = set()
        self._last: MetricReport | None = None
        self._epoch: float | None = None

    def hear_report(self, report: MetricReport, inherited: Mapping[str, Any]) -> None:
        if not inherited:
            return
        self._last, epoch = report, report.place(()).epoch
        self._epoch = self._epoch if epoch is None else epoch
        for reported, value in report.values.items():
            for name in (name for name in inherited if _plain(name) == _plain(reported)):
                if self._latest.get(name, (report, value))[1] != value:
                    self._varying.add(name)
                self._latest[name] = report, value
                self._counts[name] += 1

    def check(self, inherited: Mapping[str, Any], sources: Sources) -> None:
        for name, (report, value) in self._latest.items():
            old, own = inherited[name], self._params[name]
            # A schedule would soon pass through any one digit.
            may_be_scheduled = name in self._varying or any(sources.lines(_SCHEDULES))
            is_old = _shows(value, old, least_digits=2 if may_be_scheduled else 1)
            if is_old and not _shows(value, own) and self._is_of_training(name, report):
                raise Unsound(
                    f"this fork was given {name}={own:.6g}, and reports its parent's {value:.6g}; "
                    f"after loading a checkpoint, the script must set {name} from its parameters"
                )

    def _is_of_training(self, name: str, report: MetricReport) -> bool:
        """Unlike one line that tells what the checkpoint held."""
        is_newest = report is self._last or report.place(()).epoch == self._epoch is not None
        return is_newest or self._counts[name] > 1 or rank(report.source) >= LOGGED


def _plain(name: str) -> str:
    """Lightning logs `lr-Adam`, and Hugging Face `train/learning_rate`."""
    last = re.sub(r"^lr-[A-Z].*", "lr", name).replace("/", ".").rpartition(".")[2]
    last = re.sub(r"^(train|training|current|cur)_|[-_ ]", "", last.lower())
    return _SYNONYMS.get(last, last)


def _shows(reported: float, value: Any, least_digits: int = 1) -> bool:
    """Whether it is the value, perhaps rounded."""
    if not isinstance(value, (int, float)):
        return False
    rounded = (float(f"{value:.{digits}g}") for digits in range(least_digits, 8))
    return math.isclose(reported, value, rel_tol=1e-6) or reported in rounded
