"""The views that a sweep's page offers: those that its kind of study can fill."""

from collections.abc import Sequence

from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.study import Study


def tabs(sweep: Sweep, trials: Sequence[Trial]) -> dict[str, str]:
    """Titles by view. The page opens on the first, which is the one nearest to the finding."""
    study = study_of(sweep)
    conclusion, trains = conclusion_view(study), study.supports(Capability.TRAINING)
    has_curves, is_own = study.supports(Capability.CURVES), conclusion in study.views
    offered = [
        ("curves", "Curves", has_curves or bool(gradient_curve(trials).series)),
        ("learning", "Learning curves", trains),
        ("scatter", "By parameter", has_curves),
        ("parallel", "Parallel coordinates", has_curves),
        ("progress", "Progress", trains),
        ("effects", conclusion.capitalize(), is_own or study.supports(Capability.EFFECTS)),
        ("importance", "Importance", study.supports(Capability.IMPORTANCE)),
        ("front", "Pareto front", bool(costs(sweep, trials))),
    ]
    first = "effects" if is_own else "front" if study.spec.objective.others else "curves"
    offered.sort(key=lambda tab: tab[0] != first)
    return {view: title for view, title, is_offered in offered if is_offered}


def conclusion_view(study: Study) -> str:
    """A study that measures no effects has a table of its own in their place."""
    if study.conclusion_view in study.views or study.supports(Capability.EFFECTS):
        return study.conclusion_view
    return next(iter(study.views), study.conclusion_view)


def costs(sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
    """What the goal can be traded against."""
    study = study_of(sweep)
    names = list(study.spec.objective.needs[1:])
    if study.supports(Capability.TRAINING) or any(trial.seconds for trial in trials):
        names.append("seconds")
    if any(MODEL_SIZE in trial.details for trial in trials):
        names.append(MODEL_SIZE)
    return list(dict.fromkeys(names))
