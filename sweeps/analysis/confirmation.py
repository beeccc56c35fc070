"""What the reruns on fresh seeds show.

A trial's first rerun is compared with those of the other leaders. The one that wins gets a second,
which picks nothing. A configuration's result is that of its latest complete rerun.
"""

from collections.abc import Sequence
from dataclasses import replace

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.ranking import Ranked, rank
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState


def first_reruns(trials: Sequence[Trial]) -> list[Trial]:
    first: dict[int | None, Trial] = {}
    for rerun in (trial for trial in trials if trial.is_rerun):
        first.setdefault(rerun.parent, rerun)
    return list(first.values())


def refuted(objective: Objective, trials: Sequence[Trial]) -> set[int | None]:
    """The trials that have diverged or broken a constraint, on their own seeds or in a rerun."""
    return {
        trial.parent if trial.is_rerun else trial.number
        for trial in trials
        if trial.state is TrialState.DIVERGED
        or (trial.state is TrialState.COMPLETE and objective.broken_by(trial))
    }


def confirmation(sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
    """One row for each leader that was rerun and not refuted, with the winner first.

    Whether a row is `tied` goes by the first reruns, which share their seeds.
    """
    ruled_out, latest = refuted(scope.objective(sweep), trials), scope.reruns(trials)
    rows = rank(sweep, trials, [t for t in first_reruns(trials) if t.parent not in ruled_out])
    for place, row in enumerate(rows):
        if row.confirms is not None and (result := latest[row.confirms]).number != row.trial:
            (alone,) = rank(sweep, trials, [result]) or [row]
            rows[place] = replace(alone, tied=row.tied, p_value=row.p_value)
    rows.sort(key=lambda row: row.trial != sweep.winner)
    return [replace(row, rank=place) for place, row in enumerate(rows, 1)]
