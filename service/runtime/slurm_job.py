"""The process of a Slurm job: it starts Ray across the job's nodes, and runs one sweep there."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from depthsweep.service.api.subprocess_call import call_in_subprocess
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import turns
from depthsweep.service.home.loans import Loan
from depthsweep.service.slurm import allocation, commands, mailbox, requeuing
from depthsweep.service.slurm.allocation import Run
from depthsweep.service.slurm.requeuing import Next
from depthsweep.service.submission import submission
from depthsweep.service.supervisor import chores
from depthsweep.service.supervisor.job_supervisor import JobSupervisor
from depthsweep.sweeps.domain.errors import BadInput, Conflict, SweepError, Unavailable
from depthsweep.sweeps.ledger import control, lending, outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.processes.signals import set_from_handler
from depthsweep.sweeps.spec.model import spec_of

_POLL_SECONDS, _ASK_SLURM_SECONDS = 0.5, 120.0
_TURN_SECONDS, _JOINING_SECONDS, _LEAVING_SECONDS = 300.0, 600.0, 15.0
_TIME_LIMIT = "its time limit is near"

Say = Callable[[str], None]
OpenApi = Callable[[Settings, Database], AbstractContextManager[mailbox.Answerer]]


def run_job(settings: Settings, sweep_id: str, open_api: OpenApi, say: Say) -> None:
    """Until the sweep has ended or is paused, or until the job has to leave its nodes."""
    if not (run := Run.of_this_process()):
        raise Conflict("this is the command of a Slurm job; `depthsweep run --slurm` submits one")
    loan, stops = Loan(settings, sweep_id), _Signals()
    if not (record := loan.record()):
        say(f"Sweep {sweep_id} is no longer with Slurm.")
        return
    run = replace(run, job=replace(run.job, cluster=record.cluster, origin=record.origin))
    with loan.turn(_TURN_SECONDS, run) as claim, _ending_without(claim):
        if loan.job() != run.job:
            say(f"Sweep {sweep_id} no longer waits for job {run.job.id}.")
            return
        turns.check_has_locks(loan.folder)
        with loan.ledger() as db:
            before = lending.progress(db, sweep_id)
            with open_api(loan.settings, db) as answer, mailbox.serving(loan.mailbox, answer):
                cause = _Work(loan, db, run, stops, say).run()
                if reading.sweep(db, sweep_id).state.ended:
                    _conclude(loan.settings, db, sweep_id, say)
            after = lending.progress(db, sweep_id)
            has_progressed = any(new > old for new, old in zip(after, before, strict=True))
            requeues = _decide(loan, db, run, cause, has_progressed)
            sweep = reading.sweep(db, sweep_id)
    say(f"Sweep {sweep_id} is {sweep.state}{f': {sweep.reason}' if sweep.reason else ''}.")
    if requeues:
        commands.requeue(run.job)


def _decide(loan: Loan, db: Database, run: Run, cause: str, has_progressed: bool) -> bool:
    """Whether to requeue the job. Gives the sweep its reason either way."""
    sweep_id, record = loan.sweep_id, loan.record()
    control.park(db, sweep_id, f"Slurm job {run.job.id} has stopped, since {cause}")
    if not reading.sweep(db, sweep_id).state.active:
        return False
    assert record
    job = commands.status(run.job)
    idle_runs = 0 if has_progressed else record.idle_runs + (not job.is_preempted)
    step = requeuing.after_run(job, run.restarts, idle_runs)
    loan.keep(replace(record, idle_runs=idle_runs))
    if step is Next.GIVE_UP:
        why = f"it stopped since {cause}; see {loan.log}"
        if cause == _TIME_LIMIT:
            why = "no trial ended or saved a checkpoint within its time limit. "
            why += "Run its spec again with a longer --time, or have the script save checkpoints"
        times = f"{idle_runs} runs in a row"
        control.pause(db, sweep_id, f"Slurm job {run.job.id} got no further in {times}: {why}")
    return step is Next.REQUEUE


class _Signals:
    def __init__(self) -> None:
        self.warned, self.terminated = threading.Event(), threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: set_from_handler(self.warned))
        signal.signal(signal.SIGTERM, lambda *_: set_from_handler(self.terminated))


class _Work:
    def __init__(self, loan: Loan, db: Database, run: Run, stops: _Signals, say: Say) -> None:
        self._loan, self._db, self._id = loan, db, loan.sweep_id
        self._run, self._stops, self._say = run, stops, say
        self._began = self._ask_at = time.monotonic()
        self._end = self._began + commands.status(run.job).seconds_left
        self._to_save, self._to_stop = requeuing.notice_seconds(self._end - self._began)
        self._ask_at += _ASK_SLURM_SECONDS

    def run(self) -> str:
        """Returns why it stopped, for a sweep that has work left."""
        with _own_ray_token(self._loan.folder):
            variables = allocation.hide_from_trials()
            address = allocation.head_address(variables)
            logs = self._loan.folder / "logs"
            supervisor = JobSupervisor(self._loan.settings, self._db, address, logs)
            self._say(f"Job {self._run.job.id} starts Ray at {address}, for sweep {self._id}.")
            with self._nodes(address, variables) as nodes:
                try:
                    supervisor.run(self._id)
                    return self._watch(supervisor, nodes, allocation.node_count(variables))
                finally:
                    supervisor.stop_drivers()
                    _let_go(nodes)
                    supervisor.stop()

    @contextmanager
    def _nodes(
        self, address: str, variables: Mapping[str, str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        node = [sys.executable, "-P", "-m", "depthsweep", "slurm-node", address]
        command, kept = allocation.step([*node, str(self._loan.folder / "nodes")], variables)
        step = subprocess.Popen(command, env=kept, stdin=subprocess.PIPE)
        try:
            yield step
        finally:
            step.terminate()

    def _watch(self, supervisor: JobSupervisor, step: subprocess.Popen[bytes], count: int) -> str:
        cause, joined = None, 0
        while not self._stops.terminated.wait(_POLL_SECONDS):
            if not reading.sweep(self._db, self._id).state.active:
                return "the sweep had stopped"
            if step.poll() is not None:
                return cause or f"its nodes ended with status {step.returncode}"
            nodes = [node for node in supervisor.nodes() or [] if node.cpus]
            if len(nodes) > joined and (joined := len(nodes)) == count:
                self._check_resources(supervisor)
            if not joined and time.monotonic() - self._began > _JOINING_SECONDS:
                return supervisor.cluster_trouble() or "none of its nodes could join Ray"
            left = self._seconds_left(is_leaving=cause is not None)
            if not cause and (left <= self._to_save or self._stops.warned.is_set()):
                cause = _TIME_LIMIT if left <= self._to_save else "Slurm gave it notice"
                self._say(f"Trials save and stop, since {cause}.")
                supervisor.leave(f"Slurm job {self._run.job.id} is stopping, since {cause}")
            if cause and (supervisor.drain_state == "drained" or left <= self._to_stop):
                return cause
        return cause or "Slurm told it to end"

    def _check_resources(self, supervisor: JobSupervisor) -> None:
        """No other node will come, so the sweep would wait for the whole of the time limit."""
        spec = spec_of(reading.sweep(self._db, self._id))
        try:
            submission.check_resources(spec, supervisor.nodes() or [])
        except BadInput as error:
            why = f"{error}. Run its spec again with --slurm options that ask for that"
            with suppress(Conflict):
                control.pause(self._db, self._id, f"Slurm job {self._run.job.id} lacks {why}")

    def _seconds_left(self, *, is_leaving: bool) -> float:
        """An operator may change the limit, so Slurm is asked again before the job acts on it."""
        now = time.monotonic()
        if not is_leaving and (now >= self._ask_at or self._end - now <= self._to_save):
            self._ask_at = now + _ASK_SLURM_SECONDS
            with suppress(Unavailable):
                self._end = now + commands.status(self._run.job).seconds_left
        return self._end - time.monotonic()


def _let_go(step: subprocess.Popen[bytes]) -> None:
    """The nodes tidy up and leave once their input ends. A signal to srun would kill them."""
    with suppress(subprocess.TimeoutExpired):
        step.communicate(timeout=_LEAVING_SECONDS)


@contextmanager
def _own_ray_token(folder: Path) -> Iterator[None]:
    """New for each run, in a file that only the user reads. Nodes inherit its path."""
    for earlier in folder.glob("ray-token-*"):
        earlier.unlink()
    file = folder / f"ray-token-{secrets.token_hex(4)}"
    file.touch(mode=0o600)
    file.write_text(secrets.token_hex(32))
    for name in ("RAY_AUTH_TOKEN", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(file))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


@contextmanager
def _ending_without(claim: Path) -> Iterator[None]:
    """Another machine removes the claim if Slurm has lost this node, and then opens the ledger."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(OSError):
                if claim not in list(claim.parent.iterdir()) and not done.is_set():
                    os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _conclude(settings: Settings, db: Database, sweep_id: str, say: Say) -> None:
    """What a service does after a sweep's end, but for MLflow, whose store is the home's."""
    orders = MirrorOrders(
        home=settings.home,
        database_url=settings.ledger_url,
        storage_url=settings.storage_url,
        tracking_uri="",
        own_store=False,
        only=sweep_id,
    )
    sweep = outbox.UnmirroredSweep(sweep_id, False, reading.sweep(db, sweep_id).revision, False)
    try:
        call_in_subprocess(partial(result_files.update, orders, sweep), "drawing the results")
        say(f"Its plots, tables and report are in {result_files.paths(settings.home, sweep_id)[0]}")
    except (SweepError, OSError) as error:
        say(f"warning: its plots and report could not be written: {error}")
    chores.remove_checkpoints(settings, db)
    chores.call_webhooks(settings, db, sweep_id, settings.mlflow_url or "")
