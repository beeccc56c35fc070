"""A sweep's jobs, its budget and its ending, as functions of its records."""

import math
from collections.abc import Container, Sequence
from itertools import groupby

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate, Sweep, Trial
from depthsweep.sweeps.domain.states import TRAINED, SweepState, TrialState
from depthsweep.sweeps.spec.model import Spec, spec_of
from depthsweep.trainers.interface import Params


def one_job(spec: Spec, on_gpu: bool, free_slots: float = math.inf) -> bool:
    """Whether a trial's seeds train in one process, and not each in a slot of its own.

    A GPU is filled only by several at once. Early stopping needs them to keep pace with each other.
    """
    out_of_step = spec.stopping is not None and free_slots < spec.first_seeds
    return not spec.trains_replicates_apart and (on_gpu or out_of_step)


def first_seed_leads(spec: Spec) -> bool:
    """A script is stopped early by its first seed, as folds are, so the others may be wasted."""
    return spec.trains_replicates_apart and spec.stopping is not None


def likely_epochs(spec: Spec, params: Params) -> int | None:
    """Guess a script's length from its `epochs` parameter. Only `auto` can bear a wrong one."""
    epochs, rule = params.get("epochs"), spec.stopping
    is_auto = rule and rule.type == "auto" and not spec.metric.step
    return epochs if is_auto and type(epochs) is int else None


def first_waiting_job(
    unfinished: Sequence[Replicate], live: Container[JobId], *, hold_later_seeds: bool
) -> list[Replicate]:
    """The replicates of the first job with no worker. A held one waits for its trial's first."""
    undecided = (
        {replicate.trial for replicate in unfinished if replicate.index == 0}
        if hold_later_seeds
        else ()
    )
    for job, replicates in groupby(
        unfinished, lambda replicate: JobId(replicate.trial, replicate.job)
    ):
        if job not in live and not (job.first_replicate and job.trial in undecided):
            return list(replicates)
    return []


def demand(sweep: Sweep, on_gpu: bool) -> float:
    """How many jobs the sweep could run at once."""
    to_come = math.inf if sweep.planned is None else max(0, sweep.planned - sweep.searched)
    spec = spec_of(sweep)
    jobs_each = 1 if one_job(spec, on_gpu) else spec.first_seeds
    # At least one, since it takes a driver to find that a sweep is over.
    wanted = max(1, sweep.open_jobs + (0 if sweep.closed else to_come * jobs_each))
    return min(wanted, spec.max_concurrent or wanted)


def why_closed(
    spec: Spec, sweep: Sweep, leader: Trial | None, seconds: float, without_gain: int = 0
) -> str | None:
    """Why the search may start no new trial, though it has points left. Running ones finish."""
    if sweep.search_cancelled:
        return "its search was cancelled"
    # The first trial starts however small the time budget is.
    if spec.time_budget is not None and sweep.searched and seconds >= spec.time_budget:
        return f"the time budget of {spec.time_budget:g} s is spent"
    if spec.patience and without_gain >= spec.patience:
        return (
            f"{without_gain} trials in a row brought no gain, and its patience is {spec.patience}"
        )
    objective, target = spec.objective, spec.metric.target
    if leader and target is not None:
        score = objective.score(leader.metrics)
        if score is not None and score <= objective.oriented(target):
            value = objective.oriented(score)
            return f"trial {leader.number} reached the target: {objective.metric} {value:.4g}"
    return None


def only_failures(sweep: Sweep) -> int:
    """How many trials have failed, if no trial has ended in any other way; else 0."""
    return 0 if any(sweep.counts[state] for state in TRAINED) else sweep.counts[TrialState.FAILED]


def ending(
    sweep: Sweep, failure: Trial | None, closed: str | None
) -> tuple[SweepState, str | None]:
    """The end state and reason of a sweep with nothing more to run. `failure` is its first."""
    if failure is not None and (count := only_failures(sweep)):
        which = "its only trial" if count == 1 else f"its first {count} trials"
        return SweepState.FAILED, f"{which} failed; trial {failure.number}: {failure.reason}"
    if sweep.counts[TrialState.DIVERGED] == sum(sweep.counts.values()) > 0:
        return SweepState.FINISHED, "every trial diverged"
    return SweepState.FINISHED, closed
