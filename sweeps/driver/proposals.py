"""Runs a searcher beside the driver's loop, so that a slow proposal holds up no running job."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import SimpleQueue

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.search.protocols import Proposal, Searcher

_QUICK_SECONDS = 0.05


class Proposals:
    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        self._thread = ThreadPoolExecutor(1, "searcher")
        self._news: SimpleQueue[Trial] = SimpleQueue()
        self._next: Future[Proposal | None] | None = None
        self.used_up = False

    def observe(self, trial: Trial) -> None:
        self._news.put(trial)

    @property
    def on_its_way(self) -> bool:
        return self._next is not None

    def take(self, *, block: bool) -> Proposal | None:
        """None if there is no other point, or if this one is still `on_its_way`."""
        if self.used_up:
            return None
        if self._next is None:
            self._next = self._thread.submit(self._propose)
            wait([self._next], _QUICK_SECONDS)
        if not block and not self._next.done():
            return None
        proposal, self._next = self._next.result(), None
        self.used_up = proposal is None
        return proposal

    def _propose(self) -> Proposal | None:
        while not self._news.empty():
            self._searcher.observe(self._news.get())
        return self._searcher.propose()
