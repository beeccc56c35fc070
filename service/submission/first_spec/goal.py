"""Picks a goal among the numbers that a short run reported."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path, PurePosixPath

from depthsweep.service.submission.first_spec.short_run import ShortRun
from depthsweep.sweeps.spec.metric_names import implied_goal, names_test_data
from depthsweep.trainers.interface import Context, Diverged, Failed
from depthsweep.trainers.metric_reading import MetricReading
from depthsweep.trainers.metric_words import SPLITS, is_held_out, normalize_metric_name, words_of
from depthsweep.trainers.script.echoes import is_measure
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.metric_tables import read_table
from depthsweep.trainers.script.run import Rules, RunRecord

_NOT_A_GOAL = re.compile(
    r"time|runtime|seconds?|sec|elapsed|duration|speed|throughput|fps|latency|memory|params|size|"
    r"g?flops|macs|parameters|"
    r"samples|examples|steps?|batch|norm|lr|std|count|num|len|length|baseline|weight|threshold"
)
_OF_AN_AGENT = {"return", "returns", "reward", "rewards", "rew"}
_WHOLE_SCORES = re.compile(r"acc|accuracy|f1|auc|auroc|map|m?iou|dice|bleu|r2|ndcg|mrr")
_PARTIAL_SCORES = {"precision", "recall", "sensitivity", "specificity", "tpr", "fpr", "fnr"}
_STEPS = ("global_step", "total_timesteps", "time/total_timesteps", "timesteps", "env_steps")
_MOST_TRIED = 8


class Data(IntEnum):
    """What a metric is measured on, the best for a goal first."""

    VALIDATION = 0
    EPISODES = 1
    TEST = 2
    UNNAMED = 3
    TRAINING = 4


@dataclass
class Goal:
    name: str
    values: list[float] = field(default_factory=list)
    """As a sweep would read them."""
    file: str | None = None
    step: str | None = None
    test: str | None = None
    others: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why a sweep could not read it."""

    @property
    def data(self) -> Data:
        return data_of(self.name)

    @property
    def trend(self) -> str | None:
        """The direction in which training moved it, if it moved steadily."""
        if len(self.values) < 3 or not all(map(math.isfinite, self.values)):
            return None
        first, *between, last = self.values
        if last > first and min(between) >= first:
            return "maximize"
        return "minimize" if last < first and max(between) <= first else None


def data_of(name: str) -> Data:
    words = set(words_of(name))
    if names_test_data(name):
        return Data.TEST
    if is_held_out(name):
        return Data.VALIDATION
    if words & _OF_AN_AGENT:
        return Data.EPISODES
    return Data.TRAINING if words & {"train", "training", "trn", "tr"} else Data.UNNAMED


def choose(run: ShortRun, settings: Collection[str], asked: str | None = None) -> Goal | None:
    """`settings` are the script's own, which it may print. `asked` is the user's choice."""
    echoes = set(map(normalize_metric_name, settings))
    found = {
        name: Goal(name)
        for name, values in run.reported.items()
        if normalize_metric_name(name) not in echoes and _may_be_a_goal(name, values)
    }
    found = _in_files(run) | found
    ranked = sorted(found.values(), key=lambda goal: _rank(goal, run))
    tried = [goal for goal in ranked if goal.data == ranked[0].data][:_MOST_TRIED]
    if asked:
        same = (g for g in ranked if normalize_metric_name(g.name) == normalize_metric_name(asked))
        tried = [next(same, Goal(asked))]
    if not tried:
        return None
    chosen = next((goal for goal in tried if _reads_well(goal, run)), tried[0])
    if chosen.data != Data.TEST:
        tests = [g for g in ranked if g.data == Data.TEST and g.file in (None, chosen.file)]
        alike = [goal for goal in tests if _measure(goal) == _measure(chosen)]
        chosen.test = next((goal.name for goal in (*alike, *tests)), None)
    names = {normalize_metric_name(goal.name): goal.name for goal in reversed(ranked)}
    taken = {normalize_metric_name(name) for name in (chosen.name, chosen.test or "")}
    chosen.others = [name for plain, name in sorted(names.items()) if plain not in taken]
    return chosen


def _may_be_a_goal(name: str, values: list[float]) -> bool:
    if any(map(_NOT_A_GOAL.fullmatch, words_of(name))):
        return False
    if is_measure(name) or (is_held_out(name) and implied_goal(name)):
        return True
    return is_held_out(name) and len(set(values)) > 1 and any(value % 1 for value in values)


def _in_files(run: ShortRun) -> dict[str, Goal]:
    found = {}
    for file, text in run.tables.items():
        # A folder that is named after the time or the settings has another name in each run.
        *folders, last = PurePosixPath(file).parts
        pattern = "/".join([*("*" if re.search(r"\d", part) else part for part in folders), last])
        with suppress(ValueError):
            table = read_table(text, (), (), is_whole=run.has_ended)
            for name in dict.fromkeys(name for row in (*table.rows, table.summary) for name in row):
                values = [row[name] for row in table.rows if name in row] or [table.summary[name]]
                if _may_be_a_goal(name, values):
                    found[name] = Goal(name, values, pattern)
    return found


def _rank(goal: Goal, run: ShortRun) -> tuple[int, ...]:
    """A score goes before a loss, which may hold penalties that the parameters change."""
    words, direction = words_of(goal.name), implied_goal(goal.name)
    is_score = direction == "maximize" and any(map(_WHOLE_SCORES.fullmatch, words))
    is_loss = any(word.endswith("loss") for word in words)
    kind = (
        0 if is_score else 4 if not direction else 3 if _PARTIAL_SCORES & {*words} else 1 + is_loss
    )
    is_once = len(goal.values or run.reported[goal.name]) < 2
    is_summary = not {"best", "final", "max", "min"}.isdisjoint(words)
    return (
        goal.data,
        is_summary,
        kind,
        goal.name not in run.logged,
        is_once,
        bool(goal.file),
        len(words),
    )


def _measure(goal: Goal) -> list[str]:
    words = (word for word in words_of(goal.name) if not re.fullmatch(f"{SPLITS}|final", word))
    return [word.replace("accuracy", "acc") for word in words]


def _reads_well(goal: Goal, run: ShortRun) -> bool:
    """Hear the run again as a sweep with that goal would, and note what comes of it."""
    if goal.file:
        return True
    if goal.data == Data.EPISODES:  # A better agent reports less often.
        goal.step = next((name for name in _STEPS if name in run.reported), None)
    record, reading = RunRecord(), MetricReading(step=goal.step)
    context = Context(seeds=(0,), metric=goal.name, reading=reading, log=lambda text: None)
    listener = Listener(record, Rules(goal.name, reading=reading), context, Path(), ())
    try:
        for event in run.events:
            if isinstance(event, str):
                listener.hear_lines([event])
            else:
                listener.hear_message(event)
        listener.conclude(0)
    except Failed as error:
        goal.problem = str(error)
    except Diverged as error:
        goal.problem = f"with its defaults, {error}"
    goal.values = [epoch[goal.name] for epoch in record.epochs if goal.name in epoch]
    return goal.problem is None
