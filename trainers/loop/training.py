"""One trial of an image classifier.

Between epochs the replicates rest in host memory. An epoch loads them into lanes, as many at a
time as there are lanes, and steps the lanes in turn, so that on a GPU their streams overlap.
Only a whole epoch replaces the resting states, so one that runs out of memory can be run again.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from depthsweep.trainers import mistakes
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import (
    CALIBRATED_LOSS,
    FLAW,
    GRADIENT_NORM,
    TEST_MISTAKES,
    Context,
    Diverged,
    Metrics,
    Params,
    Training,
)
from depthsweep.trainers.loop import averaging, checkpoint, devices, normalisation, spare_lanes
from depthsweep.trainers.loop.flaws import flaw
from depthsweep.trainers.loop.lane import STATISTICS, STEP, Lane, State
from depthsweep.trainers.loop.optimizer import learning_rates
from depthsweep.trainers.loop.own_attributes import Changes, OwnAttributes
from depthsweep.trainers.loop.randomness import Generators, Purpose, derive_seed, drawing_from
from depthsweep.trainers.loop.tensors import prepare
from depthsweep.trainers.loop.trial_lanes import TrialLanes, blueprint
from depthsweep.trainers.memory import out_of_memory
from depthsweep.trainers.model import files
from depthsweep.trainers.model.preprocessing import Standardised, standardise

T = TypeVar("T")
Group = Sequence[tuple[Lane, int]]
"""Lanes, each with the number of the replicate that it holds."""


class ClassifierTraining(Training):
    def __init__(
        self,
        trainer: str,
        build: Callable[[Params, DataInfo], nn.Module],
        params: Params,
        context: Context,
    ) -> None:
        if context.data is None:
            raise ValueError("an image classifier needs a data set")
        self._trainer, self._build, self._params = trainer, build, params
        self._seeds, self._log, self._info = context.seeds, context.log, context.data.info
        self._devices = devices.granted(context)
        self._at_once = min(len(self._seeds), devices.lane_limit(self._devices))
        self._keeps_lanes = devices.keeps_lanes(self._devices[0])
        self._fits_statistics = not context.running_statistics
        self._epoch = 0
        self._best_models: dict[int, State] = {}
        self._flaw: str | None = None
        self._test_mistakes: dict[str, str] = {}
        with ExitStack() as settings:
            if self._keeps_lanes:
                settings.callback(spare_lanes.release_when_idle)
            settings.enter_context(devices.configured(self._devices, context.threads))
            self._data = prepare(context.data, context.fold or context.validation)
            self._each_epoch = {"train": "sample"} | (
                {"val": "val"} if "val" in self._data.splits else {}
            )
            self._batch = min(params["batch_size"], max(2, len(self._data.splits["train"])))
            models = [self._new_model(seed) for seed in self._seeds]
            self._states = [model.tensors() for model in models]
            self._own = OwnAttributes(models)
            self._may_add_lanes = self._devices[0].type == "cpu"
            if self._may_add_lanes and not self._own.are_alike:
                self._at_once = len(self._seeds)
            self._size = sum(weight.numel() for weight in models[0].parameters())
            self._model_names = list(self._states[0])
            self._lanes = TrialLanes(
                params,
                context,
                self._devices,
                self._data,
                blueprints=[blueprint(m, params, context, self._keeps_lanes) for m in models],
                new_model=self._new_model,
                batches=self._batches(self._seeds[0]),
                splits=list(self._each_epoch.values()),
            )
            self._settings = settings.pop_all()

    def train_epoch(self) -> Metrics | None:
        if self._epoch >= self._params["epochs"]:
            return None
        states, rows = zip(*self._over_replicates(self._train, self._states), strict=True)
        metrics = self._collect(rows, epoch=self._epoch + 1)
        del metrics["training loss"]
        self._states, self._epoch = list(states), self._epoch + 1
        return metrics

    def keep_as_best(self, replicate: int) -> None:
        state = averaging.averaged_model(self._states[replicate])
        self._best_models[replicate] = self._model_in(state)

    @property
    def has_best_models(self) -> bool:
        return len(self._best_models) == len(self._seeds)

    @property
    def _final_states(self) -> list[State]:
        if not self.has_best_models:
            return list(map(averaging.averaged_model, self._states))
        return [self._best_models[replicate] for replicate in range(len(self._seeds))]

    def _model_in(self, state: State) -> State:
        """A copy, since a state's tensors share their memory with the optimiser's."""
        return {name: state[name].clone() for name in self._model_names}

    def finish(self) -> Metrics:
        tested = self._over_replicates(_test, self._final_states, also_evaluates=["train", "test"])
        rows, wrong = zip(*tested, strict=True)
        if len(self._data.splits["test"]) <= mistakes.MOST_IMAGES:
            self._test_mistakes = dict(zip(map(str, self._seeds), wrong, strict=True))
        metrics = self._collect(rows, epoch=self._epoch)
        labels, classes = self._data.splits["train"].labels, len(self._info.classes)
        self._flaw = next(filter(None, (flaw(row, labels, classes) for row in rows)), None)
        return metrics

    def save(self, folder: Path) -> None:
        saved = checkpoint.Saved(self._epoch, self._states, self._best_models, self._own.changes)
        checkpoint.write(folder, self._seeds, saved)

    def restore(self, folder: Path) -> None:
        saved = checkpoint.read(folder, self._seeds, like=self._states[0])
        self._own.resume_from(saved.attributes, after="a checkpoint")
        self._epoch, self._states, self._best_models, _ = saved

    def export(self, folder: Path, replicate: int) -> None:
        files.write(
            folder,
            self._model_in(self._final_states[replicate]),
            trainer=self._trainer,
            params=self._params,
            data=self._info,
            mean=self._data.mean,
            std=self._data.std,
        )

    def details(self) -> dict[str, Any]:
        optional = {
            FLAW: self._flaw,
            "nondeterministic_operations": self._lanes.nondeterministic,
            TEST_MISTAKES: self._test_mistakes,
        }
        return {
            "device": devices.describe(self._devices),
            "model_size": self._size,
            "execution": self._lanes.execution,
            "replicates_at_once": self._at_once,
        } | {name: value for name, value in optional.items() if value}

    def close(self) -> None:
        with self._settings:
            self._lanes.close()

    def _train(self, group: Group) -> list[tuple[State, dict[str, float]]]:
        steps = math.ceil(len(self._data.splits["train"]) / self._batch)
        rates = learning_rates(self._params, self._epoch, steps)
        averages = averaging.is_on(self._params)
        averaging_rates = averaging.rates(self._params, self._epoch, steps) if averages else None
        for lane, replicate in group:
            seed = self._seeds[replicate]
            masks = derive_seed(seed, Purpose.MASKS, self._epoch)
            lane.begin(self._batches(seed), rates, masks, averaging_rates)
        for step in range(steps):
            for lane, _ in group:
                lane.advance(step)
        if averages:
            states = [_switch_to_average(lane) for lane, _ in group]
            rows = _measure(group, **self._each_epoch)
        else:
            lag = normalisation.statistics_lag(rates, self._params["lr"])
            for lane, _ in group if self._fits_statistics else ():
                if lane.has_statistics and (lag or not lane.fits_as_in_training):
                    lane.evaluate(STATISTICS)
            rows = _measure(group, **self._each_epoch)
            states = [lane.dump() for lane, _ in group]
        if self._params.get("log_gradients") is True:
            for (lane, _), row in zip(group, rows, strict=True):
                norms = enumerate(lane.gradient_norms(), 1)
                row.update({f"{GRADIENT_NORM}{block}": norm for block, norm in norms})
        return [
            (state, {"training loss": lane.results()[STEP][0] / steps} | row)
            for (lane, _), state, row in zip(group, states, rows, strict=True)
        ]

    def _batches(self, seed: int) -> Tensor:
        """This epoch's image indices, a row for each step.

        The last row is filled up from the first: a graph needs one batch size, and batch
        normalisation more than one image.
        """
        count = len(self._data.splits["train"])
        generator = torch.Generator().manual_seed(derive_seed(seed, Purpose.ORDER, self._epoch))
        order = torch.randperm(count, generator=generator)
        return torch.cat([order, order[: -count % self._batch]]).view(-1, self._batch)

    def _over_replicates(
        self,
        work: Callable[[Group], list[T]],
        states: list[State],
        also_evaluates: Sequence[str] = (),
    ) -> list[T]:
        """Do the work for every replicate, with fewer at a time whenever memory runs out."""
        spares_may_be_to_blame = self._keeps_lanes
        while True:
            try:
                return self._in_groups(work, states, also_evaluates)
            except RuntimeError as error:
                if not out_of_memory(error):
                    raise
                if self._at_once == 1 and not spares_may_be_to_blame:
                    raise MemoryError(
                        "even one replicate does not fit in the device's memory; lower "
                        "batch_size or the network's size, or share the GPU between fewer trials"
                    ) from error
            # Not in the handler, whose traceback still holds the lanes.
            self._lanes.free_memory()
            self._own.resume_from(self._own.changes, after="running out of memory")
            if spares_may_be_to_blame:
                spares_may_be_to_blame = False
                continue
            self._at_once, self._may_add_lanes = math.ceil(self._at_once / 2), False
            self._log(f"Out of memory: trying again with {self._at_once} replicates at a time")

    def _in_groups(
        self, work: Callable[[Group], list[T]], states: list[State], also_evaluates: Sequence[str]
    ) -> list[T]:
        if self._shares_wrongly():
            self._give_each_a_lane()
        results = []
        changes: dict[int, Changes] = {}
        with self._lanes.open(states[: self._at_once], also_evaluates) as lanes:
            for first in range(0, len(self._seeds), len(lanes)):
                group = list(zip(lanes, range(first, len(self._seeds)), strict=False))
                for lane, replicate in group:
                    lane.load(states[replicate])
                    self._own.put_back(lane, replicate)
                results += work(group)
                changes |= self._own.read(group)
                if self._shares_wrongly():
                    break
        if self._shares_wrongly():  # No earlier epoch changed an attribute, so nothing is lost.
            return self._in_groups(work, states, also_evaluates)
        self._own.changes = changes
        return results

    def _shares_wrongly(self) -> bool:
        return self._own.unshareable is not None and self._at_once < len(self._seeds)

    def _give_each_a_lane(self) -> None:
        if not self._may_add_lanes:
            raise ValueError(
                f"each replicate has its own `{self._own.unshareable}`, which is neither a "
                f"parameter nor a buffer, and only {self._at_once} of {len(self._seeds)} networks "
                "fit at once; keep it in a buffer"
            )
        self._lanes.free_memory()
        self._at_once = len(self._seeds)

    def _new_model(self, seed: int) -> Standardised:
        with drawing_from(Generators(torch.device("cpu"), derive_seed(seed, Purpose.WEIGHTS))):
            network = self._build(self._params, self._info)
            return standardise(network, self._info, self._data.mean, self._data.std)

    def _collect(self, rows: Sequence[dict[str, float]], epoch: int) -> Metrics:
        for seed, row in zip(self._seeds, rows, strict=True):
            for name, value in row.items():
                if not math.isfinite(value):
                    raise Diverged(f"the {name} of seed {seed} is {value} in epoch {epoch}")
        return {name: [row[name] for row in rows] for name in rows[0]}


def _switch_to_average(lane: Lane) -> State:
    """Leave the averaged model in the lane. Returns a state with both it and the trained one."""
    assert lane.average
    trained = lane.dump()
    lane.load(averaging.averaged_model(trained))
    lane.evaluate(STATISTICS)
    return trained | lane.average.statistics_in(lane.dump())


def _test(group: Group) -> list[tuple[dict[str, float], str]]:
    """Each lane's final metrics, and the test images that it got wrong."""
    rows = _measure(group, train="train", test="test")
    wrong = [mistakes.encode(lane.test_mistakes().numpy()) for lane, _ in group]
    return list(zip(rows, wrong, strict=True))


def _measure(group: Group, **splits: str) -> list[dict[str, float]]:
    """Each lane's loss and error on some splits, keyed by the metrics' prefixes."""
    for lane, _ in group:
        for split in splits.values():
            lane.evaluate(split)
    return [
        {
            metric: value
            for name, split in splits.items()
            for metric, value in zip(_metrics_of(name), results[split], strict=True)
        }
        for results in (lane.results() for lane, _ in group)
    ]


def _metrics_of(prefix: str) -> list[str]:
    """In the order of a lane's results."""
    return [f"{prefix}_loss", f"{prefix}_error", *([CALIBRATED_LOSS] if prefix == "val" else [])]
