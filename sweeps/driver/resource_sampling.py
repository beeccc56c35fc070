"""Samples what a worker's jobs use, on a thread that none of them waits for.

A process has one such thread, since jobs that are packed into it cannot be measured apart.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.driver.messages import Job
from depthsweep.sweeps.storage import resource_use
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.resource_use import Sample
from depthsweep.trainers.interface import Host
from depthsweep.trainers.resource_meter import Reading, ResourceMeter

INTERVAL_SECONDS = 3.0
FLUSH_SECONDS = 8.0
_MOST_OF_A_CPU, _LONGEST_INTERVAL_SECONDS = 0.01, 60.0
"""Where a reading is costly, as of many large processes, readings lie further apart."""
log = logging.getLogger(__name__)


class JobUse:
    """One job's samples, from its start until `close`. A job that ends quickly has none."""

    def __init__(self, job: Job, storage: Storage, hosts: Sequence[Host]) -> None:
        self.job, self.hosts, self._storage = job, hosts, storage
        self.training_since = time.monotonic()
        self._unwritten: list[Sample] = []
        self._flushed_at: float | None = None
        self._lock, self._is_closed = threading.Lock(), False
        _SAMPLER.add(self)

    def is_preparing(self) -> None:
        """Building an environment, or waiting for one, says nothing of how the job trains."""
        self.training_since = time.monotonic()

    def add(self, readings: Sequence[Reading], at: float, seconds: float, jobs: int) -> None:
        """`readings` has one for each of its hosts."""
        resources = self.job.resources
        sample = Sample(
            at=round(at, 3),
            seconds=round(seconds, 3),
            attempt=self.job.attempt,
            jobs=jobs,
            cpus_granted=resources.cpus * resources.processes,
            gpus_granted=resources.gpus * resources.processes,
            cpus=round(sum(reading.cpus for reading in readings), 3),
            memory_bytes=sum(reading.memory_bytes for reading in readings),
        )
        gpus = [reading.gpu for reading in readings if reading.gpu]
        if len(gpus) == len(readings):
            ranks = [host.ranks for host in self.hosts] or [1]
            busy = sum(gpu.percent * count for gpu, count in zip(gpus, ranks, strict=True))
            sample = sample._replace(
                gpu_percent=round(busy / sum(ranks), 1),
                gpu_memory_bytes=sum(gpu.memory_bytes for gpu in gpus),
            )
        with self._lock:
            if self._is_closed:  # Its sweep may have been deleted since.
                return
            self._unwritten = resource_use.thinned([*self._unwritten, sample])
            if self._flushed_at is None or time.monotonic() - self._flushed_at > FLUSH_SECONDS:
                self._flush()

    def close(self) -> None:
        _SAMPLER.remove(self)
        with self._lock:
            if self._unwritten and not self._is_closed:
                self._flush()
            self._is_closed = True

    def _flush(self) -> None:
        self._flushed_at = time.monotonic()
        # A full disk is reported by the next checkpoint; these figures must not end the job.
        with suppress(StorageError):
            resource_use.append(self._storage, self.job.id, self._unwritten)
            self._unwritten = []


class _Sampler:
    """Its thread ends when it finds no job, and starts again with the next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: WeakSet[JobUse] = WeakSet()
        self._most_jobs = 0
        self._thread: threading.Thread | None = None
        self._meter: ResourceMeter | None = None
        self._read_at = 0.0

    def add(self, use: JobUse) -> None:
        with self._lock:
            self._jobs.add(use)
            self._most_jobs = max(self._most_jobs, len(self._jobs))
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="resource use", daemon=True)
                with suppress(RuntimeError):  # The node allows no more threads.
                    self._thread.start()

    def remove(self, use: JobUse) -> None:
        with self._lock:
            self._jobs.discard(use)

    def _run(self) -> None:
        rest, never = 0.0, threading.Event()
        while not never.wait(max(INTERVAL_SECONDS, min(rest, _LONGEST_INTERVAL_SECONDS))):
            with self._lock:
                uses, jobs = list(self._jobs), self._most_jobs
                self._most_jobs = len(uses)
                if not uses:
                    self._thread = self._meter = None
                    return
            began = time.thread_time()
            try:
                self._sample(uses, jobs)
            except Exception:
                self._meter = None
                log.debug("a sample of resource use was lost", exc_info=True)
            rest = (time.thread_time() - began) / _MOST_OF_A_CPU

    def _sample(self, uses: Sequence[JobUse], jobs: int) -> None:
        """Only a job that has trained since the last reading gets this one."""
        since, self._read_at, at = self._read_at, time.monotonic(), time.time()
        trained = [use for use in uses if use.training_since <= since]
        hosts = uses[0].hosts  # They are the worker's, and so the same for all of its jobs.
        if not (trained and self._meter):
            gpus = (hosts[0].gpus if hosts else None) or ()
            in_this_process = not all(use.job.is_script for use in uses)
            self._meter = ResourceMeter(gpus, counts_this_process=in_this_process)
        readings = [self._meter.read()]
        readings += [host.follower("resource_use", host.gpus) for host in hosts if host.follower]
        known = [reading for reading in readings if reading]
        if len(known) == len(readings):  # Some of its nodes' use would pass for all.
            for use in trained:
                use.add(known, at, self._read_at - since, jobs)


_SAMPLER = _Sampler()
