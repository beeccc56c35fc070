"""Signs that a sweep's ranking does not mean what it seems to."""

from collections import Counter
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.advice import TRY
from depthsweep.sweeps.domain.records import Sweep, Trial, by_group
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers.interface import (
    FLAW,
    LEFTOVER_FILES,
    OUTSIDE_FILES,
    UNCHECKED_RESUME,
    UNREAD_PARAMETERS,
    UNSOUND,
)
from depthsweep.trainers.script.details import PINNED_SEED

_EXPLODED = 1e4
"""A script's loss that is so many times the best trial's, and above that many, has exploded."""
_FINISHED_TO_CHECK_STOPPING = 3
_STOPPED_TO_MATTER = 5
_FROM_A_FILE = " If it reads its settings from a file, name that file in `config:`."


def on_test_data(sweep: Sweep) -> bool:
    spec = spec_of(sweep)
    return any(goal.on_test_data for goal in spec.metrics or [spec.metric])


def flaws(sweep: Sweep, trials: Sequence[Trial]) -> dict[int, str]:
    """By number, the complete trials that learnt nothing or whose loss exploded."""
    metric, complete = scope.objective(sweep).metric, scope.best_first(sweep, trials)
    found = {t.number: t.details[FLAW] for t in trials if FLAW in t.details and t.state.ended}
    if complete and "loss" in metric:
        limit = _EXPLODED * max(1.0, abs(mean(complete[0].metrics[metric])))
        for trial in complete:
            if (worst := max(map(abs, trial.metrics[metric]))) > limit:
                found.setdefault(trial.number, f"it exploded: {metric} is {worst:.3g}")
    return dict(sorted(found.items()))


def unchecked_stopping(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    """A trial that starts fast can have all others stopped, and then nothing shows the mistake."""
    spec = spec_of(sweep)
    if not (sweep.state.ended and spec.stopping) or spec.folds:
        return None
    judged = scope.left_to_the_search(sweep, trials)
    searches = list(by_group(judged).values()) or [judged]
    thin = [
        states
        for states in (Counter(trial.state for trial in search) for search in searches)
        if 0 < states[TrialState.COMPLETE] < _FINISHED_TO_CHECK_STOPPING
        and states[TrialState.PRUNED] >= _STOPPED_TO_MATTER
    ]
    if not thin:
        return None
    complete, pruned = thin[0][TrialState.COMPLETE], thin[0][TrialState.PRUNED]
    how_few = (
        f"fewer than {_FINISHED_TO_CHECK_STOPPING} trials finish in {len(thin)} of the "
        f"{len(searches)} searches"
        if len(searches) > 1
        else f"only {complete} of {complete + pruned} trials finish"
    )
    return (
        f"Early stopping let {how_few}, too few to show that early epochs predict the last. "
        "A larger `early_terminate.min_iter` stops later."
    )


def unread_parameters(trials: Sequence[Trial]) -> list[str]:
    """Those that vary, and that no complete trial's script has read."""
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    if not any(UNREAD_PARAMETERS in trial.details for trial in complete):
        return []

    def is_unread(name: str) -> bool:
        """A nested parameter is read with its group."""
        having = [
            (t, key) for t in complete for key in t.params if f"{name}.".startswith(f"{key}.")
        ]
        unread = [key in trial.details.get(UNREAD_PARAMETERS, ()) for trial, key in having]
        return bool(unread) and all(unread)

    return list(filter(is_unread, scope.differing(scope.searched(trials))))


def took_no_parameters(trials: Sequence[Trial]) -> bool:
    return [] != unread_parameters(trials) == scope.differing(scope.searched(trials))


def pinned_seed(trials: Sequence[Trial]) -> str | None:
    lines = [trial.details[PINNED_SEED] for trial in trials if PINNED_SEED in trial.details]
    if not lines:
        return None
    return (
        f"The script pins its seed (`{lines[0]}`), so further seeds would only copy a run, and "
        "there is no telling whether any difference is real. Set `reseed: true` to vary it."
    )


def doubts_about_files(trials: Sequence[Trial]) -> Iterator[str]:
    def named(detail: str) -> str:
        names = dict.fromkeys(name for trial in trials for name in trial.details.get(detail, ()))
        return ", ".join(list(names)[:3])

    if names := named(LEFTOVER_FILES):
        yield (
            f"Runs read {names}, which the project had at submission, and then wrote over it. If "
            "an earlier run left that file, they all resumed from it: remove it and sweep again."
        )
    if resumed := [str(trial.number) for trial in trials if UNCHECKED_RESUME in trial.details]:
        yield (
            f"After a break, the script went on from its own files in trial {', '.join(resumed)}. "
            "It numbers no epochs, so there is no telling whether it trained only the rest."
        )
    if names := named(OUTSIDE_FILES):
        yield (
            f"Runs wrote over each other's {names}, so it holds only the last one's. Give the "
            "script a relative path or ${model_dir}, or list it under `shared`."
        )


def _is_unsound(trial: Trial) -> bool:
    """Not once a retry has cleared the reason."""
    return UNSOUND in trial.details and trial.details[UNSOUND] in (trial.reason or "")


def why_no_winner(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    """For a script that seems not to have taken its parameters."""
    search, objective = scope.searched(trials), scope.objective(sweep)
    if not spec_of(sweep).is_script:
        return None
    for trial in trials:
        if _is_unsound(trial):
            return f"There is no winner: in trial {trial.number}, {trial.details[UNSOUND]}."
    complete = objective.best_first(search)
    # A trial that was stopped or diverged shows that the parameters have an effect.
    others = any(trial.state in (TrialState.PRUNED, TrialState.DIVERGED) for trial in search)
    others |= any(map(objective.broken_by, search)) or len({*map(objective.scores, complete)}) > 1
    if len(complete) > 1 and not others and len(set(map(objective.rank_key, complete))) == 1:
        value = objective.oriented(objective.score(complete[0].metrics) or 0.0)
        return (
            f"There is no winner: all {len(complete)} complete trials gave the same result, "
            f"{objective.metric} {value:.4g}. The script may not have taken its parameters; "
            f"{TRY} shows what it is given.{_FROM_A_FILE}"
        )
    if took_no_parameters(trials):
        unread = unread_parameters(trials)
        return (
            f"There is no winner: the script never read {', '.join(unread)} from wandb.config or "
            f"from its arguments, so every trial trained the same thing.{_FROM_A_FILE}"
        )
    return None
