"""Other libraries' searches at their defaults. All get a list of ordered values by its indices."""

import logging
import math
import tempfile
import warnings
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables.table import Config, Table


def _listed(one: dict[str, Any]) -> list[Any] | None:
    return one.get("choices") or one.get("values")


def _natural(table: Table, drawn: Config) -> Config:
    return {
        name: listed[int(value)] if (listed := _listed(table.space[name])) else value
        for name, value in drawn.items()
    }


class Optuna:
    """TPE with a pruner, or the Gaussian process, which learns nothing from a pruned trial."""

    def __init__(self, table: Table, seed: int, gp: bool = False, median: bool = False) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        sampler = (optuna.samplers.GPSampler if gp else optuna.samplers.TPESampler)(seed=seed)
        pruner = optuna.pruners.HyperbandPruner(max_resource=table.epochs)
        pruner = optuna.pruners.MedianPruner() if median else pruner
        self._study = optuna.create_study(
            study_name=str(seed),
            sampler=sampler,
            pruner=optuna.pruners.NopPruner() if gp else pruner,
        )
        self._table, self._trials, self._pruned = table, {}, optuna.trial.TrialState.PRUNED

    def ask(self) -> tuple[int, Config]:
        trial = self._study.ask()
        self._trials[trial.number] = trial
        for name, one in self._table.space.items():
            parent = one.get("when")
            if parent and _natural(self._table, trial.params)[parent] != one.get("is", True):
                continue
            if "choices" in one:
                trial.suggest_categorical(name, range(len(one["choices"])))
            elif "values" in one:
                trial.suggest_int(name, 0, len(one["values"]) - 1)
            else:
                suggest = trial.suggest_int if one.get("int") else trial.suggest_float
                suggest(name, one["min"], one["max"], log=one.get("log", False))
        return trial.number, _natural(self._table, trial.params)

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        if math.isnan(value):  # TPE ignores a failed trial, but keeps away from this one.
            self._trials[trial].report(value, epoch)
            self._study.tell(trial, state=self._pruned)
            return False
        if epoch == self._table.epochs:
            self._study.tell(trial, value)
            return False
        self._trials[trial].report(value, epoch)
        if stopped := self._trials[trial].should_prune():
            self._study.tell(trial, state=self._pruned)
        return not stopped


class SyneTune:
    """ASHA, with random draws or with conformal quantile regression."""

    def __init__(self, table: Table, seed: int, cqr: bool = False) -> None:
        from syne_tune import config_space as spaces
        from syne_tune.optimizer import baselines

        logging.disable(logging.WARNING)
        np.random.seed(seed)
        space = {}
        for name, one in table.space.items():
            if "choices" in one:
                space[name] = spaces.choice([str(k) for k in range(len(one["choices"]))])
            elif "values" in one:
                space[name] = spaces.randint(0, len(one["values"]) - 1)
            else:
                real = spaces.loguniform if one.get("log") else spaces.uniform
                space[name] = (spaces.randint if one.get("int") else real)(one["min"], one["max"])
        self._scheduler = (baselines.ASHACQR if cqr else baselines.ASHA)(
            space, metric="value", time_attr="epoch", max_t=table.epochs, random_seed=seed
        )
        self._table, self._trials = table, []

    def ask(self) -> tuple[int, Config]:
        from syne_tune.backend.trial_status import Trial

        trial = Trial(len(self._trials), self._scheduler.suggest().config, datetime.now())
        self._trials.append(trial)
        self._scheduler.on_trial_add(trial)
        return trial.trial_id, _natural(self._table, trial.config)

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        if math.isnan(value):
            self._scheduler.on_trial_error(self._trials[trial])
            return False
        result = {"value": value, "epoch": epoch}
        return bool(self._scheduler.on_trial_result(self._trials[trial], result) == "CONTINUE")


class Smac:
    """Its multi-fidelity facade where there are curves, and else the one for hyperparameters."""

    def __init__(self, table: Table, seed: int) -> None:
        import smac

        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        self._folder = tempfile.TemporaryDirectory()
        curves = table.epochs > 1
        scenario = smac.Scenario(
            _configuration_space(table, seed),
            deterministic=True,
            n_trials=table.budget // int(table.epochs**0.5),
            output_directory=Path(self._folder.name),
            seed=seed,
            **({"min_budget": 1, "max_budget": table.epochs} if curves else {}),
        )
        facade = smac.MultiFidelityFacade if curves else smac.HyperparameterOptimizationFacade
        self._smac = facade(scenario, lambda config, seed=0, budget=0: 0.0, logging_level=False)
        self._table, self._numbers, self._asked, self._new = table, {}, {}, count()

    def ask(self) -> tuple[int, Config]:
        asked = self._smac.ask()
        if self._numbers.get(asked.config, -1) in (-1, *self._asked):
            self._numbers[asked.config] = next(self._new)
        self._asked[trial := self._numbers[asked.config]] = asked
        return trial, _natural(self._table, dict(asked.config))

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        from smac.runhistory import TrialValue

        if math.isnan(value):
            value = math.inf  # SMAC's own cost for a crash.
        elif epoch < round(self._asked[trial].budget or 1):
            return True
        self._smac.tell(self._asked.pop(trial), TrialValue(cost=value), save=False)
        return False


class PriorBand:
    """NePS's, which first trains the defaults to their end, as in its paper. It needs curves."""

    def __init__(self, table: Table, seed: int, defaults: str) -> None:
        import neps
        import torch

        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        np.random.seed(seed)
        torch.manual_seed(seed)
        given = table.config_of(table.default_point(defaults, seed))
        space = {"epoch": neps.HPOInteger(1, table.epochs, is_fidelity=True)}
        for name, one in table.space.items():
            prior = given.get(name)
            if listed := _listed(one):
                prior = None if prior is None else listed.index(prior)
            if "choices" in one:
                space[name] = neps.HPOCategorical(list(range(len(listed))), prior=prior)
            elif "values" in one:
                space[name] = neps.HPOInteger(0, len(listed) - 1, prior=prior)
            else:
                kind = neps.HPOInteger if one.get("int") else neps.HPOFloat
                space[name] = kind(one["min"], one["max"], log=one.get("log", False), prior=prior)
        self._neps = neps.AskAndTell(
            neps.algorithms.priorband(
                neps.SearchSpace(space), sample_prior_first="highest_fidelity"
            )
        )
        self._table, self._asked = table, {}

    def ask(self) -> tuple[int, Config]:
        asked = self._neps.ask()
        # An id is the configuration's number and its rung, so a promoted one keeps its trial.
        self._asked[trial := int(asked.id.partition("_")[0])] = asked
        return trial, _natural(self._table, {n: asked.config[n] for n in self._table.space})

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        if not math.isnan(value) and epoch < self._asked[trial].config["epoch"]:
            return True
        self._neps.tell(self._asked.pop(trial), math.inf if math.isnan(value) else value)
        return False


def _configuration_space(table: Table, seed: int) -> Any:
    import ConfigSpace as spaces

    space = spaces.ConfigurationSpace(seed=seed)
    for name, one in table.space.items():
        if "choices" in one:
            space.add(spaces.Categorical(name, list(range(len(one["choices"])))))
        elif "values" in one:
            space.add(spaces.Integer(name, (0, len(one["values"]) - 1)))
        else:
            kind = spaces.Integer if one.get("int") else spaces.Float
            space.add(kind(name, (one["min"], one["max"]), log=one.get("log", False)))
    for name, one in table.space.items():
        if parent := one.get("when"):
            on = table.space[parent]["choices"].index(True)
            space.add(spaces.EqualsCondition(space[name], space[parent], on))
    return space
