"""The study of `method: pbt`: it keeps the population in step, and forks it between generations."""

from collections.abc import Iterator, Sequence

from depthsweep.sweeps.domain.actions import Action, Continue, Segment, Stop
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.diagnostics import Diagnostics, suggest
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Pbt
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.pbt import population, schedule
from depthsweep.sweeps.studies.study import Study
from depthsweep.trainers.interface import Params

_OF_A_SCHEDULE = "Under pbt a result is a schedule's"


class PbtStudy(Study):
    unsupported = {  # noqa: RUF012
        Capability.STEERING: (
            "pbt's ranges are fixed once it starts, because forks inherit earlier values"
        ),
        Capability.RESTART: "pbt cannot go on without its checkpoints",
        Capability.EFFECTS: f"{_OF_A_SCHEDULE}, so the parameters' effects are not measured.",
        Capability.IMPORTANCE: f"{_OF_A_SCHEDULE}, so importance is not measured",
        Capability.CURVES: f"{_OF_A_SCHEDULE}, so it is not plotted against the last values",
        Capability.WARM_START: "its trials changed their parameters as they trained",
    }
    views = {"schedule": schedule.VIEW}  # noqa: RUF012

    @property
    def kind_in_words(self) -> str:
        return "population-based training"

    @property
    def _rule(self) -> Pbt:
        assert self.spec.pbt
        return self.spec.pbt

    def check(self, diagnostics: Diagnostics) -> None:
        spec = self.spec
        if spec.method == "pbt":
            spec.pbt = spec.pbt or Pbt()
            return
        if not diagnostics.failed("method"):
            diagnostics.refuse(("pbt",), f"goes with method: pbt, and the method is {spec.method}")
        spec.pbt = None

    def size(self, space: Space, diagnostics: Diagnostics) -> int | None:
        """The first generation. Each fork adds a trial."""
        rule, mutable = self._rule, population.mutable(space)
        if diagnostics.failed("parameters"):
            return None
        if (epochs := self._total_epochs(space)) is None:
            message = "must be one whole number for pbt; pbt.epochs_parameter can name another"
            diagnostics.refuse(("parameters", rule.epochs_parameter), message)
        elif rule.every >= epochs:
            message = f"leaves nothing to fork in {epochs} epochs; lower it"
            diagnostics.refuse(("pbt", "every"), message)
        elif rule.population + epochs // rule.every * population.replaced(rule) > MAX_TRIALS:
            diagnostics.refuse(("pbt", "every"), f"makes more than {MAX_TRIALS:,} trials; raise it")
        for name in (name for name in mutable if name not in space.varied):
            message = f"{name} does not vary; {suggest(name, space.varied)}"
            diagnostics.refuse(("pbt", "mutate"), message)
        if not mutable:
            message = (
                "no parameter has a real range; list those that a fork may change in pbt.mutate"
            )
            diagnostics.refuse(("pbt",), message)
        return rule.population

    def _total_epochs(self, space: Space) -> int | None:
        """None unless it is the same in all trials."""
        name = self._rule.epochs_parameter
        params = space.resolve(space.values_at(dict.fromkeys(space.varied, 0.5)))
        epochs = params.get(name) if self.spec.is_script else space.trainer.epochs(params)
        is_fixed = name not in space.varied and name not in space.derived
        return epochs if is_fixed and type(epochs) is int else None

    def outline(self, trials: str) -> str:
        return super().outline(f"{trials}, and their forks")

    def segment(self, space: Space, trial: Trial) -> Segment:
        return self._generation(trial.params, trial.paused_at, self._total_epochs(space) or 0)

    def segments(self, space: Space, lineage: Sequence[tuple[int, Params]]) -> list[Segment]:
        """Each generation has the values of the ancestor that trained it."""
        epochs, segments = self._total_epochs(space) or 0, []
        for start in range(0, epochs, self._rule.every):
            params = [params for since, params in lineage if since <= start][-1]
            segments.append(self._generation(params, start, epochs))
        return segments

    def _generation(self, params: Params, start: int, epochs: int) -> Segment:
        end = min(start + self._rule.every, epochs)
        if self.spec.is_script:  # A script cannot be held at an epoch, so it is told to end there.
            params = params | {self._rule.epochs_parameter: end}
        return Segment(params, pause_at=end if end < epochs else None, last_epoch=end)

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        members = [trial for trial in trials if not trial.state.ended]
        epoch = min((member.paused_at for member in members), default=0)
        actions: list[Action] = []
        if epoch and not closed and _is_selection_due(trials, epoch):
            actions += population.select(space, members, epoch, MAX_TRIALS - len(trials))
        stopped = {action.trial for action in actions if isinstance(action, Stop)}
        due = (t.number for t in members if t.paused_at == epoch and t.number not in stopped)
        yield [*actions, *map(Continue, due)]

    def _of_winner(self, sweep: Sweep, trials: Sequence[Trial]) -> str:
        text = super()._of_winner(sweep, trials)
        stages = schedule.in_words(sweep, trials) if sweep.state.ended else None
        return f"{text} {stages}" if stages else text


def _is_selection_due(trials: Sequence[Trial], epoch: int) -> bool:
    """Not if it has been made, or if these members lag behind the rest because of a retry."""
    return not any(
        trial.forked_at == epoch or trial.paused_at > epoch or trial.state is TrialState.COMPLETE
        for trial in trials
    )
