"""Waits for the result of a call to a Ray actor."""

from typing import Any

import ray
from ray.exceptions import GetTimeoutError

from depthsweep.trainers import clock


def answer_of(call: Any, seconds: float) -> Any:
    """As `ray.get`, but time for which this process was frozen does not count towards `seconds`."""
    return clock.call_with_timeout(
        lambda left: ray.get(call, timeout=left), seconds, GetTimeoutError
    )
