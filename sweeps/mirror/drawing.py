"""Draws a report's figures on several cores. Someone is usually waiting for it."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

Map = Callable[..., Iterator[Any]]
_MOST_CORES = 4


@contextmanager
def forked_map() -> Iterator[Map]:
    """A `map` that starts at once, in copies of this process, where that is safe and of use."""
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES) if sys.platform == "linux" else 1
    if cores == 1:
        yield map
        return
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        yield pool.map
