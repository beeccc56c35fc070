"""Tries a plan's first trial in this process, as a worker would run it."""

import io
import math
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import chdir, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.spec.goals import Metric
from depthsweep.sweeps.spec.space import make_axes
from depthsweep.sweeps.studies.plan import SweepPlan
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.expression_goal import ExpressionGoal
from depthsweep.trainers.interface import Context, Diverged, Failed, Metrics, Params, Training
from depthsweep.trainers.script.delivery import Delivery
from depthsweep.trainers.script.environments.recipe import Preparing
from depthsweep.trainers.script.trainer import ScriptTrainer
from depthsweep.trainers.script.training import ScriptTraining


@dataclass
class Tried:
    params: Params
    command: str | None = None
    received: dict[str, str] = field(default_factory=dict)
    """How the script took each parameter, as far as can be told."""
    metrics: dict[str, float] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    epochs: list[float] = field(default_factory=list)
    """The goal's value in each."""
    seed: str | None = None
    """The script's own option or setting that was given the run's seed."""
    pinned_seed: str | None = None
    """The line that seems to give every run the same seed."""
    problem: str | None = None


def try_first_trial(
    settings: Settings, plan: SweepPlan, epochs: int, log: Callable[[str], None]
) -> Tried:
    spec, tried = plan.spec, Tried(plan.samples[0])
    trainer, fingerprint = spec.make_trainer(), plan.data and plan.data.fingerprint
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if isinstance(plan, ScriptPlan):
            zipfile.ZipFile(io.BytesIO(plan.code.archive)).extractall()
            assert isinstance(trainer, ScriptTrainer)
            trainer = trainer.for_sweep("none", plan.secrets)
        context = Context(
            seeds=tuple(replicate_seeds(spec.seed, 1)),
            several_seeds=spec.has_several_seeds,
            data=DataStore(settings.home, None).load(fingerprint) if fingerprint else None,
            validation=spec.validation,
            fold=spec.replication.fold(0),
            metric=spec.metric.name,
            reading=spec.metric.reading,
            best=spec.metric.best,
            scratch=Path(folder),
            threads=math.ceil(spec.resources.cpus),
            gpus=_gpus(plan),
            log=log,
        )
        try:
            with closing(trainer.start(tried.params, context)) as training:
                length = trainer.epochs(tried.params) or epochs
                _train(training, min(epochs, length), spec.metric, tried)
                if isinstance(training, ScriptTraining) and training.delivery:
                    _check_delivery(training.delivery, plan, tried)
        except KeyboardInterrupt:
            tried.problem = f"it was interrupted after {len(tried.epochs)} reports of the goal"
        except (Failed, Diverged) as error:
            tried.problem = str(error)
        except Exception as error:
            tried.problem = f"{type(error).__name__}: {first_line(error)}"
    return tried


def _gpus(plan: SweepPlan) -> float:
    """Under `auto`, a script is left to see whatever the machine has."""
    if (asked := plan.spec.resources.gpus) != "auto" or plan.spec.is_script:
        return 1.0 if asked == "auto" else asked
    import torch

    return float(torch.cuda.is_available())


def _next_epoch(training: Training) -> Metrics | None:
    while True:
        with suppress(Preparing):
            return training.train_epoch()


def _train(training: Training, epochs: int, metric: Metric, tried: Tried) -> None:
    goal, expression = metric.name, metric.reading.expression
    try:
        while len(tried.epochs) < epochs and (metrics := _next_epoch(training)) is not None:
            if expression and not isinstance(training, ScriptTraining):
                derived = ExpressionGoal(expression, tried.params)
                metrics = derived.added_to(metrics, goal, training.details())
            tried.metrics |= {name: values[0] for name, values in metrics.items()}
            tried.epochs.append(tried.metrics.get(goal, math.nan))
    finally:
        tried.sources = dict.fromkeys(tried.metrics, "the trainer")
        if isinstance(training, ScriptTraining):
            tried.command = training.command
            tried.received = training.delivery.received() if training.delivery else {}
            tried.metrics, tried.sources = training.heard()
    if goal not in tried.metrics:
        tried.problem = f"the trial never reported the metric {goal!r}"


def _check_delivery(delivery: Delivery, plan: SweepPlan, tried: Tried) -> None:
    """The script is still running, so these checks have not been made yet."""
    tried.seed, tried.pinned_seed = delivery.seed_given_as, delivery.pinning_line()
    delivery.check()
    varied = {axis.path[0] for axis in make_axes(plan.spec).values() if axis.dimension.size != 1}
    unread = [
        name for name in delivery.unread_parameters() if name in varied or delivery.uses_wandb
    ]
    if unread and not tried.problem:
        tried.problem = (
            f"the script has not read {', '.join(unread)} from wandb.config or its arguments; "
            "if it reads its settings from a file, name that file in `config:`"
        )
