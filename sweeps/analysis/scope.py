"""What an analysis is about: which trials, which metric, which parameter."""

from collections.abc import Iterable, Sequence

from depthsweep.sweeps.analysis.parameters import flatten, names_in, varied
from depthsweep.sweeps.domain.amendments import changed_parameters, stopped_trials
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec import relations
from depthsweep.sweeps.spec.metric_names import implied_goal, names_test_data, words_of
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers.error_text import did_you_mean
from depthsweep.trainers.script.reports import is_position

TEST_ERROR = "test_error"


def objective(sweep: Sweep) -> Objective:
    return spec_of(sweep).objective


def held_out_metric(sweep: Sweep) -> str:
    """The metric that is quoted beside the goal, if the trials report it."""
    return spec_of(sweep).metric.test or TEST_ERROR


def direction(sweep: Sweep, metric: str) -> str | None:
    """Which way is better for any metric; None when neither the spec nor its name says."""
    if goal := objective(sweep).goals.get(metric):
        return goal
    if metric == spec_of(sweep).metric.test:
        return implied_goal(metric) or objective(sweep).goal
    return implied_goal(metric) if metric.endswith(("error", "loss")) or "neg_" in metric else None


def training_goal(sweep: Sweep) -> str | None:
    """A sweep that is judged on training data is about optimisation, so that goal is shown too."""
    goal = objective(sweep).metric
    return goal if goal.startswith("train") else None


def is_grid(sweep: Sweep) -> bool:
    return spec_of(sweep).search_method == "grid"


def searched(trials: Iterable[Trial]) -> list[Trial]:
    """The trials of the search itself, without the reruns that confirm its leaders."""
    return [trial for trial in trials if not trial.is_rerun]


def left_to_the_search(sweep: Sweep, trials: Iterable[Trial]) -> list[Trial]:
    """Without those stopped by request, whose end says nothing of how good they were."""
    by_request = set(stopped_trials(sweep.amendments))
    return [trial for trial in searched(trials) if trial.number not in by_request]


def reruns(trials: Iterable[Trial]) -> dict[int, Trial]:
    """The complete reruns, by the numbers of the trials that they confirm."""
    complete = (trial for trial in trials if trial.state is TrialState.COMPLETE)
    return {t.parent: t for t in complete if t.is_rerun and t.parent is not None}


def differing(trials: Iterable[Trial]) -> list[str]:
    """The parameters that the trials do not all have alike."""
    return varied([flatten(trial.params) for trial in trials])


def chosen(sweep: Sweep, names: Iterable[str]) -> list[str]:
    """Without those that only follow from other parameters, unless they were changed."""
    spec = spec_of(sweep)
    derived = {*relations.expressions(spec), *relations.conditional_constants(spec.parameters)}
    derived -= {*changed_parameters(sweep.amendments)}
    return [name for name in names if name not in derived]


def final_values(trial: Trial, metric: str) -> list[float]:
    """Empty unless the trial is complete: a stopped trial's last values are no result."""
    return trial.metrics.get(metric, []) if trial.state is TrialState.COMPLETE else []


def best_first(sweep: Sweep, trials: Iterable[Trial]) -> list[Trial]:
    return objective(sweep).best_first(trials)


def has_only_test_results(sweep: Sweep, trials: Sequence[Trial]) -> bool:
    """With no validation data no trial is best, but the test error still shows the effects."""
    tested = [trial for trial in trials if final_values(trial, held_out_metric(sweep))]
    return bool(tested) and not any(objective(sweep).metric in trial.metrics for trial in tested)


def other_metrics(sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
    """Further goals and constraints, then a script's test results, sizes and validation results."""

    def order(name: str) -> tuple[bool, ...]:
        words = set(words_of(name))
        telling = names_test_data(name) or bool(words & {"params", "parameters", "size"})
        judged = implied_goal(name) is not None
        return (
            not telling,
            not (judged and words & {"val", "valid", "validation", "eval"}),
            not judged,
        )

    reporting = trials if spec_of(sweep).has_no_trainer else ()
    names = {name for trial in reporting for name in trial.metrics}
    shown = (name for name in sorted(names) if not is_position(name))
    goal, *needed = objective(sweep).needs
    others = dict.fromkeys([*needed, *sorted(shown, key=order)])
    return [name for name in others if name not in (goal, held_out_metric(sweep))]


def why_missing(trial: Trial, metric: str) -> str | None:
    return f"it reported no {metric}" if trial.state is TrialState.COMPLETE else trial.reason


def choose_metric(sweep: Sweep, trials: Sequence[Trial], metric: str | None) -> str:
    """Check the metric asked for. The default is the held-out one, or else the goal."""
    goal = objective(sweep)[0]
    known = {name for trial in trials for name in trial.metrics}
    # Until a trial completes, nobody knows what else it will report.
    settled = any(trial.state is TrialState.COMPLETE for trial in trials)
    if metric is None:
        has_test_data = sweep.data is not None and sweep.data.sizes.get("test", 0) > 0
        expected = not settled and has_test_data and not spec_of(sweep).is_script
        held_out = held_out_metric(sweep)
        return held_out if expected or held_out in known else goal
    if settled and metric not in known | {goal}:
        raise unknown("metric", "metric", metric, known)
    return metric


def in_spec(sweep: Sweep, name: str) -> bool:
    """Whether the spec sets this parameter, or the group that it is nested in."""
    return any(name == key or name.startswith(f"{key}.") for key in _spec_names(sweep))


def check_axis(sweep: Sweep, trials: Sequence[Trial], field: str, name: str) -> None:
    known = names_in(flatten(trial.params) for trial in trials)
    may_yet_come = not sweep.state.ended and name in _spec_names(sweep)
    if trials and name not in known and not may_yet_come:
        raise unknown(field, "parameter", name, known)


def unknown(field: str, what: str, name: str, known: Iterable[str]) -> BadInput:
    choices = sorted(known)
    hint = did_you_mean(name, choices) or f"choose from {', '.join(choices)}"
    message = f"there is no {what} {name!r}" + (f"; {hint}" if choices else "")
    return BadInput(Mistake(field, message))


def _spec_names(sweep: Sweep) -> list[str]:
    return list(spec_of(sweep).parameters)
