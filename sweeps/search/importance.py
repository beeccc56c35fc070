"""Which parameters moved the metric."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.evidence import Evidence, locate
from depthsweep.sweeps.spec.dimensions import identity
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import ABSENT, make_axes

_MOST_TRIALS = 1_000


class Importance(NamedTuple):
    shares: dict[str, float] = {}  # noqa: RUF012
    """Each varied parameter's share of the metric's variation, largest first, adding up to 1."""
    note: str | None = None
    """Why there are none."""


def importance(spec: Spec, trials: Sequence[Trial]) -> Importance:
    """A trial that was stopped early counts with its last value, and a diverged one as the worst.

    The survivors alone would hide the very parameter that decided who survived.
    """
    if spec.pbt:
        return Importance(note="Under pbt a result is a schedule's, so importance is not measured")
    axes, objective = make_axes(spec), spec.objective
    judged = [t for t in trials if t.confirms is None and objective.standing(t)]
    judged.sort(key=lambda trial: trial.number)
    if len(judged) > _MOST_TRIALS:
        judged = random.Random(spec.seed).sample(judged, _MOST_TRIALS)
    dimensions = {
        name: axis.dimension
        for name, axis in axes.items()
        if len({identity(v) for t in judged if (v := axis.read(t.params)) is not ABSENT}) > 1
    }
    placed = [
        (unit, None if trial.state is TrialState.DIVERGED else objective.score(trial.metrics))
        for trial in judged
        if (unit := locate(axes, trial.params))
    ]
    scores = [score for _, score in placed if score is not None]
    if len(placed) < (needed := max(5, 2 * len(dimensions))):
        return Importance(note=f"Importance needs {needed} trials with a result, not {len(placed)}")
    if not dimensions or len(set(scores)) < 2:
        return Importance(note=f"Importance needs trials that differ in {objective.metric}")
    from depthsweep.sweeps.search.studies import variance_shares

    # On a unit scale: the forest takes a tiny variance for none.
    low, spread = min(scores), max(scores) - min(scores)
    evidence = [Evidence(unit, 1 if s is None else (s - low) / spread) for unit, s in placed]
    return Importance(variance_shares(dimensions, evidence, spec.seed))
