"""Sorts a sweep's trials into what each variant is measured by, and what it has lost."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import SearchId, Trial, by_group
from depthsweep.sweeps.domain.replicates import ADDED_SEEDS_FAILED
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean

_LONGEST_REASON = 200


@dataclass
class Arm:
    """One variant's results, by the repeat of its search. An untuned variant has one repeat."""

    name: str
    is_tuned: bool
    trials: dict[int, Trial] = field(default_factory=dict)
    """The complete ones that measure it: its only trial, or the reruns of its searches' winners."""
    losses: dict[int, str] = field(default_factory=dict)
    """What went wrong, in words that follow its name, such as `diverged in trial 3`."""
    has_failed: bool = False
    """Whether one of those is a failure, which a retry may mend."""

    @property
    def seeds(self) -> int:
        """How many all of its trials have."""
        return min((len(trial.seeds) for trial in self.trials.values()), default=0)

    def runs(self, metric: str, seeds: int | None = None) -> list[float]:
        return [run for t in self.trials.values() for run in t.metrics.get(metric, [])[:seeds]]

    def observations(self, metric: str, seeds: int | None = None) -> dict[int, float]:
        """By what pairs them: a run by its seed, or a tuned variant's mean by its repeat."""
        values = {k: trial.metrics.get(metric, [])[:seeds] for k, trial in self.trials.items()}
        if self.is_tuned:
            return {repeat: mean(own) for repeat, own in values.items() if own}
        return dict(zip(self.trials[0].seeds, values[0], strict=False)) if values else {}


def arms_of(
    names: Sequence[str],
    trials: Sequence[Trial],
    objective: Objective,
    *,
    is_tuned: bool,
    left_out: Collection[SearchId] = (),
) -> list[Arm]:
    arms = [Arm(name, is_tuned) for name in names]
    reruns = {trial.parent: trial for trial in trials if trial.is_rerun}
    for search, members in by_group(trials).items():
        arm, measured = arms[search.arm], members[0]
        if is_tuned:
            if search in left_out or not reruns:  # The reruns begin once every search has ended.
                continue
            if not (ranked := objective.best_first(members)):
                arm.losses[search.repeat] = "had a search that found no usable trial"
                arm.has_failed |= any(trial.state is TrialState.FAILED for trial in members)
                continue
            if ranked[0].number not in reruns:
                continue
            measured = reruns[ranked[0].number]
        if measured.state is TrialState.COMPLETE:
            arm.trials[search.repeat] = measured
        if loss := _loss(measured, objective):
            arm.losses[search.repeat] = loss
            arm.has_failed |= has_failed(measured)
    return arms


def has_failed(trial: Trial) -> bool:
    return trial.state is TrialState.FAILED or (trial.reason or "").startswith(ADDED_SEEDS_FAILED)


def failure(trial: Trial, reason: str | None) -> str:
    """In words that follow a variant's name."""
    line = (reason or "").removeprefix(ADDED_SEEDS_FAILED).partition("\n")[0]
    return f"failed in trial {trial.number} ({line[:_LONGEST_REASON].rstrip('.')})"


def _loss(trial: Trial, objective: Objective) -> str | None:
    """A mean over the runs that went well would flatter the variant."""
    if trial.state is TrialState.DIVERGED:
        return f"diverged in trial {trial.number}"
    if has_failed(trial):
        return failure(trial, trial.reason)
    if trial.state is TrialState.COMPLETE and (broken := objective.broken_by(trial)):
        return f"broke the constraint on {broken[0].metric} in trial {trial.number}"
    return None
