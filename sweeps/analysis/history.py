"""What changed while a sweep ran, in words: by request, and by population-based training."""

import json
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import Setting, describe, flatten, pick, varied
from depthsweep.sweeps.domain import amendments, lineage
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.records import Sweep, Trial

_MOST_STAGES_NAMED = 6


def in_words(change: Amendment) -> str:
    if change.key == amendments.STOPPED:
        return f"Trial {change.new} was stopped."
    if change.key == "try_first":
        return f"Added to try_first: {'; '.join(describe(point, 12) for point in change.new)}."
    old, new = (json.dumps(value, ensure_ascii=False) for value in (change.old, change.new))
    return f"{change.key} went from {old} to {new}."


def winners_schedule(sweep: Sweep, trials: Sequence[Trial]) -> list[tuple[lineage.Stage, Setting]]:
    """Each stage with the values of the parameters that vary. Empty unless there is a winner."""
    if not (rule := sweep.spec.get("pbt")) or not (best := sweep.best):
        return []
    stages = lineage.schedule(best, trials, best.params.get(rule["epochs_parameter"]) or 0)
    stages[-1] = stages[-1]._replace(last_epoch=stages[-1].last_epoch or best.epochs_done)
    names = scope.differing(trials)
    return [(stage, pick(flatten(stage.trial.params), names)) for stage in stages]


def of_schedule(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    if not (stages := winners_schedule(sweep, trials)):
        return None
    if len(stages) == 1:
        return "It is no fork, so it kept those values throughout."
    if len(stages) > _MOST_STAGES_NAMED:
        return (
            f"Those are its last values; the report has all {len(stages)} stages of its schedule."
        )
    changing = varied([setting for _, setting in stages])
    parts = (f"{describe(pick(own, changing))} from epoch {one.first_epoch}" for one, own in stages)
    return f"Its schedule was {'; '.join(parts)}."
