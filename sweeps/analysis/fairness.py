"""Which trials are a fair sample, so that comparing them shows a parameter's effect."""

from collections import Counter
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.amendments import changed_parameters, stopped_trials
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec import relations
from depthsweep.sweeps.spec.defaults import DEFAULTS_INDEX
from depthsweep.sweeps.spec.model import ADAPTIVE, spec_of


def fair_sample(sweep: Sweep, trials: Sequence[Trial]) -> tuple[list[Trial], list[str]]:
    """The trials to compare, and the parameters that they vary."""
    sample = scope.searched(trials)
    if grid := scope.is_grid(sweep):
        sample = [trial for trial in sample if not _sets_more_than_the_grid(sweep, trial)]
    # A default that follows from another parameter is part of that one's effect.
    names = [n for n in scope.chosen(sweep, scope.differing(sample)) if scope.in_spec(sweep, n)]
    names = _with_whole_choices(sweep, names)
    # Points that were chosen by hand are no random sample.
    return [trial for trial in sample if grid or "first" not in trial.draw], names


def _with_whole_choices(sweep: Sweep, names: Sequence[str]) -> list[str]:
    """The keys of a choice among mappings change together, so they count as that one parameter."""
    groups, parameters = (
        Counter(name.partition(".")[0] for name in names),
        spec_of(sweep).parameters,
    )

    def whole(name: str) -> str:
        group = name.partition(".")[0]
        is_choice = groups[group] > 1 and group in parameters and parameters[group].values
        return group if is_choice else name

    return list(dict.fromkeys(map(whole, names)))


def _sets_more_than_the_grid(sweep: Sweep, trial: Trial) -> bool:
    index = trial.draw.get("first", DEFAULTS_INDEX)
    point = () if index == DEFAULTS_INDEX else spec_of(sweep).try_first[index]
    return not all(scope.in_spec(sweep, name) for name in point)


def entangled(sweep: Sweep, names: Sequence[str]) -> list[str]:
    """The parameters that a random search draws together with another."""
    if scope.is_grid(sweep):
        return []
    rules = [rule & {*names} for rule in relations.ruled_together(spec_of(sweep))]
    return [name for name in names if any(name in rule and len(rule) > 1 for rule in rules)]


def why_not_by_design(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    """Why no comparison of the trials shows the parameters' effects. None if one does."""
    if (method := spec_of(sweep).search_method) in ADAPTIVE:
        cause = f"The search ({method}) chose its points by their results"
    elif not scope.is_grid(sweep) and (changed := changed_parameters(sweep.amendments)):
        cause = f"The values of {', '.join(changed)} were changed on the way"
    elif pruned := sum(trial.state is TrialState.PRUNED for trial in scope.searched(trials)):
        by_request = len(stopped_trials(sweep.amendments))
        cause = "Requests to stop" if by_request >= pruned else "Early stopping"
        cause += f" ended {pruned} of the trials"
    else:
        return None
    return f"{cause}, so effects need a model."
