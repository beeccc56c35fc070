"""Provides drivers whose imports, which take seconds, are already done."""

from collections.abc import Callable

from depthsweep.service.supervisor.child import Child


class SpareDriver:
    """Keeps one driver without a sweep, and forks it for each sweep.

    While the spare is still loading, and on systems where it cannot be forked, it takes the sweep
    itself, and `replace_if_used` starts another.
    """

    def __init__(self, start: Callable[[], Child]) -> None:
        self._start = start
        self._spare: Child | None = start()
        self._next: Child | None = None

    def next_driver(self) -> Child:
        """A driver that waits for its orders. It is the same one until `take` is called."""
        if self._next is None or self._next.status is not None:
            self._next = self._spare.copy() if self._spare else None
        if self._next is None:
            spare, self._spare = self._spare, None
            self._next = spare if spare and spare.status is None else self._start()
        return self._next

    def take(self) -> None:
        """The caller looks after the next driver from now on."""
        self._next = None

    def replace_if_used(self) -> None:
        self._spare = self._spare or self._start()

    def end(self) -> None:
        """This also kills the drivers that were forked from the spare, so stop them first."""
        for child in (self._next, self._spare):
            if child:
                child.kill()
