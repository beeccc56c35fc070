"""Which parameters moved the metric."""

import random
from collections.abc import Sequence
from statistics import fmean

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.evidence import Evidence, locate
from depthsweep.sweeps.spec.dimensions import identity
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import ABSENT, make_axes

_MOST_TRIALS = 1_000


def importance(spec: Spec, trials: Sequence[Trial]) -> dict[str, float]:
    """Each varied parameter's share of the metric's variation, largest first, adding up to 1.

    Only the search's complete trials count. Empty unless there are five of them, and two for each
    parameter, and their results differ.
    """
    axes, metric = make_axes(spec), spec.metric.name
    complete = [
        trial
        for trial in sorted(trials, key=lambda trial: trial.number)
        if trial.state is TrialState.COMPLETE
        and trial.confirms is None
        and trial.metrics.get(metric)
    ]
    if len(complete) > _MOST_TRIALS:
        complete = random.Random(spec.seed).sample(complete, _MOST_TRIALS)
    dimensions = {
        name: axis.dimension
        for name, axis in axes.items()
        if len({identity(v) for t in complete if (v := axis.read(t.params)) is not ABSENT}) > 1
    }
    placed = [
        (unit, fmean(trial.metrics[metric]))
        for trial in complete
        if (unit := locate(axes, trial.params))
    ]
    scores = [score for _, score in placed]
    if not dimensions or len(placed) < max(5, 2 * len(dimensions)) or min(scores) == max(scores):
        return {}
    from depthsweep.sweeps.search.studies import variance_shares

    # On a unit scale: the forest takes a tiny variance for none.
    low, spread = min(scores), max(scores) - min(scores)
    evidence = [Evidence(unit, (score - low) / spread) for unit, score in placed]
    return variance_shares(dimensions, evidence, spec.seed)
