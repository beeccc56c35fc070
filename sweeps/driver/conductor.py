"""One sweep's decisions while it runs: which trial starts, which stops, and when it is over.

All that it knows comes from the ledger, so a start, a resume, a recovery and an extension are the
same thing to it. Whatever executes trials calls it; it calls nothing that executes them.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Epoch, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.driver import checkpoints, policy
from depthsweep.sweeps.driver.messages import MARKER, Job, Report, Signal, versions
from depthsweep.sweeps.driver.runner import timed_out
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.scheduling.sharing import Resources
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.stopping import Stopper
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage, StorageError

CRASHES_TO_FAIL = 5
_NOTE_SECONDS = 2.0
_PATIENCE_SECONDS = 20.0


@dataclass
class _Live:
    """A trial that has been handed out and has not come back."""

    job: Job
    judged: bool
    issued_at: float
    started_at: float | None = None
    resumable: bool = True


class Conductor:
    def __init__(
        self, progress: DriverWriter, need: Resources, storage_url: str, checkpoint_seconds: float
    ) -> None:
        self._progress = progress
        self._db, self._id = progress.db, progress.sweep_id
        self.need = need
        self._storage_url = storage_url
        self._checkpoint_seconds = checkpoint_seconds
        self._live: dict[int, _Live] = {}
        self._used_up = False
        self._done = False
        self.leaving = False
        """Set to have all trials save and stop, as for a pause that the ledger does not hear of."""
        self.crowded = False
        """Its trials need a GPU each. They give way, since another need takes another driver."""

        progress.begin()
        self.sweep = reading.sweep(self._db, self._id)
        self._spec = Spec.from_json(self.sweep.spec)
        self._trainer = self._spec.make_trainer()
        searched = [t for t in reading.trials(self._db, self._id) if t.confirms is None]
        # Trials that are being given more seeds count as pending, but they have worked.
        self._has_worked = any(trial.seeds_done for trial in searched)
        self._search = Search(self._spec, self.sweep.data, searched, self._prior())
        self._stopper = Stopper(self._spec, self._judged_epochs({t.number for t in searched}))
        self._storage = Storage(storage_url, self._id)
        self._storage.write(MARKER, b"")
        self._clock_zero = time.monotonic() - self.sweep.seconds
        self._noted_at = 0.0

    def _prior(self) -> list[Trial]:
        earlier = self._spec.warm_start
        return (
            [t for t in reading.trials(self._db, earlier) if t.confirms is None] if earlier else []
        )

    def _judged_epochs(self, numbers: set[int]) -> list[Epoch]:
        if self._spec.early_terminate is None:
            return []
        return [
            e for e in reading.epochs(self._db, self._id, first_replicate=0) if e.trial in numbers
        ]

    @property
    def idle(self) -> bool:
        return not self._live

    @property
    def _slots(self) -> int:
        halted = self.leaving or self.crowded or self.sweep.state is not SweepState.RUNNING
        return 0 if halted else self.sweep.slots

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def poll(self) -> tuple[dict[int, Signal], list[int]]:
        """Catch up with the ledger. Raises `Dismissed` if the sweep was cancelled.

        Returns the signals for started trials that must make room, and the trials that are taken
        back before they start.
        """
        self._refresh()
        if time.monotonic() - self._noted_at >= _NOTE_SECONDS:
            self._note()
        halted = self.leaving or self.sweep.state is SweepState.PAUSING
        # Least to lose first: not started, then those that can resume, latest started first.
        order = sorted(
            self._live.values(),
            key=lambda live: (live.started_at is not None, not live.resumable, -live.issued_at),
        )
        excess = order[: max(0, len(order) - self._slots)]
        withdrawn = [live.job.number for live in excess if live.started_at is None]
        for number in withdrawn:
            del self._live[number]
        signal = Signal.STOP if halted else Signal.YIELD
        return {live.job.number: signal for live in excess if live.started_at}, withdrawn

    def _refresh(self) -> None:
        try:
            sweep = reading.sweep(self._db, self._id)
        except NotFound as error:
            raise Dismissed("the sweep was deleted") from error
        if not sweep.state.active:
            raise Dismissed(f"the sweep is {sweep.state}")
        if sweep.spec != self.sweep.spec:
            self._spec = Spec.from_json(sweep.spec)
        self.sweep = sweep

    def _note(self) -> None:
        self._noted_at = now = time.monotonic()
        stuck = sum(
            live.started_at is None and now - live.issued_at > _PATIENCE_SECONDS
            for live in self._live.values()
        )
        waiting_for = f"{stuck} of its trials wait for {self.need} to come free" if stuck else None
        closed = self._used_up or self._why_closed() is not None
        self._progress.note(seconds=self._seconds, closed=closed, waiting_for=waiting_for)

    def _why_closed(self) -> str | None:
        has_target = self._spec.metric.target is not None
        leaders = reading.leaders(self._db, self._id, 1) if has_target else []
        # The first trial starts however small the time budget is.
        seconds = self._seconds if self.sweep.searched else 0.0
        return policy.why_closed(self._spec, next(iter(leaders), None), seconds)

    def next_job(self) -> Job | None:
        """The trial to start now, if there is one and there is room for it."""
        self._done = False
        if len(self._live) >= self._slots:
            return None
        self._refresh()
        if len(self._live) >= self._slots:
            return None
        trial = None
        if self._has_worked or policy.only_failures(self.sweep) < policy.FAILURES_TO_GIVE_UP:
            trial = self._unfinished() or self._proposed() or self._follow_up()
        if trial is None:
            self._done = self.idle
            return None
        job = self._job(trial)
        judged = trial.confirms is None and not trial.seeds_done
        self._live[trial.number] = _Live(job, judged, issued_at=time.monotonic())
        return job

    def _unfinished(self) -> Trial | None:
        states, limit = [TrialState.PENDING], len(self._live) + 1
        pending = reading.trials(self._db, self._id, states=states, limit=limit)
        return next((trial for trial in pending if trial.number not in self._live), None)

    def _proposed(self) -> Trial | None:
        full = self.sweep.planned is not None and self.sweep.searched >= self.sweep.planned
        if full or self._used_up or self._why_closed():
            return None
        proposal = self._search.propose()
        if proposal is None:
            self._used_up = True
            return None
        seeds = policy.replicate_seeds(self._spec.seed, self._spec.seeds)
        return self._progress.add_trial(proposal.params, proposal.draw, seeds)

    def _follow_up(self) -> Trial | None:
        """Once the search is over: seeds that were added, then reruns of the leaders."""
        if not self.idle:
            return None
        spec = self._spec
        self._progress.add_seeds(policy.replicate_seeds(spec.seed, spec.seeds))
        if spec.confirm and not self._unfinished():
            leaders = reading.leaders(self._db, self._id, spec.confirm.top)
            seeds = policy.replicate_seeds(spec.seed, spec.confirm.seeds, fresh=True)
            self._progress.add_confirmations(leaders, seeds)
        return self._unfinished()

    def _job(self, trial: Trial) -> Job:
        spec, data, first = self._spec, self.sweep.data, trial.seeds_done
        recorded = trial.epochs_done
        if first:
            added = reading.epochs(self._db, self._id, number=trial.number, first_replicate=first)
            recorded = len(added)
        unjudged = data is not None and spec.validation == 0 and "val" not in data.sizes
        return Job(
            sweep_id=self._id,
            number=trial.number,
            trainer=self._trainer,
            params=trial.params,
            seeds=tuple(trial.seeds[first:]),
            first_replicate=first,
            epochs_recorded=recorded,
            metric=None if unjudged else spec.metric.name,
            goal=spec.metric.goal,
            validation=spec.validation,
            cpus=self.need.cpus,
            gpus=self.need.gpus,
            may_have_gpu=spec.resources.gpus == "auto" and 0 < self.need.gpus < 1,
            timeout=spec.trial_timeout,
            keep_model=spec.keep_models > 0 and trial.model is None,
            storage_url=self._storage_url,
            checkpoint_seconds=self._checkpoint_seconds,
            versions=versions(),
        )

    def started(self, number: int) -> None:
        self._progress.start(number)
        self._live[number].started_at = time.monotonic()

    def reported(self, number: int, report: Report) -> bool:
        """Record a trial's step. Returns whether the trial goes on."""
        live = self._live[number]
        live.resumable = report.resumable
        self.crowded |= report.crowded
        state, reason = report.state, report.reason
        if live.judged and report.epoch is not None and report.epoch > live.job.epochs_recorded:
            total = self._trainer.epochs(live.job.params)
            verdict = self._stopper.judge(number, report.epoch, report.metrics, total)
            if verdict and state is TrialState.RUNNING:
                state, reason = TrialState.PRUNED, verdict
        if report.fault:
            self._progress.halt(report.fault)
        trial = self._progress.record(
            number,
            epoch=report.epoch,
            metrics=report.metrics,
            seconds=report.seconds,
            details=report.details,
            state=state,
            reason=reason,
            final=report.final,
            model=report.model,
        )
        if state is not TrialState.RUNNING:
            self._came_back(trial)
        return state is TrialState.RUNNING

    def crashed(
        self, number: int, cause: str, *, out_of_memory: bool = False, hung: bool = False
    ) -> None:
        """The trial's worker is gone."""
        if out_of_memory:
            limit, reason = 1, f"out of memory: {cause}"
        elif hung:
            limit, reason = 1, timed_out(self._live[number].job)
        else:
            limit = CRASHES_TO_FAIL
            reason = f"its worker died {limit} times in a row, perhaps out of memory: {cause}"
        self._came_back(self._progress.crashed(number, limit, reason))

    def _came_back(self, trial: Trial) -> None:
        del self._live[trial.number]
        if not trial.state.ended:
            return
        if trial.confirms is None:
            self._search.observe(trial)
        stale = [checkpoints.folder_of(trial.number)]
        if trial.model:
            confirmations = trial.confirms is not None
            stale += self._progress.drop_models(self._spec.keep_models, confirmations=confirmations)
        with suppress(StorageError):
            for name in stale:
                self._storage.remove(name)

    def conclude(self) -> None:
        """End the sweep if there was nothing more to run. If not, the next driver has it."""
        self._note()
        if self._done:
            failed = reading.trials(self._db, self._id, states=[TrialState.FAILED], limit=1)
            state, reason = policy.ending(self.sweep, next(iter(failed), None), self._why_closed())
            self._progress.end(state, reason, seen=self.sweep.spec)
