"""Tells a job to stop in the middle of a step, for which Tune has no channel.

The signals lie with an actor that exists only while there are any.
"""

import time
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from depthsweep.sweeps.driver.messages import Signal

_NAME = "signals"
"""Each driver is a Ray job, with a namespace of its own."""
_READ_SECONDS = 0.2


class _Mailbox:
    def __init__(self) -> None:
        self._signals: dict[int, Signal] = {}

    def write(self, signals: dict[int, Signal]) -> None:
        self._signals = signals

    def read(self, ticket: int) -> Signal | None:
        return self._signals.get(ticket)


class Sender:
    def __init__(self) -> None:
        self._mailbox: Any = None

    def send(self, signals: dict[int, Signal]) -> None:
        """By the jobs' tickets. Call it often, since a mailbox that has died comes back empty."""
        if signals:
            if self._mailbox is None:
                here = NodeAffinitySchedulingStrategy(
                    ray.get_runtime_context().get_node_id(), False
                )
                actor = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=here)(_Mailbox)
                self._mailbox = actor.options(name=_NAME, get_if_exists=True).remote()
            self._mailbox.write.remote(signals)
        elif self._mailbox is not None:
            ray.kill(self._mailbox)
            self._mailbox = None


class Receiver:
    """Gives the signal for one job, if there is one."""

    def __init__(self, ticket: int) -> None:
        self._ticket = ticket
        self._signal: Signal | None = None
        self._read_at = time.monotonic()

    def __call__(self) -> Signal | None:
        if time.monotonic() - self._read_at >= _READ_SECONDS:
            self._signal = None
            # There is no mailbox, or the head has gone, which is no fault of the job's.
            with suppress(ValueError, RayError):
                self._signal = ray.get(ray.get_actor(_NAME).read.remote(self._ticket), timeout=2)
            self._read_at = time.monotonic()
        return self._signal
