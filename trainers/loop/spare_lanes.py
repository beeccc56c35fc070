"""Captured lanes that no trial is using, kept for the next trial of the same shape.

Building and capturing a lane holds up all the process's trials, and so does giving its memory
back. So memory goes back only when the GPU is crowded, when it runs out, or when the worker idles.
"""

import threading

import torch

from depthsweep.trainers.loop import devices
from depthsweep.trainers.loop.lane import Lane
from depthsweep.trainers.loop.randomness import EXCLUSIVE
from depthsweep.trainers.packing import LANES_PER_GPU

IDLE_SECONDS = 10.0

_spares: list[tuple[object, Lane]] = []
"""Each with its shape, the oldest first."""
_idle_timer: threading.Timer | None = None


def keep(lane: Lane, shape: object) -> None:
    with EXCLUSIVE:
        _spares.append((shape, lane))
        _close_oldest(lane.device, leave=LANES_PER_GPU)


def take(shape: object, device: torch.device) -> Lane | None:
    """The newest that fits, so that lanes which are not needed grow old."""
    with EXCLUSIVE:
        for index, (its_shape, lane) in reversed(list(enumerate(_spares))):
            if lane.device == device and its_shape == shape:
                del _spares[index]
                return lane
    return None


def make_room(device: torch.device, *, shared: bool) -> None:
    """For a new lane. On a GPU that is `shared`, other processes cannot ask for their memory."""
    with EXCLUSIVE:
        if shared or devices.is_crowded(device):
            release([device])
        elif not devices.has_free_stream(device):
            _close_oldest(device, leave=len(_on(device)) - 1)


def release(granted: list[torch.device]) -> None:
    with EXCLUSIVE:
        for device in granted:
            _close_oldest(device, leave=0)
        devices.release(granted)


def release_when_idle() -> None:
    """Call this as each trial ends."""
    global _idle_timer
    with EXCLUSIVE:
        if _idle_timer:
            _idle_timer.cancel()
        _idle_timer = threading.Timer(IDLE_SECONDS, release_if_idle)
        _idle_timer.daemon = True
        _idle_timer.start()


def release_if_idle() -> None:
    with EXCLUSIVE:
        if devices.is_idle():
            while _spares:
                _spares.pop()[1].close()
            devices.release_all()


def _on(device: torch.device) -> list[int]:
    return [index for index, (_, lane) in enumerate(_spares) if lane.device == device]


def _close_oldest(device: torch.device, leave: int) -> None:
    while len(indices := _on(device)) > max(0, leave):
        _spares.pop(indices[0])[1].close()
