"""One sweep's decisions while it runs: which job starts, which stops, and when it is over.

All that it knows comes from the ledger, so a start, a resume, a recovery and an extension are the
same thing to it. Whatever executes jobs calls it; it calls nothing that executes them.
"""

import math
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import NotFound, StorageError
from depthsweep.sweeps.domain.hardware import Held, Resources
from depthsweep.sweeps.domain.jobs import STOPS_NEXT, JobId, Report
from depthsweep.sweeps.domain.lineage import FORKED_AT
from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.versus import search_of, seed_of
from depthsweep.sweeps.driver import checkpoints, policy
from depthsweep.sweeps.driver.generations import Generations
from depthsweep.sweeps.driver.kept_outputs import KeptOutputs
from depthsweep.sweeps.driver.learners import Learners
from depthsweep.sweeps.driver.live_jobs import (
    LiveJob,
    Orders,
    by_worker,
    give_orders,
    what_holds_up,
)
from depthsweep.sweeps.driver.messages import MARKER, Job, versions
from depthsweep.sweeps.driver.packing import Packing, may_pack
from depthsweep.sweeps.driver.script_jobs import ScriptJobs
from depthsweep.sweeps.driver.usage import Meter
from depthsweep.sweeps.driver.watchdog import Clock, Watch
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter, Recorded
from depthsweep.sweeps.search.allocation import make_allocators, with_changes
from depthsweep.sweeps.search.folds import why_hopeless
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Outlook

CRASHES_TO_FAIL = 5
_NOTE_SECONDS = 2.0


class Conductor:
    def __init__(
        self,
        writer: DriverWriter,
        resources: Resources,
        storage_url: str,
        checkpoint_seconds: float,
    ) -> None:
        self._writer = writer
        self._db, self._id = writer.db, writer.sweep_id
        self.resources = resources
        self._storage_url = storage_url
        self._checkpoint_seconds = checkpoint_seconds
        self._live: dict[JobId, LiveJob] = {}
        self._draining: Collection[Hashable] = ()
        self._clock, self._meter = Clock(), Meter()
        self._slowest_epoch_seconds: float | None = None
        self.leaving = False
        """Set to have all jobs save and stop, as for a pause that the ledger does not hear of."""
        self.needs_whole_gpu = False
        """Its jobs need a GPU each. They give way, since other resources take another driver."""

        writer.begin()
        self.sweep = reading.sweep(self._db, self._id)
        self._spec = spec = Spec.from_json(self.sweep.spec)
        self._trainer, self.is_script = spec.make_trainer(), spec.is_script
        self._scripts = ScriptJobs(writer)
        self._packing = Packing(resources.gpus > 0 and may_pack(spec))
        self._learners = Learners(self._db, self.sweep, spec)
        self._storage = Storage(storage_url, self._id)
        self._storage.write(MARKER, b"", durable=False)
        self._outputs = KeptOutputs(self._db, self._id, self._storage)
        self._generations = spec.pbt and Generations(writer, self._storage, self._learners.space)
        self._clock_zero = time.monotonic() - self.sweep.seconds
        self._noted_at = 0.0

    @property
    def slots(self) -> int:
        """How many workers may have jobs just now."""
        stopping = (
            self.leaving or self.needs_whole_gpu or self.sweep.state is not SweepState.RUNNING
        )
        return 0 if stopping else self.sweep.slots

    @property
    def over(self) -> bool:
        """Whether this driver's work is done. The sweep's may not be."""
        return not self._live and not self.slots

    def poll(self, workers_overdue: int = 0, draining: Collection[Hashable] = ()) -> Orders:
        """Catch up with the ledger. Raises `Dismissed` if the sweep was cancelled.

        `draining` are the workers whose nodes are about to leave.
        """
        self._draining = draining
        self._refresh()
        for job, live in self._live.items():
            if not live.stalled and (why := live.watch.why_stalled(self._slowest_epoch_seconds)):
                live.stalled = why
                self._writer.running(job, stalled=why)
        due = time.monotonic() - self._noted_at >= _NOTE_SECONDS
        if due or self._meter.workers != self.sweep.workers:
            self.note(workers_overdue)
        halted = self.leaving or self.sweep.state is SweepState.PAUSING
        jobs = list(self._live.values())
        return give_orders(jobs, self.slots, draining, halted=halted, is_script=self.is_script)

    def _refresh(self) -> None:
        try:
            sweep = reading.sweep(self._db, self._id)
        except NotFound as error:
            raise Dismissed("the sweep was deleted") from error
        if not sweep.state.active:
            raise Dismissed(f"the sweep is {sweep.state}")
        if sweep.spec != self.sweep.spec:
            self._spec = Spec.from_json(sweep.spec)
        amended, self.sweep = len(sweep.amendments) > len(self.sweep.amendments), sweep
        if amended:
            self._learners = Learners(self._db, sweep, self._spec)
            stopped = amendments.stopped_trials(sweep.amendments)
            for job, live in self._live.items():
                live.unwanted |= job.trial in stopped
                trial = reading.trial(self._db, self._id, job.trial)
                live.stopper = self._learners.stoppers.of(trial)

    def note(self, workers_overdue: int = 0) -> None:
        """Store how long the sweep has run, what it has used, and what holds it up."""
        self.charge()
        if self.sweep.state.ended:
            return
        self._noted_at = time.monotonic()
        troubles = what_holds_up(self._live.values())
        if workers_overdue:
            troubles.append(f"{workers_overdue} of its jobs wait for {self.resources} to come free")
        closed = self._learners.proposals.used_up or self._why_closed() is not None
        seconds = self._noted_at - self._clock_zero
        waiting_for, workers = next(iter(troubles), None), self._meter.workers
        self._writer.note(seconds=seconds, closed=closed, waiting_for=waiting_for, workers=workers)

    def charge(self) -> None:
        if seconds := self._meter.take():
            self._writer.charge(self.sweep.owner, Held().plus(self.resources, seconds))

    def _why_closed(self) -> str | None:
        if self._learners.points_owed and not self.sweep.search_cancelled:
            return None  # Someone has asked for these.
        has_target = self._spec.metric.target is not None
        leaders = reading.leaders(self._db, self._id, 1) if has_target else []
        seconds = time.monotonic() - self._clock_zero
        stale = self._learners.gains.trials_without() if self._spec.patience else 0
        return policy.why_closed(self._spec, self.sweep, next(iter(leaders), None), seconds, stale)

    def next_job(self, worker: Hashable | None = None) -> Job | None:
        """Start a job on a worker, which by default is an idle one. A busy one may have no room.

        With no job left at all, this ends the sweep.
        """
        if not self._has_room(worker):
            return None
        self._refresh()
        if not self._has_room(worker):
            return None
        busy, found = bool(self._jobs_on(worker)), []
        hopeless = policy.only_failures(self.sweep) >= policy.FAILURES_TO_GIVE_UP
        if not hopeless or (self._generations and self._generations.has_survivors()):
            found = self._waiting(busy) or self._proposed(busy) or self._waiting(busy, held=True)
            found = found or self._allocated()
        elif self._packing.enabled:  # The guilty end first, and those packed with them may be good.
            found = self._waiting(busy)
        if found:
            return self._start(found, worker)
        if not self._live:
            self._end()
        return None

    def _jobs_on(self, worker: Hashable | None) -> list[LiveJob]:
        return [live for live in self._live.values() if live.worker == worker]

    def _has_room(self, worker: Hashable | None) -> bool:
        running = len(self._live)
        if not self.slots or worker in self._draining:
            return False
        if jobs := self._jobs_on(worker):
            return self._packing.has_room(jobs, self.sweep, running)
        busy = by_worker(self._live.values()).keys() - self._draining
        return len(busy) < self.slots and running < (self._spec.max_concurrent or math.inf)

    def _waiting(self, on_busy_worker: bool, *, held: bool = False) -> list[Replicate]:
        """With `held`, also a job that waits for its trial's first seed to be judged."""
        if self._generations:
            closed = self._why_closed() is not None
            drawn = closed or self._is_full or self._learners.proposals.used_up
            return self._generations.waiting(self._live, may_fork=not closed, drawn=drawn)
        if held and self._learners.proposals.on_its_way and not self._why_closed():
            return []
        suspects = self._packing.suspects.keys()
        # A suspect needs a worker to itself, and may not find another once this one is packed.
        for job in () if on_busy_worker else sorted(suspects - self._live.keys()):
            replicates = reading.replicates(self._db, self._id, job.trial)
            if own := [r for r in replicates if r.job == job.first_replicate and not r.state.ended]:
                return own
        taken = suspects | self._live.keys()
        unfinished = reading.open_replicates(self._db, self._id, len(taken) + 1)
        hold = policy.first_seed_leads(self._spec) and not held
        return policy.first_waiting_job(unfinished, taken, hold_later_seeds=hold)

    @property
    def _is_full(self) -> bool:
        return self.sweep.planned is not None and self.sweep.searched >= self.sweep.planned

    def _proposed(self, on_busy_worker: bool) -> list[Replicate]:
        if (
            self._is_full
            or self._why_closed()
            or not (proposal := self._learners.propose(block=not self._live))
        ):
            return []
        spec, free_slots = self._spec, self.slots - len(self._live)
        one_job = policy.one_job(spec, self.resources.gpus > 0, free_slots)
        seeds = replicate_seeds(seed_of(spec.seed, search_of(proposal.draw)), spec.first_seeds)
        self._writer.add_trial(
            proposal.params, proposal.draw, seeds, one_job, len(self.sweep.amendments)
        )
        return self._waiting(on_busy_worker)

    def _allocated(self) -> list[Replicate]:
        if self._live:
            return []
        trials = reading.trials(self._db, self._id)
        one_job = policy.one_job(self._spec, self.resources.gpus > 0)
        for allocator in make_allocators(self._spec, space := self._learners.space):
            asked = list(with_changes(space, trials, allocator.allocate(trials)))
            self._writer.add_seeds(asked, one_job)
            if replicates := self._waiting(on_busy_worker=False):
                return replicates
        return []

    def _start(self, replicates: list[Replicate], worker: Hashable | None) -> Job:
        spec, data, first = self._spec, self.sweep.data, replicates[0]
        trial = self._writer.running(job_id := JobId(first.trial, first.job))
        unjudged = data is not None and spec.validation == 0 and "val" not in data.sizes
        generations = self._generations
        job = Job(
            sweep_id=self._id,
            id=job_id,
            attempt=first.attempt,
            trainer=self._scripts.equip(self._trainer),
            is_script=self.is_script,
            params=generations.params_of(trial) if generations else trial.params,
            seeds=tuple(one.seed for one in replicates),
            several_seeds=spec.varies_seed(
                self.sweep.amendments, first.index, trial.confirms is not None
            ),
            epochs_recorded=first.epochs_done,
            objective=None if unjudged and not spec.folds else spec.objective,
            reading=spec.metric.reading,
            best=spec.metric.best,
            validation=spec.validation,
            folds=spec.folds,
            pause_at=generations.pause_at(trial) if generations else None,
            generation_end=generations.end_of(trial) if generations else None,
            is_fork=bool(generations) and FORKED_AT in trial.details,
            resources=self.resources,
            may_have_gpu=spec.resources.gpus == "auto" and 0 < self.resources.gpus < 1,
            packed=self._packing.shares(job_id),
            alone_until=self._packing.suspects.get(job_id),
            timeout=spec.trial_timeout,
            keep_model=spec.keep_models > 0,
            storage_url=self._storage_url,
            checkpoint_seconds=self._checkpoint_seconds,
            versions=versions(),
        )
        seconds = sum(one.seconds for one in replicates)
        watch = Watch(self._clock, job.seconds_allowed, first.epochs_done, seconds)
        stopper = self._learners.stoppers.of(trial)
        self._live[job_id] = LiveJob(job, worker or job_id, watch, stopper, first.epochs_done)
        self._meter.count(len(by_worker(self._live.values())))
        self._packing.note_company(self._jobs_on(worker or job_id))
        return job

    def reported(self, job: JobId, report: Report) -> bool:
        """Record a job's step. Returns whether the job goes on."""
        live, judge = self._live[job], None
        if report.crash:
            self.crashed(job, report.crash)
            return False
        live.watch.hear(report)
        live.preparing = report.preparing
        if report.preparing:
            return self._goes_on_preparing(live, report)
        live.epoch = max(live.epoch, report.epoch or 0)
        self._packing.hear(live, report)
        live.resumable, live.stalled = report.resumable, None
        if usual := live.watch.epoch_seconds:
            self._slowest_epoch_seconds = max(usual, self._slowest_epoch_seconds or 0.0)
        self.needs_whole_gpu |= report.needs_more_memory and not live.job.packed
        if report.fault:
            self._writer.halt(report.fault)
        if live.stopper:
            total = self._trainer.epochs(params := live.job.params)
            if report.epoch and (total or self._learners.lengths.has_more(params, report)):
                report = replace(report, outlook=Outlook.PLANS_MORE)
            total = total or policy.likely_epochs(self._spec, params)
            judge = partial(live.stopper.judge, job.trial, total_epochs=total)
        ends_fold = report.state is TrialState.COMPLETE and self._spec.drops_folds
        recorded = self._writer.record(
            job, report, judge, self._judge_of(job) if ends_fold else None
        )
        if recorded.job_state is not TrialState.RUNNING:
            self._came_back(job, recorded)
        elif live.stopper:
            live.behind = not job.first_replicate and STOPS_NEXT in recorded.trial.details
            live.stopper.observe(recorded.trial)
        if report.sweep_failure:
            self._writer.fail(report.sweep_failure)
        return job in self._live

    def _judge_of(self, job: JobId) -> Callable[[Sequence[Replicate]], str | None] | None:
        """For its folds. A rerun has all of its own, and so has each search under `versus`."""
        if self._spec.versus or reading.trial(self._db, self._id, job.trial).confirms is not None:
            return None
        leaders = reading.leaders(self._db, self._id, 1)
        return partial(why_hopeless, self._spec.objective, leader=leaders[0]) if leaders else None

    def _goes_on_preparing(self, live: LiveJob, report: Report) -> bool:
        live.resumable = report.resumable
        if report.packages is None or self._scripts.accepts(report.packages):
            return True
        job = live.job.id
        self._came_back(job, self._writer.record(job, Report(state=TrialState.PENDING)))
        return False

    def crashed(self, job: JobId, cause: str, *, out_of_memory: bool = False) -> None:
        """The job's worker is gone."""
        live, limit = self._live[job], CRASHES_TO_FAIL
        if live.job.packed:
            self._packing.suspect(live, out_of_memory=out_of_memory)
        if live.killed or live.job.packed:
            ending = live.killed or Report(state=TrialState.PENDING)
            self._came_back(job, self._writer.record(job, ending))
            return
        reason = f"its worker died {limit} times in a row, perhaps out of memory: {cause}"
        if out_of_memory:
            limit, reason = 1, f"out of memory: {cause}"
        self._came_back(job, self._writer.crashed(job, limit, reason, live.watch.silent_seconds))

    def _came_back(self, job: JobId, recorded: Recorded) -> None:
        del self._live[job]
        self._meter.count(len(by_worker(self._live.values())))
        trial, unused = recorded.trial, recorded.unused_models
        if recorded.job_state.ended and recorded.job_state is not TrialState.FAILED:
            unused.append(checkpoints.folder_of(job))
        if not trial.open_jobs:
            for other in self._live.values():
                other.unwanted |= other.job.id.trial == job.trial
            self._learners.observe(trial)
            if trial.has_model:
                keep, confirmations = self._spec.keep_models, trial.confirms is not None
                unused += self._writer.drop_models(keep, confirmations=confirmations)
        with suppress(StorageError):
            for name in unused:
                self._storage.remove(name)
            if self.is_script and not trial.open_jobs:
                self._outputs.drop_unwanted(self._spec.objective, self._spec.keep_models)

    def _end(self) -> None:
        """The ledger refuses if the sweep has changed since we found that nothing is left."""
        self.note()
        failed = reading.trials(self._db, self._id, states=[TrialState.FAILED], limit=1)
        state, reason = policy.ending(self.sweep, next(iter(failed), None), self._why_closed())
        if self._writer.end(state, reason, self.sweep.revision):
            self.sweep = replace(self.sweep, state=state)
