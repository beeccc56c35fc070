"""The Ray actor that Tune runs trials in, one after another."""

import json
import math
import os
import threading
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError
from ray.experimental import internal_kv

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.messages import Job, Report, Signal
from depthsweep.sweeps.driver.runner import TrialRunner
from depthsweep.sweeps.tune.environment import restore_home
from depthsweep.trainers.data.dataset import Dataset

_HUNG_SECONDS = 10.0


def _signals_key() -> str:
    return f"depthsweep/signals/{ray.get_runtime_context().get_job_id()}"


def send_signals(signals: dict[int, Signal]) -> None:
    """Tune has no way to tell a trial anything between steps, so this goes through Ray's store."""
    if signals:
        internal_kv._internal_kv_put(_signals_key(), json.dumps(signals), overwrite=True)
    else:
        internal_kv._internal_kv_del(_signals_key())


def read_signal(key: str, number: int) -> Signal | None:
    try:
        signals = json.loads(internal_kv._internal_kv_get(key) or "{}")
    except RayError:  # The head has gone or restarted, which is no fault of the trial's.
        return None
    return Signal(word) if (word := signals.get(str(number))) else None


def _hung_key(number: int) -> str:
    return f"{_signals_key()}/hung/{number}"


def hung(number: int) -> bool:
    """Whether the trial's worker ended itself because the trial hung past its timeout."""
    return bool(internal_kv._internal_kv_del(_hung_key(number)))


def _give_up(number: int) -> None:
    try:
        internal_kv._internal_kv_put(_hung_key(number), "1")
    finally:
        os._exit(1)


class Worker(tune.Trainable):  # type: ignore[misc]
    def setup(self, config: dict[str, Any], data: Dataset | None = None) -> None:
        restore_home()
        self._data = data
        self._key = _signals_key()
        self._begin(config["job"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._runner.close()
        self._begin(new_config["job"])
        return True

    def _begin(self, job: Job) -> None:
        signal = partial(read_signal, self._key, job.number)
        # A worker that is killed cannot tidy up, but the driver removes this folder as it ends.
        self._scratch = Path(self.logdir).parent
        self._runner = TrialRunner(job, self._data, signal, scratch_parent=self._scratch)

    def step(self) -> dict[str, Any]:
        report = self._timed_step()
        if (report.fault or report.state is TrialState.FAILED) and not self._scratch.exists():
            os._exit(1)  # The node has ended and taken its files. The trial goes on elsewhere.
        return {"report": report}

    def _timed_step(self) -> Report:
        left = self._runner.seconds_left
        if math.isinf(left):
            return self._runner.step()
        # Code that hangs past its timeout can only be stopped with its process.
        watchdog = threading.Timer(
            max(left, 0) + _HUNG_SECONDS, _give_up, [self.config["job"].number]
        )
        watchdog.start()
        try:
            return self._runner.step()
        finally:
            watchdog.cancel()

    def cleanup(self) -> None:
        self._runner.close()
