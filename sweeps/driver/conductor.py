"""One sweep's jobs while it runs: it starts them, records them, and ends the sweep after them.

All that it knows comes from the ledger, so a start, a resume, a recovery and an extension are the
same thing to it. Whatever executes jobs calls it; it calls nothing that executes them.
"""

import math
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.actions import Segment
from depthsweep.sweeps.domain.errors import NotFound, StorageError
from depthsweep.sweeps.domain.hardware import Held, Resources
from depthsweep.sweeps.domain.jobs import STOPS_NEXT, JobId, Report
from depthsweep.sweeps.domain.records import PAUSED_AT, Replicate, Role
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.driver import checkpoints, policy
from depthsweep.sweeps.driver.kept_outputs import KeptOutputs
from depthsweep.sweeps.driver.live_jobs import (
    LiveJob,
    Orders,
    by_worker,
    give_orders,
    what_holds_up,
    what_stopping_waits_for,
)
from depthsweep.sweeps.driver.messages import MARKER, Job, versions
from depthsweep.sweeps.driver.packing import Packing, may_pack
from depthsweep.sweeps.driver.planner import Opening, Planner
from depthsweep.sweeps.driver.retraining import Retraining
from depthsweep.sweeps.driver.running_time import STARTING, RunningTime
from depthsweep.sweeps.driver.script_jobs import ScriptJobs
from depthsweep.sweeps.driver.usage import Meter
from depthsweep.sweeps.driver.watchdog import Watch
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.ledger.job_steps import Judge, Recorded
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers import clock
from depthsweep.trainers.clock import LoopClock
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
        self._clock, self._meter = LoopClock(), Meter()
        self._slowest_epoch_seconds: float | None = None
        self.leaving = False
        """Set to stop all jobs at once, as for a pause `now` that the ledger does not hear of."""

        writer.begin(waiting_for=STARTING)
        self.sweep = reading.sweep(self._db, self._id)
        self._storage = Storage(storage_url, self._id)
        self._planner = Planner(writer, self._storage, self.sweep, on_gpu=resources.gpus > 0)
        spec = self._spec
        self._trainer, self.is_script = spec.make_trainer(), spec.is_script
        self._scripts = ScriptJobs(writer, self._storage)
        self._packing = Packing(resources.gpus > 0 and may_pack(spec))
        self._storage.write(MARKER, b"", durable=False)
        self._outputs = KeptOutputs(self._db, self._id, self._storage)
        self._retraining: Retraining | None = None
        self._running_time = RunningTime(writer, resources, self.sweep.seconds)
        self._has_free_worker = False
        """Whether a worker has asked for a job since the last poll."""
        self._noted_at = 0.0

    @property
    def _spec(self) -> Spec:
        return self._planner.study.spec

    @property
    def needs_whole_gpu(self) -> bool:
        """Its jobs then give way, since other resources take another driver."""
        return self.sweep.whole_gpus and 0 < self.resources.gpus < 1

    def claim_whole_gpus(self) -> None:
        self._writer.claim_whole_gpus()
        self.sweep = replace(self.sweep, whole_gpus=True)

    @property
    def slots(self) -> int:
        """How many workers may have jobs just now."""
        goes_on = self.sweep.state in (SweepState.QUEUED, SweepState.RUNNING)
        return 0 if self.leaving or self.needs_whole_gpu or not goes_on else self.sweep.slots

    @property
    def over(self) -> bool:
        """Whether this driver's work is done. The sweep's may not be."""
        return not self._live and not self.slots

    def poll(self, workers_overdue: int = 0, draining: Collection[Hashable] = ()) -> Orders:
        """Catch up with the ledger. Raises `Dismissed` if the sweep was cancelled.

        `draining` are the workers whose nodes are about to leave.
        """
        self._draining = draining
        self._running_time.observe(has_worker=bool(self._live) or self._has_free_worker)
        self._has_free_worker = False
        self._refresh()
        for job, live in self._live.items():
            if not live.stalled and (why := live.watch.why_stalled(self._slowest_epoch_seconds)):
                live.stalled = why
                self._writer.running(job, stalled=why)
        due = clock.now() - self._noted_at >= _NOTE_SECONDS
        if due or self._meter.workers != self.sweep.workers:
            self.note(workers_overdue)
        pausing = self.sweep.state is SweepState.PAUSING
        at_once = self.leaving or (pausing and self.sweep.pause_now)
        jobs = list(self._live.values())
        return give_orders(jobs, self.slots, draining, pausing=pausing, at_once=at_once)

    def _refresh(self) -> None:
        try:
            sweep = reading.sweep(self._db, self._id)
        except NotFound as error:
            raise Dismissed("the sweep was deleted") from error
        if not sweep.state.active:
            raise Dismissed(f"the sweep is {sweep.state}")
        self.sweep = sweep
        if self._planner.catch_up(sweep):
            stopped = amendments.stopped_trials(sweep.amendments)
            for job, live in self._live.items():
                live.unwanted |= job.trial in stopped
                trial = reading.trial(self._db, self._id, job.trial)
                live.stopper = self._planner.search.stopper_of(trial)

    def note(self, workers_overdue: int = 0) -> None:
        """Store how long the sweep has run, what it has used, and what holds it up."""
        self.charge()
        if self.sweep.state.ended:
            return
        self._noted_at = clock.now()
        troubles = what_holds_up(self._live.values())
        if not self.slots:
            troubles = self._why_still_stopping(troubles)
        if workers_overdue:
            troubles.append(f"waiting for {workers_overdue} more of its workers to start")
        if self._retraining and self._retraining.job in self._live:
            troubles.append(f"training trial {self._retraining.job.trial} again for its files")
        seconds, planner = self._running_time.seconds, self._planner
        closed = planner.search.proposals.used_up or planner.why_closed(seconds) is not None
        waiting_for, workers = next(iter(troubles), None), self._meter.workers
        self._writer.note(seconds=seconds, closed=closed, waiting_for=waiting_for, workers=workers)

    def _why_still_stopping(self, troubles: list[str]) -> list[str]:
        if self.sweep.state is SweepState.PAUSING and self.sweep.pause_now:
            return []
        waiting = what_stopping_waits_for(self._id, self._live.values())
        return ["; ".join([*troubles[:1], waiting])] if waiting else []

    def charge(self) -> None:
        if seconds := self._meter.take():
            self._writer.charge(self.sweep.owner, Held().plus(self.resources, seconds))

    def next_job(self, worker: Hashable | None = None) -> Job | None:
        """Start a job on a worker, which by default is an idle one. A busy one may have no room.

        With no job left at all, this ends the sweep.
        """
        self._has_free_worker = True
        if not self._has_room(worker):
            return None
        self._running_time.observe(has_worker=True)
        self._refresh()
        if not self._has_room(worker):
            return None
        opening = Opening(
            live=self._live.keys(),
            suspects=self._packing.suspects.keys(),
            on_busy_worker=bool(self._jobs_on(worker)),
            free_slots=self.slots - len(self._live),
            seconds=self._running_time.seconds,
        )
        if found := self._planner.next_replicates(opening, is_packing=self._packing.enabled):
            return self._start(found, worker)
        return None if self._live else self._wind_up(worker)

    def _wind_up(self, worker: Hashable | None) -> Job | None:
        """Name the winner, bring back any files that it lacks, and then end the sweep."""
        if self._planner.name_winner():
            return self.next_job(worker)
        needed = Retraining.needed(self._writer, self._storage, self.sweep)
        if needed is None:
            self._end()
            return None
        if not (self._retraining and self._retraining.job == needed.job):
            self._retraining = needed
        return self._start([needed.replicate], worker)

    def _recorder(self, job: JobId) -> DriverWriter | Retraining:
        return (
            self._retraining if self._retraining and self._retraining.job == job else self._writer
        )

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

    def _start(self, replicates: list[Replicate], worker: Hashable | None) -> Job:
        spec, data, first = self._spec, self.sweep.data, replicates[0]
        trial = self._writer.running(job_id := JobId(first.trial, first.job))
        study, space = self._planner.study, self._planner.search.space
        is_retrained = self._recorder(job_id) is self._retraining
        segment = Segment(trial.params) if is_retrained else study.segment(space, trial)
        job = Job(
            sweep_id=self._id,
            id=job_id,
            attempt=first.attempt,
            trainer=self._scripts.equip(self._trainer, trial.number),
            is_script=self.is_script,
            params=segment.params,
            seeds=tuple(replicate.seed for replicate in replicates),
            several_seeds=spec.varies_seed(self.sweep.amendments, first.index, trial.is_rerun),
            epochs_recorded=first.epochs_done,
            unstored=first.unstored,
            objective=spec.objective_on(data),
            reading=spec.metric.reading,
            best=spec.metric.best,
            validation=spec.validation,
            running_statistics=self.sweep.running_statistics,
            fold=spec.replication.fold(first.index),
            pause_at=segment.pause_at,
            generation_end=segment.last_epoch,
            is_fork=trial.role is Role.FORK,
            is_retrained=is_retrained,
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
        seconds = sum(replicate.seconds for replicate in replicates)
        watch = Watch(self._clock, job.seconds_allowed, first.epochs_done, seconds)
        stopper = None if is_retrained else self._planner.search.stopper_of(trial)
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
        live.epoch = 0 if report.starts_over else max(live.epoch, report.epoch or 0)
        self._packing.hear(live, report)
        live.resumable, live.stalled = report.resumable, None
        if usual := live.watch.epoch_seconds:
            self._slowest_epoch_seconds = max(usual, self._slowest_epoch_seconds or 0.0)
        if report.needs_more_memory and not live.job.packed:
            self.claim_whole_gpus()
        if report.fault:
            self._writer.halt(report.fault)
        if live.stopper:
            total = self._trainer.epochs(params := live.job.params)
            if report.epoch and (total or self._planner.search.lengths.has_more(params, report)):
                report = replace(report, outlook=Outlook.PLANS_MORE)
            total = total or policy.likely_epochs(self._spec, params)
            at_epoch = partial(live.stopper.judge, job.trial, total_epochs=total)
            judge = Judge(at_epoch, live.stopper.judge_replicates)
        recorded = self._recorder(job).record(job, report, judge)
        if PAUSED_AT in report.details:
            self._planner.paused(recorded.trial)
        if recorded.job_state is not TrialState.RUNNING:
            self._came_back(job, recorded)
        elif live.stopper:
            live.behind = not job.first_replicate and STOPS_NEXT in recorded.trial.details
            live.stopper.observe(recorded.trial)
        if report.sweep_failure:
            self._writer.fail(report.sweep_failure)
        return job in self._live

    def _goes_on_preparing(self, live: LiveJob, report: Report) -> bool:
        live.resumable = report.resumable
        if report.packages is None or self._scripts.accepts(report.packages, live.job.id.trial):
            return True
        job = live.job.id
        self._came_back(job, self._recorder(job).record(job, Report(state=TrialState.PENDING)))
        return False

    def crashed(self, job: JobId, cause: str, *, out_of_memory: bool = False) -> None:
        """The job's worker is gone."""
        live, limit = self._live[job], CRASHES_TO_FAIL
        if live.job.packed:
            self._packing.suspect(live, out_of_memory=out_of_memory)
        if live.killed or live.job.packed:
            ending = live.killed or Report(state=TrialState.PENDING)
            self._came_back(job, self._recorder(job).record(job, ending))
            return
        reason = f"its worker died {limit} times in a row, perhaps out of memory: {cause}"
        if out_of_memory:
            limit, reason = 1, f"out of memory: {cause}"
        self._came_back(
            job, self._recorder(job).crashed(job, limit, reason, live.watch.silent_seconds)
        )

    def _came_back(self, job: JobId, recorded: Recorded) -> None:
        del self._live[job]
        self._meter.count(len(by_worker(self._live.values())))
        trial, unused = recorded.trial, recorded.unused_models
        if recorded.job_state.ended and recorded.job_state is not TrialState.FAILED:
            unused.append(checkpoints.folder_of(job))
        if not trial.open_jobs:
            for other in self._live.values():
                other.unwanted |= other.job.id.trial == job.trial
            self._planner.ended(trial)
            if trial.has_model:
                unused += self._writer.drop_models(self._spec.keep_models, reruns=trial.is_rerun)
        with suppress(StorageError):
            for name in unused:
                self._storage.remove(name)
            if self.is_script and not trial.open_jobs:
                self._outputs.drop_unwanted(self._spec.objective, self._spec.keep_models, job.trial)

    def _end(self) -> None:
        """The ledger refuses if the sweep has changed since we found that nothing is left."""
        self.note()
        failed = reading.trials(self._db, self._id, states=[TrialState.FAILED], limit=1)
        closed = self._planner.why_closed(self._running_time.seconds)
        state, reason = policy.ending(self.sweep, next(iter(failed), None), closed)
        if self._writer.end(state, reason, self.sweep.revision):
            self.sweep = replace(self.sweep, state=state)
