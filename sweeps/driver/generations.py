"""Under `method: pbt`: keeps the population in step, and forks it between generations."""

from collections.abc import Container

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.lineage import FORKED_AT, paused_at
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import UNFINISHED, TrialState
from depthsweep.sweeps.driver.checkpoints import folder_of
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.search import population
from depthsweep.sweeps.spec import pbt
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Params


class Generations:
    def __init__(self, writer: DriverWriter, storage: Storage, space: Space) -> None:
        assert space.spec.pbt
        self._writer, self._storage, self._space = writer, storage, space
        self._rule, self._epochs = space.spec.pbt, pbt.total_epochs(space) or 0

    def pause_at(self, trial: Trial) -> int | None:
        """None in the last generation."""
        epoch = paused_at(trial) + self._rule.every
        return epoch if epoch < self._epochs else None

    def end_of(self, trial: Trial) -> int:
        return self.pause_at(trial) or self._epochs

    def params_of(self, trial: Trial) -> Params:
        """A script cannot be held at an epoch, so it is told to end there."""
        epoch = self._space.spec.is_script and self.pause_at(trial)
        return trial.params | ({self._rule.epochs_parameter: epoch} if epoch else {})

    def has_survivors(self) -> bool:
        """They show that the code works, though no trial is complete until the last generation."""
        members = reading.trials(self._writer.db, self._writer.sweep_id, states=UNFINISHED)
        return any(map(paused_at, members))

    def waiting(self, live: Container[JobId], *, may_fork: bool, drawn: bool) -> list[Replicate]:
        """The next job of the present generation. `drawn` is whether the first has all its own."""
        db, sweep_id = self._writer.db, self._writer.sweep_id
        members = reading.trials(db, sweep_id, states=UNFINISHED)
        epoch = min(map(paused_at, members), default=0)
        if epoch and not drawn:
            return []
        idle = [t for t in members if paused_at(t) == epoch and JobId(t.number, 0) not in live]
        if epoch and may_fork and len(idle) == len(members) and self._fork(members, epoch):
            return self.waiting(live, may_fork=False, drawn=drawn)
        return reading.replicates(db, sweep_id, idle[0].number) if idle else []

    def _fork(self, members: list[Trial], epoch: int) -> bool:
        """False if that has been done, or if these lag behind the rest because of a retry."""
        trials = reading.trials(self._writer.db, self._writer.sweep_id)
        if any(
            t.details.get(FORKED_AT) == epoch
            or paused_at(t) > epoch
            or t.state is TrialState.COMPLETE
            for t in trials
        ):
            return False
        chosen = population.select(self._space, members, epoch, MAX_TRIALS - len(trials))
        # The copies come first, so that no fork is ever without its checkpoint.
        for number, fork in enumerate(chosen.forks, len(trials)):
            self._storage.remove(folder := folder_of(JobId(number, 0)))
            names = self._storage.names(folder_of(JobId(fork.parent, 0)))
            for name in [name for name in names if name.endswith(".zip")][-1:]:
                self._storage.copy(name, f"{folder}/{name.rpartition('/')[2]}")
        self._writer.fork(chosen)
        for number in chosen.stopped:
            self._storage.remove(folder_of(JobId(number, 0)))
        return True
