"""The one Optuna study of an adaptive sweep. It lives in memory, and mirrors the sweep's trials."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState as OptunaState

from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.base_sampler import NOTE, Note, OutcomeSampler
from depthsweep.sweeps.search.distributions import scale_of_dimension
from depthsweep.sweeps.search.protocols import MEASURED_OTHERWISE
from depthsweep.sweeps.search.registry import method_of
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.methods import startup_results
from depthsweep.sweeps.spec.space import Point, Space, Values

optuna.logging.set_verbosity(optuna.logging.WARNING)

_UNREPORTED = 10.0
"""The excess of a complete trial over a constraint that it never reported: a very wide miss."""


class OptunaSearch:
    """Each of `priors` is an earlier sweep's trials, and each of `tables` a file's."""

    def __init__(
        self,
        space: Space,
        draws: Draws,
        priors: Sequence[Sequence[Trial]],
        tables: Sequence[Sequence[Trial]],
    ) -> None:
        self._space, self._draws, self._spec = space, draws, space.spec
        self._objective, self._method = space.spec.objective, method_of(space.spec)
        parents = {name: [parent for parent, _ in space.axes[name].when] for name in space.axes}
        order = TopologicalSorter(dict(sorted(parents.items()))).static_order()
        self._scales = {n: scale_of_dimension(space.varied[n]) for n in order if n in space.varied}
        self._middle = space.values_at(dict.fromkeys(space.varied, 0.5))
        self._first_rung = min(self._spec.stopping.rungs(), default=0) if self._spec.stopping else 0
        self._earlier = [
            (trial, 0 if source <= len(priors) and self._is_alike(trial) else source)
            for source, trials in enumerate([*priors, *tables], 1)
            for trial in trials
            if not trial.is_rerun and self._objective.standing(trial) and self._params(trial)
        ]
        # These are ranked among the sweep's own trials, and may be of an earlier release.
        alike = [trial for trial, source in self._earlier if not source and trial.metrics]
        self._objective = self._objective.shared_with(alike)
        self._study: optuna.Study | None = None
        self._told: dict[bytes, Trial] = {}
        """Each trial as the study has last heard of it."""
        self._running: dict[bytes, optuna.Trial] = {}

    def propose(self, trials: Mapping[bytes, Trial]) -> Point | None:
        """Take a point from `draws`. None if the sampler has no new one, or must still wait."""
        study = self._catch_up(trials)
        if self._method.waits and not self._has_started(study):
            return None
        for _ in range(self._method.tries):
            asked = study.ask()
            asked.set_user_attr(NOTE, Note(turn=len(trials)))
            if point := self._draws.take(self._space.point(self._suggest(asked))):
                self._running[point.key] = asked
                return point
            asked.set_user_attr(NOTE, Note(refused=True))
            study.tell(asked, state=OptunaState.FAIL)
        return None

    def _has_started(self, study: optuna.Study) -> bool:
        """A plug-in may ask for the best trial, so it also waits for a complete one."""
        complete, pruned = (
            len(study.get_trials(deepcopy=False, states=[state]))
            for state in (OptunaState.COMPLETE, OptunaState.PRUNED)
        )
        has_best = complete > 0 or not self._spec.sampler
        return has_best and complete + pruned >= startup_results(self._spec)

    def _suggest(self, asked: optuna.Trial) -> Values:
        """Only the parameters whose `when` holds are asked for."""
        values = dict(self._middle)
        for name, scale in self._scales.items():
            if not self._space.axes[name].when or name in self._space.active(values):
                values[name] = scale.suggest(asked, name)
        return values

    def _allows(self, values: Values) -> bool:
        return self._draws.allows(self._space.point(values))

    def _catch_up(self, trials: Mapping[bytes, Trial]) -> optuna.Study:
        news = {key: trial for key, trial in trials.items() if self._told.get(key) is not trial}
        # A finished trial cannot change in Optuna, but ours can be retried or given more seeds.
        if self._study is None or any(self._has_changed(*item) for item in news.items()):
            self._study = self._rebuild(trials)
        else:
            for key, trial in news.items():
                if key in self._running or key not in self._told:
                    self._tell(self._study, key, trial)
        self._told |= news
        return self._study

    def _has_changed(self, key: bytes, trial: Trial) -> bool:
        if key in self._running or (told := self._told.get(key)) is None:
            return False
        return (told.state, told.metrics) != (trial.state, trial.metrics) and bool(
            self._params(trial)
        )

    def _rebuild(self, trials: Mapping[bytes, Trial]) -> optuna.Study:
        sampler, self._running = self._method.make(self._spec, len(trials)), {}
        if isinstance(sampler, OutcomeSampler):
            sampler.confine(self._scales, self._allows)
        directions = [StudyDirection[goal.upper()] for goal in self._objective.goals.values()]
        study = optuna.create_study(sampler=sampler, directions=directions)
        for trial, source in self._earlier:
            self._add(study, trial, Note(source=source, earlier=True, seconds=None))
        for key, trial in trials.items():
            if trial.state.ended:
                self._add(study, trial, Note())
            else:
                self._tell(study, key, trial)
        return study

    def _add(self, study: optuna.Study, trial: Trial, more: Note) -> None:
        if params := self._params(trial):
            state, values = self._end(trial)
            frozen = optuna.trial.create_trial(
                state=state,
                values=values,
                params=params,
                distributions={name: self._scales[name].distribution for name in params},
                user_attrs={NOTE: self._note(trial) | more},
                intermediate_values=self._last_report(trial),
                constraints=self._excess(trial),
            )
            study.add_trial(frozen)

    def _tell(self, study: optuna.Study, key: bytes, trial: Trial) -> None:
        if key not in self._running:
            if not (params := self._params(trial)):
                return
            study.enqueue_trial(params)
            self._running[key] = study.ask({n: self._scales[n].distribution for n in params})
        asked = self._running[key]
        asked.set_user_attr(NOTE, self._note(trial))
        if trial.state.ended:
            for step, value in self._last_report(trial).items():
                asked.report(value, step)
            for name, excess in self._excess(trial).items():
                asked.set_constraint(name, excess)
            state, values = self._end(trial)
            study.tell(self._running.pop(key), values, state)

    def _params(self, trial: Trial) -> dict[str, Any]:
        """Empty if the trial lies outside the space, as it may once the ranges have changed."""
        space = self._space
        values = space.values_of(trial.params, self._scales)
        # A trainer fills in its own default where `when` does not hold. That was not searched.
        if unused := values.keys() - space.active(values).keys():
            filled = space.values_of(space.resolve(values), unused)
            values = {n: v for n, v in values.items() if n not in filled or filled[n] != v}
        if any(space.varied[name].position(value) is None for name, value in values.items()):
            return {}
        return {name: self._scales[name].to_optuna(value) for name, value in values.items()}

    def _is_alike(self, trial: Trial) -> bool:
        """Whether an earlier sweep's trial had the fixed settings of this one."""
        space = self._space
        if MEASURED_OTHERWISE in trial.details or not self._params(trial):
            return False
        values = self._middle | space.values_of(trial.params, self._scales)
        return space.resolve(values) == space.current(trial.params)

    def _end(self, trial: Trial) -> tuple[OptunaState, list[float] | None]:
        """Samplers ignore a failed trial. One that diverged is pruned, with no value."""
        if self._objective.standing(trial) is None:
            return OptunaState.FAIL, None
        if trial.state is not TrialState.COMPLETE:
            return OptunaState.PRUNED, None
        values = [measure(trial, goal) for goal in self._objective.goals]
        found = [value for value in values if value is not None]
        return (OptunaState.COMPLETE, found) if found == values else (OptunaState.FAIL, None)

    def _last_report(self, trial: Trial) -> dict[int, float]:
        """Optuna takes no reports under several goals."""
        score = self._objective.score(trial.metrics)
        if trial.state is not TrialState.PRUNED or score is None or self._objective.others:
            return {}
        return {trial.epochs_done: self._objective.oriented(score)}

    def _excess(self, trial: Trial) -> dict[str, float]:
        found = {limit.metric: limit.excess(trial) for limit in self._objective.constraints}
        return {
            name: _UNREPORTED if excess is None else excess
            for name, excess in found.items()
            if excess is not None or trial.state is TrialState.COMPLETE
        }

    def _note(self, trial: Trial) -> Note:
        objective, standing = self._objective, self._objective.standing(trial)
        active = self._space.values_of(trial.params, self._scales)
        note = Note(
            state=(trial.state if trial.state.ended else TrialState.RUNNING).value,
            seconds=trial.seconds / max(len(trial.seeds), 1),
            given="first" in trial.draw,
            inactive=[name for name in self._scales if name not in active],
        )
        # A running trial shows its worth by outlasting the first check, which is at an epoch.
        has_survived = 0 < self._first_rung < trial.epochs_done and not objective.step
        score = objective.score(trial.metrics)
        if score is not None and (standing or (has_survived and not trial.state.ended)):
            note["scores"] = list(objective.scores(trial) or [score])
            note["tie_break"] = 0.0 if objective.others else objective.tie_break(trial.metrics)
            note["step"] = -standing[1] if standing else trial.epochs_done
        return note
