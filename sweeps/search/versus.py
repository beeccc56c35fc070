"""The `Searcher` for `versus`: its searches take turns, and none hears of another's results."""

from collections import Counter
from collections.abc import Sequence

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.versus import by_search, search_of
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.protocols import Proposal
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.versus import searches
from depthsweep.trainers.data.dataset import DataInfo


class EqualSearches:
    def __init__(self, spec: Spec, data: DataInfo | None, trials: Sequence[Trial]) -> None:
        known = by_search(trials)
        self._searches = {
            search: Search(own, data, known.get(search, []))
            for search, own in searches(spec).items()
        }
        self._made = Counter({search: len(own) for search, own in known.items()})
        self._budget = spec.run_cap or MAX_TRIALS

    def propose(self) -> Proposal | None:
        for search in sorted(self._searches, key=self._made.__getitem__):
            if self._made[search] < self._budget and (found := self._searches[search].propose()):
                self._made[search] += 1
                return Proposal(found.params, found.draw | {"search": list(search)})
        return None

    def observe(self, trial: Trial) -> None:
        if search := search_of(trial.draw):
            self._searches[search].observe(trial)
