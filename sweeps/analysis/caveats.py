"""What a reader must know besides a finding's claims, whatever the kind of study."""

import math
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import curve_checks, feasibility, reporting, scope, validity
from depthsweep.sweeps.analysis.failures import Losses
from depthsweep.sweeps.domain.records import RETRAINED, Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.metric_names import names_test_data

_MOST_NAMED, _MOST_EDGES = 5, 2
_ENDINGS = {
    TrialState.DIVERGED: "diverged",
    TrialState.FAILED: "failed",
    TrialState.PRUNED: "was stopped",
}


def of_trials(
    sweep: Sweep,
    trials: Sequence[Trial],
    epochs: Sequence[Epoch] = (),
    at_edges: Sequence[str] = (),
) -> Iterator[str]:
    """The gravest first. `at_edges` are the warnings of ranges, for a study that can widen them."""
    losses = Losses(sweep, trials)
    # The results may not be what they seem.
    yield from validity.doubts_about_files(trials)
    if unread := validity.unread_parameters(trials):
        yield f"The script never read {', '.join(unread)}, so any effect of that is noise."
    # The winner may not hold up.
    lost_reruns = [trial for trial in trials if trial.is_rerun and trial.state in _ENDINGS]
    for rerun in lost_reruns[:_MOST_NAMED]:
        ending = _ENDINGS[rerun.state]
        yield f"Trial {rerun.parent} is not confirmed: its rerun on fresh seeds {ending}."
    yield from feasibility.doubts(sweep, trials)
    yield from reporting.doubts(sweep, trials)
    yield from losses.beside_the_best()
    # Another sweep may do better.
    if unchecked := validity.unchecked_stopping(sweep, trials):
        yield unchecked
    elif sweep.state.ended:
        yield from curve_checks.of_slow_starters(sweep, trials, epochs)
    yield from at_edges[:_MOST_EDGES]
    if sweep.state.ended:
        yield from curve_checks.of_training_length(sweep, trials, epochs)
    # What became of the other trials, and how the results were made.
    yield from losses.unexplained()
    yield from _of_flaws(sweep, trials)
    yield from feasibility.of_infeasible(sweep, trials)
    yield from _of_retraining(sweep)
    yield from reporting.of_averages(sweep, trials)


def _of_flaws(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    if flawed := list(validity.flaws(sweep, trials)):
        named = ", ".join(map(str, flawed[:_MOST_NAMED]))
        if len(flawed) > _MOST_NAMED:
            named += f" and {len(flawed) - _MOST_NAMED} more"
        yield f"{'Trial' if len(flawed) == 1 else 'Trials'} {named} learnt nothing or exploded."


def _of_retraining(sweep: Sweep) -> Iterator[str]:
    retrained = sweep.best.details.get(RETRAINED, {}) if sweep.best else {}
    if failure := retrained.get("failure"):
        yield (
            f"The files of the winner's best run had been dropped, and training it again failed "
            f"({failure}); `depthsweep retry {sweep.id}` tries once more."
        )
    elif retrained.get("is_same") is False:
        goal = scope.objective(sweep).metric
        yield (
            "The winner's model had been dropped, and training it again did not repeat its run: "
            f"the model that is kept has {goal} {retrained['metrics'].get(goal, math.nan):.4g}."
        )


def of_test_data(sweep: Sweep) -> Iterator[str]:
    if validity.on_test_data(sweep):
        needs = scope.objective(sweep).needs
        metric = next(filter(names_test_data, needs), needs[0])
        yield f"{metric} is on test data, so a result picked by it looks too good."
