"""All that learns from a sweep's trials, rebuilt from the ledger: search, stopping and patience."""

from dataclasses import replace

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.proposals import Proposals
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.search.lengths import Lengths
from depthsweep.sweeps.search.patience import Gains
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.protocols import Proposal
from depthsweep.sweeps.search.stopping import Stoppers
from depthsweep.sweeps.search.versus import EqualSearches
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space


class Learners:
    def __init__(self, db: Database, sweep: Sweep, spec: Spec) -> None:
        self._db, self._id = db, sweep.id
        self._learns_from_running = spec.method == "auto" and bool(spec.stopping)
        searched, data, log = self._searched(sweep.id), sweep.data, sweep.amendments
        priors = [self._searched(one) for one in spec.warm_starts if isinstance(one, str)]
        steered = bool(amendments.changed_parameters(log))
        self.proposals = Proposals(
            EqualSearches(spec, data, searched)
            if spec.versus
            else Search(spec, data, searched, *priors, steered=steered)
        )
        epochs = self._judged_epochs(searched) if spec.stopping else []
        self.stoppers = Stoppers(spec, searched, epochs)
        self.lengths = Lengths(searched)
        self.gains = Gains(spec.objective, searched, amendments.patient_since(log))
        self.space = Space(spec, spec.make_trainer(), data)
        has_added_points = any(one.key == "try_first" for one in log)
        self.points_owed = Draws(self.space, searched).count()[0] if has_added_points else 0
        """Added with `try_first` on the way. They run even if the search has closed."""

    def propose(self, *, block: bool) -> Proposal | None:
        if self._learns_from_running and not (self.proposals.on_its_way or self.proposals.used_up):
            for trial in reading.trials(self._db, self._id, states=[TrialState.RUNNING]):
                self.proposals.observe(trial)
        if proposal := self.proposals.take(block=block):
            self.points_owed = max(0, self.points_owed - 1)
        return proposal

    def observe(self, trial: Trial) -> None:
        for learner in (self.proposals, self.stoppers, self.lengths, self.gains):
            learner.observe(trial)

    def _searched(self, sweep_id: str) -> list[Trial]:
        return [trial for trial in reading.trials(self._db, sweep_id) if trial.confirms is None]

    def _judged_epochs(self, searched: list[Trial]) -> list[Epoch]:
        """As the stopper saw them, which is without any seeds that were added later."""
        trials = {trial.number: trial for trial in searched}
        return [
            replace(epoch, metrics={k: v[: trial.first_seeds] for k, v in epoch.metrics.items()})
            for epoch in reading.epochs(self._db, self._id)
            if (trial := trials.get(epoch.trial)) and epoch.epoch <= trial.settled_epochs
        ]
