"""The values that a winner's weights were trained with, from its first ancestor to itself."""

from collections.abc import Sequence
from typing import NamedTuple

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.groups import Rows
from depthsweep.sweeps.analysis.parameters import Setting, describe, flatten, names_in, pick, varied
from depthsweep.sweeps.domain.records import Role, Sweep, Trial
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.views import StudyView

_MOST_STAGES_NAMED = 6


class Stage(NamedTuple):
    first_epoch: int
    last_epoch: int
    trial: int
    setting: Setting
    """The values of the parameters that vary in the sweep."""


def winners_schedule(sweep: Sweep, trials: Sequence[Trial]) -> list[Stage]:
    """Empty unless the sweep is under pbt and has a winner."""
    if not (rule := spec_of(sweep).pbt) or not (trial := sweep.best):
        return []
    by_number, names = {trial.number: trial for trial in trials}, scope.differing(trials)
    stages, last_epoch = list[Stage](), trial.params.get(rule.epochs_parameter) or trial.epochs_done
    while True:
        setting = pick(flatten(trial.params), names)
        stages.insert(0, Stage(trial.forked_at + 1, last_epoch, trial.number, setting))
        if trial.role is not Role.FORK or trial.parent is None:
            return stages
        trial, last_epoch = by_number[trial.parent], trial.forked_at


def _table(sweep: Sweep, trials: Sequence[Trial], metric: str | None) -> Rows:
    stages = winners_schedule(sweep, trials)
    names = names_in(stage.setting for stage in stages)
    rows = [[s.first_epoch, s.last_epoch, s.trial, *map(s.setting.get, names)] for s in stages]
    return Rows(["first_epoch", "last_epoch", "trial", *names], rows)


VIEW = StudyView(
    title="The winner's schedule",
    caption="Each trial went on from the checkpoint of the one above it.",
    make=_table,
)


def in_words(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    if not (stages := winners_schedule(sweep, trials)):
        return None
    if len(stages) == 1:
        return "It is no fork, so it kept those values throughout."
    if len(stages) > _MOST_STAGES_NAMED:
        return (
            f"Those are its last values; the report has all {len(stages)} stages of its schedule."
        )
    changing = varied([stage.setting for stage in stages])
    parts = (f"{describe(pick(s.setting, changing))} from epoch {s.first_epoch}" for s in stages)
    return f"Its schedule was {'; '.join(parts)}."
