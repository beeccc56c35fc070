"""Runs a conductor's trials under Ray Tune, in reused workers."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.air._internal import usage
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import (
    Status,
)
from depthsweep.sweeps.tune.worker import Worker, hung, send_signals
from depthsweep.trainers.data.dataset import Dataset

_POLL_SECONDS = 0.5
_TUNE_SETTINGS = {
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the conductor limits trials, not Tune
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the ledger is the only record
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_RESOURCE_CHECKS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Leave(BaseException):
    """Unwinds through Tune, past its handlers and its own record-keeping, which we do not use."""


class _Bridge:
    """What Tune's searcher, scheduler and callback share."""

    def __init__(self, conductor: Conductor, leaving: Callable[[], bool]) -> None:
        self.conductor = conductor
        self.working = False
        self.controller: Any = None
        self.trials: dict[int, Any] = {}
        self._leaving = leaving
        self._signals: dict[int, Signal] = {}
        self._polled_at = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for a restore that never happens.

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Tune would take an error of ours for a trial's, and carry on."""
        try:
            return method(*args, **kwargs)
        except Exception as error:
            raise _Leave from error

    def poll(self) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        self.conductor.leaving = self._leaving()
        signals, withdrawn = self.conductor.poll()
        for number in withdrawn:
            self.controller.stop_trial(self.trials.pop(number))
        if self.controller is not None:
            _forget_ended(self.controller)
        if signals != self._signals:
            self._signals = signals
            send_signals(signals)

    def suggest(self) -> dict[str, Any] | None:
        if job := self.conductor.next_job():
            if self._signals.pop(job.number, None):
                send_signals(self._signals)
            return {"job": job}
        if self.conductor.idle:
            raise _Leave
        # Tune would keep an idle worker, and with it a slot that another sweep may be due.
        if all(trial.status != "PENDING" for trial in self.trials.values()):
            self.controller._cleanup_cached_actors(force_all=True)
        return None


class _Searcher(Searcher):  # type: ignore[misc]
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        return self._bridge.call(self._bridge.suggest)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The conductor has heard already, through the scheduler."""


class _Scheduler(FIFOScheduler):  # type: ignore[misc]
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._bridge.controller = tune_controller._tune_controller
        self._bridge.trials[_number(trial)] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        # The inherited one looks through every trial there has ever been, at each step. The
        # newest gets a worker that has come free: an older one would drop the worker that is
        # starting for it, and under short trials no further worker would ever be ready.
        trials = reversed(self._bridge.trials.values())
        return next((trial for trial in trials if trial.status == "PENDING"), None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        bridge = self._bridge
        if not bridge.working:
            bridge.working = True
            lifeline.tell(Status(working=True))
        if bridge.call(bridge.conductor.reported, _number(trial), result["report"]):
            return self.CONTINUE
        del bridge.trials[_number(trial)]
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        bridge, error = self._bridge, trial.get_pickled_error()
        del bridge.trials[_number(trial)]
        bridge.call(
            bridge.conductor.crashed,
            _number(trial),
            str(error or "no cause is known").strip().partition("\n")[0][:300],
            out_of_memory="running low on memory" in str(error or trial.get_error()),
            hung=hung(_number(trial)),
        )


class _Callback(tune.Callback):  # type: ignore[misc]
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge = bridge

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self._bridge.call(self._bridge.poll)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._bridge.call(self._bridge.conductor.started, _number(trial))


def _forget_ended(controller: Any) -> None:
    """Tune would keep every trial in memory to the sweep's end."""
    ended = controller._stopped_trials | controller._failed_trials
    controller._trials[:] = [trial for trial in controller._trials if trial not in ended]
    for kept in ("_stopped_trials", "_failed_trials", "_trials_to_cache"):
        getattr(controller, kept).difference_update(ended)
    # So would the callback that Tune adds to print progress, even when it prints none.
    listeners = controller._callbacks
    listeners._callbacks = [one for one in listeners._callbacks if isinstance(one, _Callback)]


def _number(trial: Any) -> int:
    return int(trial.config["job"].number)


def run_trials(conductor: Conductor, data: Dataset | None, leaving: Callable[[], bool]) -> None:
    """Returns once no trial is running or can start. The workers end with this process."""
    os.environ.update(_TUNE_SETTINGS)
    # For usage statistics that are off, this would spend seconds on importing MLflow.
    usage.tag_callbacks = lambda callbacks: None
    bridge = _Bridge(conductor, leaving)
    # One copy of the data in each node's object store, which its workers map.
    worker = tune.with_parameters(Worker, data=data)
    resources = {"CPU": conductor.need.cpus, "GPU": conductor.need.gpus}
    session = ray._private.worker.global_worker.node.get_session_dir_path()
    scratch = tempfile.mkdtemp(prefix="tune-", dir=session)
    tuner = tune.Tuner(
        tune.with_resources(worker, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(bridge),
            scheduler=_Scheduler(bridge),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=conductor.sweep.id,
            storage_path=scratch,
            callbacks=[_Callback(bridge)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    try:
        tuner.fit()
    except _Leave as leave:
        if leave.__cause__ is not None:
            raise leave.__cause__ from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for folder in Path(session).glob(f"artifacts/*/{conductor.sweep.id}"):
            shutil.rmtree(folder, ignore_errors=True)
