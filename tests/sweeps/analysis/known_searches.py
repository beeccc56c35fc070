"""Searches of problems whose truth is known, run by the real searcher and stopper."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from depthsweep.sweeps.analysis.model.effects import modelled_effects
from depthsweep.sweeps.analysis.model.fit import model_of
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec.space import make_axes
from depthsweep.sweeps.studies.plan import make_plan

UNIT = {"min": 0.0, "max": 1.0}
RATE = {"min": 1e-5, "max": 0.1, "distribution": "log_uniform_values"}
FOUR = dict.fromkeys(["lr", "wd", "batch", "idle"], UNIT)
EPOCHS = 20
NOISES = {
    "none": lambda random, loss: 0.0,
    "normal": lambda random, loss: random.normal(),
    "skewed": lambda random, loss: random.exponential() - 1,
    "heavy": lambda random, loss: random.standard_t(3) / 3**0.5,
    "two-humped": lambda random, loss: (random.random() < 0.2) * 2.5 - 0.5,
    "uneven": lambda random, loss: random.normal() * 4 * loss,
}
"""Each has a mean of 0, and a deviation of about 1."""


@dataclass(frozen=True)
class Problem:
    parameters: dict
    final: Callable
    """The true loss at the last epoch. It takes arrays of values too."""
    start: Callable = lambda p: 0.5
    """How much higher the loss begins."""
    deviation: float = 0.02


def _decades(p):
    return np.log10(p["lr"]) + 3


PROBLEMS = {
    "slow start": Problem(
        FOUR,
        lambda p: 0.1 + (p["lr"] - 0.5) ** 2 + 0.25 * (p["wd"] - 0.5) ** 2,
        lambda p: 0.2 + 0.8 * p["batch"],
        deviation=0.01,
    ),
    "mixed": Problem(
        {
            "lr": RATE,
            "optimizer": {"values": ["adam", "sgd", "lion"]},
            "momentum": UNIT | {"when": {"optimizer": "sgd"}},
            "layers": {"min": 1, "max": 8},
            "idle": UNIT,
        },
        lambda p: (
            0.1
            + 0.08 * _decades(p) ** 2
            + 0.15 / p["layers"]
            + (p["optimizer"] == "sgd") * (0.2 - 0.2 * p.get("momentum", 0))
        ),
        lambda p: 0.6 - 0.1 * _decades(p),
    ),
    "ridge": Problem(
        FOUR | {"lr": RATE},
        lambda p: 0.1 + 0.05 * (_decades(p) - 2 * p["batch"] + 1) ** 2 + 0.1 * p["wd"],
        lambda p: 0.3 + 0.4 * p["batch"],
    ),
    "cliff": Problem(
        FOUR | {"lr": RATE},
        lambda p: (
            0.2 - 0.05 * _decades(p) + 0.1 * p["wd"] + 0.6 / (1 + np.exp(8 - 7 * _decades(p)))
        ),
    ),
    "well": Problem(
        FOUR,
        lambda p: 0.6 - 0.5 * np.exp(-8 * (p["lr"] - 0.7) ** 2 - 3 * (p["wd"] - 0.3) ** 2),
        lambda p: 0.5 - 0.3 * p["lr"],
    ),
    "nothing": Problem(FOUR, lambda p: 0.3 + 0 * p["lr"]),
    "only the start": Problem(FOUR, lambda p: 0.3 + 0 * p["lr"], lambda p: 0.2 + 0.8 * p["batch"]),
}


@cache
def _spec(text):
    return make_plan(text.encode(), datasets=None, samples=0).spec


def spec_for(parameters, seed=0, **keys):
    given = {"program": "train.py", "metric": "loss", "method": "auto", "run_cap": 40} | keys
    spec = _spec(json.dumps(given | {"parameters": parameters}))
    return spec.model_copy(update={"seed": seed})


def sweep_of(spec, trials):
    best = next(iter(spec.objective.best_first(trials)), None)
    stored = spec.model_dump(mode="json")
    return Sweep(id="s1", name="search", state=SweepState.FINISHED, spec=stored, best=best)


def play(spec, train):
    """`train` gives a trial's value of the goal at each epoch. NaN makes it diverge."""
    searcher, stopper, trials, epochs = Search(spec, None, []), make_stopper(spec, []), [], []
    while len(trials) < spec.run_cap and (proposal := searcher.propose()):
        trial = Trial(number=len(trials), state=TrialState.COMPLETE, seeds=[0], **vars(proposal))
        values = train(proposal.params)
        for epoch, value in enumerate(values, 1):
            if math.isnan(value):
                trial = replace(trial, state=TrialState.DIVERGED)
                break
            metrics = {spec.metric.name: [float(value)]}
            trial = replace(trial, metrics=metrics, epochs_done=epoch)
            epochs.append(Epoch(trial=trial.number, epoch=epoch, metrics=metrics))
            if stopper and stopper.judge(trial.number, epoch, metrics, len(values)):
                trial = replace(trial, state=TrialState.PRUNED)
                break
        for observer in filter(None, [searcher, stopper]):
            observer.observe(trial)
        trials.append(trial)
    return sweep_of(spec, trials), trials, epochs


def search(problem, noise="normal", seed=0, **keys):
    """Gives the sweep, its trials and their epochs. Part of a trial's luck shows from its start."""
    random, epoch = np.random.default_rng(seed), np.arange(1, EPOCHS + 1)

    def train(params):
        final = float(problem.final(params))
        luck = problem.deviation * NOISES[noise](random, final) * (0.5 + 0.5 * epoch / EPOCHS)
        jitter = problem.deviation * (noise != "none") * 0.3 * random.normal(size=EPOCHS)
        left = problem.start(params) * np.exp(-epoch / 3) * (1 - epoch / EPOCHS)
        return final + left + luck + jitter

    return play(spec_for(problem.parameters, seed, **keys), train)


def true_curve(problem, name, values):
    """Averaged over the other parameters, where they allow this one."""
    others = _even_sample(json.dumps(problem.parameters))
    allowing = problem.parameters[name].get("when", {})
    return np.array([np.mean(problem.final(others | allowing | {name: v})) for v in values])


@cache
def _even_sample(parameters):
    random, units = np.random.default_rng(0), (np.arange(4800) + 0.5) / 4800
    axes = make_axes(spec_for(json.loads(parameters)))
    return {
        name: random.permutation([axis.dimension.at(unit) for unit in units])
        for name, axis in axes.items()
    }


@dataclass(frozen=True)
class Judged:
    speaks: bool
    coverage: float = math.nan
    """The share of the true curves that the bands hold."""
    has_false_claim: bool = False
    """An effect's interval or a good range misses the truth, or an idle parameter is named."""
    names_the_largest: bool = False


def judge(problem, sweep, trials, epochs):
    model = model_of(sweep, trials, epochs)
    if model.note:
        return Judged(speaks=False)
    covered, variances, mistakes = [], {}, []
    for name, profile in model.profiles.items():
        values, (low, high) = profile.scale.values, profile.band()
        truth = true_curve(problem, name, values)
        covered.append(np.mean((low <= truth) & (truth <= high)))
        variances[name] = truth.var() / (3 if "when" in problem.parameters[name] else 1)
        if model.matters(name):
            best_of_good = min(truth[values.index(value)] for value in profile.good_values)
            mistakes.append(np.ptp(truth) < 1e-9 or best_of_good > truth.min() + 1e-9)
    for effect in modelled_effects(model).effects:
        a, b = true_curve(problem, effect.parameter, [effect.a, effect.b])
        mistakes.append(not effect.ci95[0] <= a - b <= effect.ci95[1])
    is_largest = max(variances, key=variances.get) == next(iter(model.importance))
    return Judged(True, float(np.mean(covered)), any(mistakes), is_largest)
