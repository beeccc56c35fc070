"""Finds the replicates that train next, and carries out what the sweep's study asks for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.actions import Action, Continue, Fork, Rerun, Stop
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate, Sweep, Trial
from depthsweep.sweeps.domain.states import UNFINISHED, TrialState
from depthsweep.sweeps.driver import checkpoints, policy
from depthsweep.sweeps.driver.search_state import SearchState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.search.failures import FAILURES_TO_SUSPECT
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.kinds import study_of


class Opening(NamedTuple):
    """The place that a job is wanted for."""

    live: Collection[JobId]
    suspects: Collection[JobId]
    """Jobs that must have a worker to themselves."""
    on_busy_worker: bool
    free_slots: int
    seconds: float
    """How long the sweep has run."""


class Planner:
    def __init__(self, writer: DriverWriter, storage: Storage, sweep: Sweep, on_gpu: bool) -> None:
        self._writer, self._db, self._id = writer, writer.db, sweep.id
        self._storage, self._on_gpu = storage, on_gpu
        self._sweep, self.study = sweep, study_of(sweep)
        self.search = SearchState(self._db, sweep, self.study)
        unfinished = reading.trials(self._db, self._id, states=UNFINISHED)
        self._paused = {trial.number for trial in unfinished if trial.paused_at}
        """The trials that wait for the study to let them continue."""
        self._has_trained = bool(self._paused)
        """A trial that has reached a pause shows that the code works, though none is complete."""
        self._trials: dict[int, Trial] = {}
        self._failures_judged, self._are_failures_general = 0, False
        self._missed_an_amendment = False
        """The ledger refused a proposal for that reason, so the search is not over."""

    def catch_up(self, sweep: Sweep) -> bool:
        """Returns whether the sweep was amended, which rebuilds its search."""
        before, self._sweep = self._sweep, sweep
        self._missed_an_amendment = False
        if sweep.spec != before.spec:
            self.study = study_of(sweep)
        if is_amended := len(sweep.amendments) > len(before.amendments):
            self.search, self._failures_judged = SearchState(self._db, sweep, self.study), 0
        return is_amended

    def why_closed(self, seconds: float) -> str | None:
        """Why the search may start no new trial, though it has points left."""
        spec, sweep = self.study.spec, self._sweep
        if self.search.points_owed:
            return None  # Someone has asked for these.
        has_target = spec.metric.target is not None
        leaders = reading.leaders(self._db, self._id, 1) if has_target else []
        without_gain = self.search.patience.trials_without() if spec.patience else 0
        return policy.why_closed(spec, sweep, next(iter(leaders), None), seconds, without_gain)

    def next_replicates(self, opening: Opening, *, is_packing: bool) -> list[Replicate]:
        """Unfinished work comes first, then the search's next point, then the study's decisions."""
        if self._is_hopeless():
            # Finish packed jobs before giving up: one bad neighbour may have caused the failures.
            return self._waiting(opening) if is_packing else []
        return (
            self._waiting(opening)
            or self._proposed(opening)
            or self._waiting(opening, held=True)
            or self._decided(opening)
        )

    def paused(self, trial: Trial) -> None:
        self._paused.add(trial.number)
        self._has_trained = True

    def ended(self, trial: Trial) -> None:
        """The trial has no more jobs for now."""
        self.search.observe(trial)
        if self._sweep.winner is None or not (best := self._sweep.best):
            return
        # Added seeds may undo what the winner won by, and its own rerun takes its place.
        if trial.number in (best.number, best.parent) or trial.is_rerun:
            self.name_winner()

    def name_winner(self) -> bool:
        """Returns whether that changed the ledger."""
        winner = self.study.winner(self._all_trials())
        return self._writer.name_winner(winner)

    def _all_trials(self) -> list[Trial]:
        """In the order of their numbers. Only those that changed since the last call are read."""
        seen = max((trial.revision for trial in self._trials.values()), default=None)
        changed = reading.trials(self._db, self._id, changed_since=seen)
        self._trials |= {trial.number: trial for trial in changed}
        return list(self._trials.values())

    def _is_hopeless(self) -> bool:
        """Whether every trial has failed, and the parameters cannot be the cause."""
        count = policy.only_failures(self._sweep)
        if count < FAILURES_TO_SUSPECT or self._has_trained:
            return False
        if count != self._failures_judged:
            first = amendments.steered_since(self._sweep.amendments)
            failed = reading.trials(self._db, self._id, states=[TrialState.FAILED], after=first - 1)
            self._are_failures_general = self.search.coverage.is_complete(failed)
            self._failures_judged = count
        return self._are_failures_general

    def _waiting(self, opening: Opening, *, held: bool = False) -> list[Replicate]:
        """With `held`, also a job that waits for its trial's first seed to be judged."""
        if held and self.search.proposals.on_its_way and not self.why_closed(opening.seconds):
            return []
        taken = {*opening.live, *(JobId(number, 0) for number in self._paused)}
        # A suspect needs a worker to itself, and may not find another once this one is packed.
        for job in () if opening.on_busy_worker else sorted({*opening.suspects} - taken):
            replicates = reading.replicates(self._db, self._id, job.trial)
            if unended := [
                r for r in replicates if r.job == job.first_replicate and not r.state.ended
            ]:
                return unended
        taken.update(opening.suspects)
        unfinished = reading.open_replicates(self._db, self._id, len(taken) + 1)
        hold = policy.first_seed_leads(self.study.spec) and not held
        return policy.first_waiting_job(unfinished, taken, hold_later_seeds=hold)

    def _proposed(self, opening: Opening) -> list[Replicate]:
        sweep = self._sweep
        is_full = sweep.planned is not None and sweep.searched >= sweep.planned
        if is_full or self.why_closed(opening.seconds):
            return []
        if not (proposal := self.search.propose(block=not opening.live)):
            return []
        added = self._writer.add_trial(
            proposal.params,
            proposal.draw,
            self.study.first_seeds(proposal.group),
            policy.one_job(self.study.spec, self._on_gpu, opening.free_slots),
            group=proposal.group,
            amendments=len(sweep.amendments),
        )
        self._missed_an_amendment = added is None
        return self._waiting(opening)

    def _decided(self, opening: Opening) -> list[Replicate]:
        if opening.live or self._missed_an_amendment:
            return []
        trials = self._all_trials()
        closed = self.why_closed(opening.seconds) is not None
        for actions in self.study.next(self.search.space, trials, closed=closed):
            self._carry_out(actions, first_number=len(trials))
            if replicates := self._waiting(opening):
                if any(isinstance(action, Rerun) for action in actions):
                    self.name_winner()  # A rerun may settle the winner, or put it in doubt.
                return replicates
        return []

    def _carry_out(self, actions: Sequence[Action], first_number: int) -> None:
        # The copies come first, so that no fork is ever without its checkpoint.
        forks = (action for action in actions if isinstance(action, Fork))
        inherited = {
            number: checkpoints.hand_down(self._storage, JobId(fork.parent, 0), JobId(number, 0))
            for number, fork in enumerate(forks, first_number)
        }
        self._writer.carry_out(actions, policy.one_job(self.study.spec, self._on_gpu), inherited)
        for action in actions:
            if isinstance(action, Stop):
                self._storage.remove(checkpoints.folder_of(JobId(action.trial, 0)))
            if isinstance(action, Stop | Continue):
                self._paused.discard(action.trial)
