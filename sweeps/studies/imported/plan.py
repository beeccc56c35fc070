"""Makes the spec and the trials of an imported sweep."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from depthsweep.sweeps.analysis.parameters import fits_axis, is_logarithmic, sort_key
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.imported import Imported
from depthsweep.sweeps.spec.limits import MAX_IMPORTED_VALUES, MAX_PARAMETERS, MAX_SEEDS
from depthsweep.sweeps.spec.metric_names import names_test_data
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.imported.confounding import Configurations
from depthsweep.sweeps.studies.imported.grouping import group
from depthsweep.sweeps.studies.imported.runs import ExistingRuns, Sampling
from depthsweep.trainers.script.reports import is_metric_name

_LEAST_FOR_A_MODEL = 12
"""Fewer configurations are compared directly, however they were chosen."""
_MOST_NUMBERS_LISTED, _MOST_CHOICES = 30, 1000
_MOST_TRIALS_BY_RUNS = 20_000_000
"""The analysis has a table with a row for each trial, as wide as the most repeated one needs."""


@dataclass(frozen=True)
class ImportPlan:
    spec: Spec
    trials: list[Trial]
    replicates: list[Replicate]


def plan_import(given: ExistingRuns, now: float) -> ImportPlan:
    """Raises `BadInput` for runs that make no sweep."""
    _check(given)
    grouped = group(given, now)
    trials = grouped.trials
    most_runs = max(trial.first_seeds for trial in trials)
    if most_runs * len(trials) > _MOST_TRIALS_BY_RUNS:
        raise _refusal(
            f"{most_runs:,} of them repeat one of {len(trials):,} configurations, and the product "
            f"of the two may be {_MOST_TRIALS_BY_RUNS:,} at most"
        )
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    derived, conditional = list[str](), dict[str, str]()
    if given.is_a_whole_sweep:
        derived = Configurations([trial.params for trial in trials]).derived()
    settings = [trial.params for trial in complete]
    configurations = Configurations(settings, without=derived)
    if not given.is_a_whole_sweep:
        conditional = configurations.conditional()
        if blank := [name for name in configurations.partly_set() if name not in conditional]:
            _fill_blanks(trials, blank)
            configurations = Configurations(settings)
    method = given.method or _method(given, configurations, complete, grouped.states)
    imported = Imported(
        source=given.source,
        runs=dict(+grouped.states),
        copies=grouped.copies,
        repeats=grouped.repeats,
        continued=given.continued,
        uneven_lengths=given.uneven_lengths,
        has_seeds=any(run.seed is not None for run in given.runs),
        derived=derived,
        conditional=conditional,
    )
    if method != "grid":
        imported.inseparable = configurations.correlated()
    elif not given.is_a_whole_sweep:
        imported.together = configurations.together()
        imported.inseparable = configurations.never_changed_alone()
    metric = {"name": given.metric, "goal": given.goal, "test": given.test}
    spec = {
        "name": given.name,
        "method": method,
        "metric": metric | {"on_test_data": names_test_data(given.metric)},
        "margin": given.margin,
        "parameters": {n: entry for n, entry in _parameters(trials).items() if n not in derived},
        "seeds": 1 if given.folds else min(most_runs, MAX_SEEDS),
        "folds": given.folds,
        "keep_models": 0,
        "early_terminate": {"type": "none"},
        "imported": imported,
    }
    return ImportPlan(Spec.from_json(spec), trials, grouped.replicates)


def _check(given: ExistingRuns) -> None:
    parameters = {name for run in given.runs for name in run.params}
    metrics = {name for run in given.runs for name in run.metrics}
    if sum(len(run.params) + len(run.metrics) for run in given.runs) > MAX_IMPORTED_VALUES:
        raise _refusal(f"they have more than the limit of {MAX_IMPORTED_VALUES:,} values in all")
    if max(len(parameters), len(metrics)) > MAX_PARAMETERS:
        raise _refusal(f"they have more than the limit of {MAX_PARAMETERS} parameters or metrics")
    for name in sorted(name for name in parameters | metrics if not is_metric_name(name)):
        raise _refusal(f"{name[:60]!r} is no name: it must be one line of up to 200 characters")
    if any(isinstance(value, dict) for run in given.runs for value in run.params.values()):
        raise _refusal("a parameter's value is a mapping; give its members under dotted names")
    for name in filter(None, (given.metric, given.test)):
        if not any(name in run.metrics for run in given.runs if run.state == "complete"):
            raise _refusal(f"none of them finished with a value of {name}")


def _fill_blanks(trials: Sequence[Trial], names: Sequence[str]) -> None:
    """A blank that no other parameter explains is a value, which comparisons then hold equal."""
    for name in names:
        if len({identity(trial.params.get(name)) for trial in trials}) > _MOST_CHOICES:
            continue  # It is a range, and no two trials would be compared directly.
        # A trial that has both a blank and a null would otherwise be there twice.
        blank = "(not set)" if any(t.params.get(name, 0) is None for t in trials) else None
        for trial in trials:
            trial.params.setdefault(name, blank)


def _method(
    given: ExistingRuns,
    configurations: Configurations,
    complete: Sequence[Trial],
    states: Counter[str],
) -> Sampling:
    """Nothing in a table shows that its points were drawn at random, so no search is taken to."""
    if states["pruned"]:
        return "bayes"
    counts = [trial.first_seeds for trial in complete]
    if given.is_from_a_search:
        is_a_grid = len(set(counts)) == 1 and not (complete[1:] and configurations.look_drawn)
        return "grid" if is_a_grid and configurations.share_of_the_grid >= 1 else "bayes"
    if len(complete) < _LEAST_FOR_A_MODEL:
        return "grid"
    is_sparse = median(counts) < 2 and configurations.share_of_the_grid < 0.5
    return "bayes" if is_sparse or configurations.look_drawn else "grid"


def _parameters(trials: Sequence[Trial]) -> dict[str, Any]:
    taken: dict[str, dict[str, Any]] = defaultdict(dict)
    for trial in trials:
        for name, value in trial.params.items():
            taken[name][identity(value)] = value
    return {
        name: _entry(name, sorted(values.values(), key=sort_key)) for name, values in taken.items()
    }


def _entry(name: str, values: list[Any]) -> dict[str, Any]:
    try:
        json.dumps(values, allow_nan=False)
    except ValueError:
        raise _refusal(f"{name} has a value that is not finite; give it as text") from None
    if len(values) > _MOST_NUMBERS_LISTED and all(map(fits_axis, values)):
        bounds = {"min": values[0], "max": values[-1]}
        are_whole = all(isinstance(value, int) for value in values)
        if is_logarithmic(values):
            return bounds | {"distribution": f"{'q_' if are_whole else ''}log_uniform_values"}
        return bounds | {"distribution": "int_uniform" if are_whole else "uniform"}
    if len(values) > _MOST_CHOICES:
        raise _refusal(
            f"{name} has {len(values):,} values that are not all numbers, and the limit is "
            f"{_MOST_CHOICES:,}; leave it out, or the runs in which it is no number"
        )
    return {"values": values} if values[1:] else {"value": values[0]}


def _refusal(why: str) -> BadInput:
    return BadInput(Mistake("runs", why))
