"""All that learns from a sweep's trials, rebuilt from the ledger: search, stopping and patience."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.records import Epoch, SearchId, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver import warm_start
from depthsweep.sweeps.driver.proposals import Proposals
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.search.failures import FailureCoverage
from depthsweep.sweeps.search.lengths import Lengths
from depthsweep.sweeps.search.patience import PatienceTracker
from depthsweep.sweeps.search.protocols import Proposal, Stopper
from depthsweep.sweeps.search.stopping import NeverStops
from depthsweep.sweeps.spec.baseline import Baseline
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.study import Study


class SearchState:
    def __init__(self, db: Database, sweep: Sweep, study: Study) -> None:
        self._db, self._id, spec = db, sweep.id, study.spec
        self._learns_from_running = spec.search_method == "auto" and bool(spec.stopping)
        searched, data, log = warm_start.searched_trials(db, sweep.id), sweep.data, sweep.amendments
        self.space = Space(spec, spec.make_trainer(), data)
        self.coverage = FailureCoverage(self.space)
        priors = warm_start.priors(db, self.space, running_statistics=sweep.running_statistics)
        self.proposals = Proposals(study.searcher(data, searched, priors))
        self._baseline = Baseline(spec, amendments.changed_parameters(log))
        judged = self._judged_epochs(searched) if spec.stopping else {}
        self._stopper_of_group = cache(lambda group: study.stopper(judged.pop(group, ())))
        for trial in searched:
            if stopper := self.stopper_of(trial):
                stopper.observe(trial)
        self.lengths = Lengths(searched)
        self.patience = PatienceTracker(spec.objective, searched, amendments.patient_since(log))
        owes_points = amendments.owes_points(log, sweep.search_cancelled)
        self.points_owed = Draws(self.space, searched).count()[0] if owes_points else 0
        """Added with `try_first` on the way. They run even if the search has closed."""

    def stopper_of(self, trial: Trial) -> Stopper | None:
        """A trial is judged only against those of its own search, and a rerun not at all.

        The defaults run to their end, so that the search's gain over them is known.
        """
        stopper = None if trial.is_rerun else self._stopper_of_group(trial.group)
        return NeverStops(stopper) if stopper and self._baseline.matches(trial) else stopper

    def propose(self, *, block: bool) -> Proposal | None:
        if self._learns_from_running and not (self.proposals.on_its_way or self.proposals.used_up):
            for trial in reading.trials(self._db, self._id, states=[TrialState.RUNNING]):
                self.proposals.observe(trial)
        if proposal := self.proposals.take(block=block):
            self.points_owed = max(0, self.points_owed - 1)
        return proposal

    def observe(self, trial: Trial) -> None:
        for learner in (self.proposals, self.stopper_of(trial), self.lengths, self.patience):
            if learner is not None:
                learner.observe(trial)

    def _judged_epochs(self, searched: list[Trial]) -> dict[SearchId | None, list[Epoch]]:
        """As the stoppers saw them, which is without any seeds that were added later."""
        trials, by_group = {trial.number: trial for trial in searched}, defaultdict(list)
        for epoch in reading.epochs(self._db, self._id):
            if (trial := trials.get(epoch.trial)) and epoch.epoch <= trial.settled_epochs:
                metrics = {
                    name: values[: trial.first_seeds] for name, values in epoch.metrics.items()
                }
                by_group[trial.group].append(replace(epoch, metrics=metrics))
        return by_group
