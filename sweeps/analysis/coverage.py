"""Whether a grid ended before it had tried all of its points."""

from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import distinct
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.spec.space import ABSENT, make_axes

_MOST_NAMED = 3


def of_grid(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """A grid that is cut short may have had fewer trials than a parameter has values."""
    if not (sweep.state.ended and scope.is_grid(sweep) and sweep.best):
        return
    spec, planned = spec_of(sweep), sweep.planned or 0
    ran = [trial for trial in scope.searched(trials) if trial.state is not TrialState.CANCELLED]
    if len(ran) >= planned and len(ran) != spec.run_cap:
        return
    untried = []
    for name, axis in make_axes(spec).items():
        values = (axis.read(trial.params) for trial in ran)
        count = len(distinct(value for value in values if value is not ABSENT))
        if (size := axis.dimension.size or 0) > max(1, count):
            untried.append(f"{count} of the {size} values of {name}")
    if untried:
        yield f"The grid was cut short, and tried only {listed(untried[:_MOST_NAMED])}."
    elif len(ran) < planned:
        yield f"The grid was cut short, after {len(ran)} of its {planned} trials."
