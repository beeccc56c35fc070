"""What a reader must know about how the trials' reports became their results."""

import math
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.best_epoch import metrics_of_other_epochs
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers.error_text import did_you_mean
from depthsweep.trainers.interface import REPORT_NOISE, REPORTS_AVERAGED, RUNS_AVERAGED

_DEVIATIONS_TO_TELL_APART = 2
_MOST_NAMED = 3


def doubts(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """Results that are not all of one epoch, and noise that may have picked the winner."""
    ranked = scope.best_first(sweep, scope.searched(trials))
    if not ranked:
        return
    metric = spec_of(sweep).metric
    if metric.summary == "best":
        yield from _of_later_epochs(sweep, scope.best_first(sweep, trials))
    if metric.test and not any(trial.metrics.get(metric.test) for trial in trials):
        known = sorted({name for trial in ranked for name in trial.metrics} - {metric.name})
        hint = did_you_mean(metric.test, known)
        ending = f"; {hint}" if hint else "."
        yield f"No trial reported {metric.test}, which metric.test names{ending}"
    averaged = [trial for trial in ranked if REPORTS_AVERAGED in trial.details]
    if rival := _within_noise(ranked, metric.name):
        pair = f"trials {ranked[0].number} and {rival.number}"
        if metric.summary == "mean" or (ranked[0] in averaged and rival in averaged):
            yield f"The scatter of their reports could explain the gap between {pair}."
        else:
            yield (
                f"The last report of {metric.name} is too noisy to rank by: it jumps by as much as "
                f"{pair} differ. Set metric.summary: mean, with a metric.window such as 10 or 10%."
            )


def of_averages(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """The means that the spec did not ask for."""
    if not (ranked := scope.best_first(sweep, scope.searched(trials))):
        return
    metric = spec_of(sweep).metric
    if (runs := ranked[0].details.get(RUNS_AVERAGED)) and not metric.runs:
        yield f"Each result is the mean of the {runs} runs or folds that the script reported."
    averaged = [trial for trial in ranked if REPORTS_AVERAGED in trial.details]
    if averaged and metric.summary == "auto":
        whose = "each" if len(averaged) == len(ranked) else "a noisy"
        yield (
            f"The last report of {metric.name} is too noisy to rank by, so {whose} run's result "
            "is the mean of its last 10% of reports."
        )


def _of_later_epochs(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """Says which parts of the results are not known to be the best epoch's, as the goal is."""
    later, goal = metrics_of_other_epochs(sweep, trials), scope.objective(sweep).metric
    if not later:
        return
    names = sorted({name for own in later.values() for name in own})[:_MOST_NAMED]
    where = f"In {len(later)} of the {len(trials)} complete trials, " if trials[1:] else "Here "
    if spec_of(sweep).is_script:
        yield (
            f"{where}{goal} is the best epoch's, but the script reported {', '.join(names)} at "
            "another time. They are of one model only if it went back to its best checkpoint."
        )
    else:
        what = f"{', '.join(names)} and the model are" if names else "the model is"
        yield f"{where}{goal} is the best epoch's, but {what} the last epoch's."


def _within_noise(ranked: Sequence[Trial], metric: str) -> Trial | None:
    """The best trial that may truly lead. With several seeds, their interval tells that."""
    best, *others = ranked
    if len(best.metrics[metric]) > 1:
        return None
    for rival in others:
        noise = math.hypot(*(trial.details.get(REPORT_NOISE, 0.0) for trial in (best, rival)))
        gap = abs(mean(best.metrics[metric]) - mean(rival.metrics[metric]))
        if gap < _DEVIATIONS_TO_TELL_APART * noise:
            return rival
    return None
