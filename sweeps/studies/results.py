"""A stored sweep's results, as its kind of study gives them."""

from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.effects import Effects
from depthsweep.sweeps.analysis.model import bands
from depthsweep.sweeps.analysis.model.fit import model_of
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of


def finding(sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch] = ()) -> str:
    return str(study_of(sweep).conclude(sweep, trials, epochs))


def ranking(sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
    return study_of(sweep).ranking(sweep, trials)


def effects(
    sweep: Sweep, trials: Sequence[Trial], metric: str | None = None, epochs: Sequence[Epoch] = ()
) -> Effects:
    return study_of(sweep).effects(sweep, trials, metric, epochs)


def with_model(
    curve: Curve, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
) -> Curve:
    """A grid that stopped no trial needs none: its own points are the answer."""
    stopped = any(trial.state is TrialState.PRUNED for trial in scope.searched(trials))
    is_needed = sweep.state.ended and (stopped or curve.kind == "search")
    needs = Capability.EFFECTS, Capability.IMPORTANCE
    if not (is_needed and all(map(study_of(sweep).supports, needs))):
        return curve
    return bands.with_model(curve, model_of(sweep, trials, epochs, curve.metric))
