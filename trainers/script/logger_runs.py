"""Keeps apart the wandb or MLflow runs that one script starts, such as one for each fold."""

import re
from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.metric_words import stem, words_of
from depthsweep.trainers.recent_reports import RecentReports
from depthsweep.trainers.script.folds import averaged_folds, result_over_folds
from depthsweep.trainers.script.reports import LOGGED, MetricReport, Values, rank
from depthsweep.trainers.script.run import Rules, RunRecord

_REPEAT = re.compile(r"k?fold|cv|seed|split|rep|repeat|replicate")
_MOST_RUNS = 1000


class LoggerRuns:
    """For one start of a script. `RunRecord.parts` has each of those that reported the goal."""

    def __init__(self, run: RunRecord, rules: Rules) -> None:
        self._run, self._rules = run, rules
        self._keys: dict[tuple[str, str], str] = {}
        self._names = Counter[tuple[str, str]]()
        self._speaking: dict[str, tuple[str, dict[str, Any]]] = {}
        """For each logger, the key of the run that its values are now of, and what kind that is."""
        self._has_reported = False
        self._failure: str | None = None

    def hear_message(self, message: Mapping[str, Any]) -> None:
        self._failure = message.get("marked_as_failed", self._failure)
        if "logger_run" not in message:
            return
        logger, name, run = message["of"], message["name"], self._run
        # Ids are new at each start of the script, but names and their order are often not.
        if (own := (logger, message["logger_run"])) not in self._keys:
            self._names[logger, name] += 1
            self._keys[own] = f"{logger} {name} {self._names[logger, name]}"
        if logger in self._speaking and self._speaking[logger][0] == run.part:
            run.parts[run.part]["result"] = result_over_folds(run, self._rules)
        words = map(stem, words_of(f"{name} {message['group']} {message['job_type']}"))
        repeats = any(map(_REPEAT.fullmatch, words)) or "fold" in message["config"].split()
        self._speaking[logger] = self._keys[own], {"job": message["job_type"], "repeats": repeats}

    def hear_goal(self, report: MetricReport) -> None:
        """Before the run has the report."""
        run, goal, source = self._run, self._rules.goal or "", report.source
        if rank(source) != LOGGED or run.sources.get(goal, source) != source:
            return
        # Lightning and transformers pass their values on to whichever logger there is.
        speaking = self._speaking.get(source) or next(iter(self._speaking.values()), None)
        if speaking is None:
            return
        key, kind = speaking
        is_first, self._has_reported = not self._has_reported, True
        if key == run.part:
            return
        if is_first and run.part in run.parts and key not in run.parts:  # It has been resumed.
            run.parts[key] = run.parts.pop(run.part)
        elif run.part in run.parts:
            if len(run.parts) >= _MOST_RUNS:
                raise Failed(f"the script reported {goal} in more than {_MOST_RUNS:,} runs")
            own = run.parts[run.part]
            own |= {"best": vars(run.best_so_far(self._rules)), "recent": vars(run.recent)}
            own.setdefault("result", result_over_folds(run, self._rules))
            earlier = run.parts.get(key, {})
            run.start_part(earlier.get("best", {}), RecentReports(**earlier.get("recent", {})))
            run.folds, run.fold = {}, ""
            if report.final and run.count and not kind["repeats"]:
                kind = kind | {"job": "evaluation"}
        run.part = key
        run.parts.setdefault(key, kind)
        if not _are_repeats(run, self._rules):  # Else one of those that count has failed.
            self._failure = None

    def conclude(self) -> str | None:
        """How the script has marked itself as failed, if it has."""
        run, goal = self._run, self._rules.goal
        # Runs of different job types are stages, of which the last gives the result.
        is_one_job = len({part["job"] for part in run.parts.values()}) == 1
        is_unclear = is_one_job and not self._rules.reading.runs and _are_several(run, self._rules)
        if is_unclear and not _are_repeats(run, self._rules) and not self._failure:
            raise Failed(
                f"the script reported {goal} in {len(run.parts)} runs of its logger; set "
                "metric.runs: mean if they are folds or seeds, or metric.runs: last"
            )
        return self._failure


def _are_several(run: RunRecord, rules: Rules) -> bool:
    return len(run.parts) > 1 and rank(run.sources.get(rules.goal or "", "")) == LOGGED


def _are_repeats(run: RunRecord, rules: Rules) -> bool:
    if rules.reading.runs:
        return rules.reading.runs == "mean"
    parts = run.parts.values()
    return all(part["repeats"] for part in parts) and len({part["job"] for part in parts}) == 1


def _are_averaged(run: RunRecord, rules: Rules) -> bool:
    return _are_several(run, rules) and _are_repeats(run, rules)


def averaged_runs(run: RunRecord, rules: Rules) -> int:
    """How many runs or folds the result is the mean of; 0 if it is no mean."""
    return len(run.parts if _are_averaged(run, rules) else averaged_folds(run, rules))


def result_of(run: RunRecord, rules: Rules) -> Values:
    last = result_over_folds(run, rules)
    if not _are_averaged(run, rules):
        return last
    results = [last if key == run.part else part["result"] for key, part in run.parts.items()]
    return {name: fmean(result[name] for result in results if name in result) for name in last}
