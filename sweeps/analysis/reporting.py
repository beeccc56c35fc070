"""What a reader must know about how the trials' reports became their results."""

import math
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.goals import Metric
from depthsweep.trainers.interface import REPORT_NOISE, REPORTS_AVERAGED, RUNS_AVERAGED

_DEVIATIONS_TO_TELL_APART = 2


def of_reports(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """The means that the spec did not ask for, and noise that may have picked the winner."""
    ranked = scope.best_first(sweep, scope.searched(trials))
    if not ranked:
        return
    metric = Metric.model_validate(sweep.spec.get("metric") or {})
    if (runs := ranked[0].details.get(RUNS_AVERAGED)) and not metric.runs:
        yield f"Each result is the mean of the {runs} runs or folds that the script reported."
    averaged = [trial for trial in ranked if REPORTS_AVERAGED in trial.details]
    if averaged and metric.summary == "auto":
        whose = "each" if len(averaged) == len(ranked) else "a noisy"
        yield (
            f"The last report of {metric.name} is too noisy to rank by, so {whose} run's result "
            "is the mean of its last 10% of reports."
        )
    if rival := _within_noise(ranked, metric.name):
        pair = f"trials {ranked[0].number} and {rival.number}"
        if metric.summary == "mean" or (ranked[0] in averaged and rival in averaged):
            yield f"The scatter of their reports could explain the gap between {pair}."
        else:
            yield (
                f"The last report of {metric.name} is too noisy to rank by: it jumps by as much as "
                f"{pair} differ. Set metric.summary: mean, with a metric.window such as 10 or 10%."
            )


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
