"""Counts what a change to a sweep runs, and says so in the same words before and after it."""

from collections import Counter
from dataclasses import dataclass, field

from depthsweep.service.presentation.outcomes import Outcome
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.analysis.validity import pinned_seed
from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.records import SearchId, Sweep
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.workload import Workload
from depthsweep.sweeps.driver import policy
from depthsweep.sweeps.search.patience import PatienceTracker
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.kinds import study_of


@dataclass(frozen=True, kw_only=True)
class _Work:
    """What a sweep has yet to run."""

    new_trials: int = 0
    is_open_ended: bool = False
    """Whether trials follow those until the time budget is spent."""
    unfinished_trials: int = 0
    seeds: Counter[int] = field(default_factory=Counter)
    """By complete trial."""
    reruns: int = 0
    runs: int = 0
    at_most: bool = False
    why_closed: str | None = None
    """Why the search starts no trials, though it has some left."""


def outcome_of(before: Workload, after: Workload, *, is_done: bool) -> Outcome:
    old, new = _work_left(before), _work_left(after)
    has_new_time = before.sweep.spec.get("time_budget") != after.sweep.spec.get("time_budget")
    is_open_ended = new.is_open_ended and (has_new_time or not old.is_open_ended)
    seeds = new.seeds - old.seeds
    outcome = Outcome(
        text="",
        new_trials=None if is_open_ended else new.new_trials - old.new_trials,
        resumed_trials=new.unfinished_trials - old.unfinished_trials,
        added_seeds=seeds.total(),
        reruns=max(0, new.reruns - old.reruns),
        runs=None if is_open_ended else new.runs - old.runs,
        at_most=new.at_most,
    )
    noun = study_of(after.sweep).spec.replication.noun.removesuffix("s")
    what, is_running = _parts(outcome, seeds, noun), not before.sweep.state.ended
    if outcome.new_trials and outcome.new_trials < 0:
        fewer = _count(-outcome.new_trials, "planned trial")
        sentences = [f"{'Dropped' if is_done else 'This will drop'} {fewer}."]
        what = _parts(outcome.model_copy(update={"new_trials": 0}), seeds, noun)
        sentences += [f"It adds {listed(what)}."] if what else []
    elif what:
        total = f": {'up to ' if new.at_most else ''}{_count(outcome.runs or 0, 'run')} in all"
        start = "Queued" if is_done else "This will run"
        sentences = [f"{start} {listed(what)}{'' if is_open_ended else total}."]
    else:
        nothing = "no runs to those that are planned" if is_running else "no runs"
        sentences = [f"{'Changed. That added' if is_done else 'This will add'} {nothing}."]
    outcome.text = " ".join([*sentences, *_remarks(before.sweep, after.sweep, new)])
    return outcome


def _work_left(workload: Workload) -> _Work:
    sweep, trials = workload.sweep, workload.trials
    if sweep.state.ended:
        return _Work()
    study, searched = study_of(sweep), scope.searched(trials)
    spec = study.spec
    space = Space(spec, spec.make_trainer(), sweep.data)
    room = None if sweep.planned is None else max(0, sweep.planned - sweep.searched)
    why_closed = None if room == 0 else _why_closed(workload)
    if room is not None and not why_closed:
        new_trials = room
    elif amendments.owes_points(sweep.amendments, sweep.search_cancelled):
        new_trials = Draws(space, searched).count()[0]
    else:
        new_trials = 0
    is_open_ended = room is None and not why_closed
    further = study.further_runs(space, workload, MAX_TRIALS if is_open_ended else new_trials)
    runs = Counter(workload.unfinished) + Counter(further.seeds)
    unfinished = [trial for trial in trials if not trial.state.ended]
    of_new_trials = new_trials * len(study.first_seeds(SearchId(0, 0)))
    has_limits = spec.time_budget or spec.patience or spec.metric.target is not None
    may_stop_early = (spec.stopping or spec.drops_folds) and (new_trials or unfinished)
    return _Work(
        new_trials=new_trials,
        is_open_ended=is_open_ended,
        unfinished_trials=len(scope.searched(unfinished)),
        seeds=+Counter(
            {t.number: runs[t.number] for t in trials if t.state is TrialState.COMPLETE}
        ),
        reruns=further.reruns + sum(runs[t.number] for t in unfinished if t.is_rerun),
        runs=runs.total() + of_new_trials + further.seeds_of_new_trials + further.reruns,
        at_most=bool(
            further.at_most
            or may_stop_early
            or (has_limits and new_trials and not why_closed)
            or pinned_seed(trials)
        ),
        why_closed=why_closed,
    )


def _why_closed(workload: Workload) -> str | None:
    sweep, searched = workload.sweep, scope.searched(workload.trials)
    spec = study_of(sweep).spec
    leader = next(iter(spec.objective.best_first(searched)), None)
    patience = PatienceTracker(spec.objective, searched, amendments.patient_since(sweep.amendments))
    without_gain = patience.trials_without() if spec.patience else 0
    return policy.why_closed(spec, sweep, leader, sweep.seconds, without_gain)


def _parts(outcome: Outcome, seeds: Counter[int], noun: str) -> list[str]:
    parts = []
    if outcome.new_trials is None:
        parts.append("new trials for as long as the time budget lasts")
    elif outcome.new_trials:
        parts.append(_count(outcome.new_trials, "new trial"))
    if outcome.resumed_trials:
        parts.append(_count(outcome.resumed_trials, "cancelled trial"))
    if len(seeds) > 1 and len(amounts := set(seeds.values())) == 1:
        parts.append(f"{_count(amounts.pop(), f'more {noun}')} for each of {len(seeds):,} trials")
    elif seeds:
        parts.append(f"{_count(seeds.total(), f'more {noun}')} for {_count(len(seeds), 'trial')}")
    if outcome.reruns:
        parts.append(f"{_count(outcome.reruns, 'rerun')} of the best trials")
    return parts


def _remarks(before: Sweep, after: Sweep, work: _Work) -> list[str]:
    remarks = []
    if after.search_cancelled and work.why_closed:
        remarks.append("The search stays cancelled.")
    elif work.why_closed:
        remarks.append(f"The search stays closed, since {work.why_closed}.")
    elif before.search_cancelled and not after.search_cancelled:
        remarks.append("The cancelled search goes on.")
    made = after.amendments[len(before.amendments) :]
    if amendments.changed_parameters(made) and not before.state.ended:
        remarks.append("Trials that start from now on get the new values.")
    if after.state in (SweepState.PAUSED, SweepState.PAUSING):
        remarks.append("Nothing starts until the sweep is resumed.")
    return remarks


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
