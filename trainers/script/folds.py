"""Keeps apart the folds that a script reports its goal for, whose mean is its result."""

import math
from statistics import mean

from depthsweep.trainers.recent_reports import RecentReports
from depthsweep.trainers.script.reports import TEXT, MetricReport, Values, alike, is_printed, rank
from depthsweep.trainers.script.run import Rules, RunRecord

_NAMES = ("fold", "Fold", "fold_idx", "fold_id", "cv_fold", "cv/fold")
_MOST_FOLDS = 1000


def hear_fold(run: RunRecord, rules: Rules, report: MetricReport) -> None:
    """Before the run has the report."""
    numbers = (*map(report.values.get, _NAMES), report.fold)
    key = next((f"{number:g}" for number in numbers if number is not None), "")
    if not key and not run.folds:
        return
    goal, source = rules.goal or "", report.source
    deciding = run.sources.get(goal, source)
    has_goal = (
        goal in report.values
        and rules.only_source in (None, source)
        and not (report.earlier_best and goal in run.latest)
    )
    if has_goal and rank(source) > rank(deciding) and not is_printed(source):
        run.folds, run.fold = {}, ""
    elif source != deciding and not (is_printed(source) and is_printed(deciding)):
        has_goal = False
    elif source == TEXT and run.epoch_source not in (None, TEXT):
        # If it is news, it comes again in the form that the epochs have.
        has_goal = has_goal and alike(report.values[goal], run.latest.get(goal, math.nan))
    if key != run.fold and (key or has_goal) and run.fold in run.folds:
        run.folds[run.fold].setdefault("result", run.result(rules))
    # A fold that never changes is only a setting.
    if not has_goal or not (key or len(run.folds) > 1) or len(run.folds) >= _MOST_FOLDS:
        return
    if key != run.fold and run.folds:
        if run.fold:
            state = {"best": vars(run.best_so_far(rules)), "recent": vars(run.recent)}
            run.folds[run.fold] |= state
        earlier = run.folds.get(key, {})
        run.start_part(earlier.get("best", {}), RecentReports(**earlier.get("recent", {})))
    run.fold = key
    if key:
        run.folds.setdefault(key, {}).pop("result", None)


def averaged_folds(run: RunRecord, rules: Rules) -> list[Values]:
    """Their results, unless the script has given one of its own after them."""
    if len(run.folds) < 2 or rules.reading.runs == "last":
        return []
    last, goal = run.result(rules), rules.goal or ""
    results = [fold.get("result", last) for fold in run.folds.values()]
    results = [result for result in results if goal in result]
    is_a_folds = run.fold or any(alike(last[goal], result[goal]) for result in results)
    return results if is_a_folds else []


def result_over_folds(run: RunRecord, rules: Rules) -> Values:
    values = run.result(rules)
    results = averaged_folds(run, rules)
    for name, value in values.items():
        each = [result[name] for result in results if name in result]
        if each and (name == rules.goal or value in each):
            values[name] = mean(each)
    return {k: v for k, v in values.items() if len(run.folds) < 2 or k not in _NAMES}
