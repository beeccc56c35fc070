"""Makes heavy imports about a quarter cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """What imports make lasts for good, so the collector need not walk it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For building millions of objects with no cycles, which it would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
