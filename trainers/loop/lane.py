"""A lane trains one replicate at a time: a model, its optimiser, and on a GPU its own stream."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from depthsweep.trainers.interface import Params
from depthsweep.trainers.loop import averaging, devices, gradients, normalisation
from depthsweep.trainers.loop.attributes import Attributes, attributes
from depthsweep.trainers.loop.augment import augment
from depthsweep.trainers.loop.calibration import calibrated_loss
from depthsweep.trainers.loop.flat import FlatTensors
from depthsweep.trainers.loop.optimizer import Optimizer
from depthsweep.trainers.loop.randomness import EXCLUSIVE, Generators, drawing_from
from depthsweep.trainers.loop.tensors import Tensors
from depthsweep.trainers.model.preprocessing import Standardised
from depthsweep.trainers.networks import shifted
from depthsweep.trainers.networks.layers import adjustable_layers
from depthsweep.trainers.networks.residual import SResNet

State = dict[str, Tensor]
"""A replicate's weights, statistics and optimiser state, in host memory. Never changed in place."""

STEP = "step"
STATISTICS = "statistics"
"""The work that fits batch normalisation to the weights. It is done as an evaluation is."""
_MISTAKES = "mistakes"
_STEPS_BETWEEN_WAITS = 8


class Lane:
    """Its tensors never move, so a captured step serves any replicate that is loaded into it, and
    any trial that differs only in the numbers that `begin` and `adjust` take.

    On a GPU, `advance` and `evaluate` only queue work, and no method waits for another lane's.
    """

    def __init__(
        self, model: Standardised, params: Params, data: Tensors, device: torch.device, batch: int
    ) -> None:
        self.device = device
        self.generators = Generators(device)
        self.replays: dict[str, Callable[[], None]] = {}
        """What has been captured: `STEP`, and the evaluation of a split under its name."""
        self.pool: Any = None
        """The memory that its graphs share."""
        self.nondeterministic: list[str] = []
        """The operations of its network that are known to be so."""
        self._data = data
        self._label_smoothing = params["label_smoothing"]
        self._augment = params.get("augment") is True
        self._loaded: State | None = None
        self._marker: torch.cuda.Event | None = None
        if device.type == "cpu" and shifted.matmul_is_faster():
            shifted.adopt(model.network)
        self.stream = devices.take_stream(device)
        try:
            with EXCLUSIVE, self.active():
                self._allocate(model, params, batch)
        except BaseException:
            devices.return_stream(self.stream)
            raise
        is_compared = devices.keeps_lanes(device) or type(model.network) is not SResNet
        self._as_built = attributes(self.model) if is_compared else {}
        self._first_seen: Attributes = {}

    def _allocate(self, model: Standardised, params: Params, batch: int) -> None:
        device, splits = self.device, self._data.splits
        self.model = model.to(device)
        self._optimizer = Optimizer(model, params, device)
        tensors = dict(chain(model.named_parameters(), model.named_buffers()))
        steps = max(2, math.ceil(len(splits["train"]) / batch))  # A graph's check takes two.
        self.average = None
        if averaging.is_on(params):
            self.average = averaging.WeightAverage(model, steps, device)
            tensors |= self.average.state
        self.has_statistics = any(map(normalisation.has_statistics, model.modules()))
        self.fits_as_in_training = type(model.network) is SResNet and self.average is None
        """Then fitted statistics are what the running ones become once the weights have settled.
        A plug-in's training mode might change what it has learnt, so it is fitted as evaluated."""
        self._switched_for_statistics: list[nn.Module] = []
        self._sample_batches = normalisation.sample_batches(len(splits["train"]), batch).to(device)
        self._state = FlatTensors(tensors | self._optimizer.state, device)
        self._batches = torch.zeros(steps, batch, dtype=torch.int64, device=device)
        self._rates = torch.zeros(steps, device=device)
        self._steps_done = torch.zeros(1, dtype=torch.int64, device=device)
        self._outputs = {
            name: torch.zeros(3 if name == "val" else 2, dtype=torch.float64, device=device)
            for name in splits
        }
        self._outputs[STEP] = torch.zeros(1, device=device)
        self._outputs[_MISTAKES] = torch.zeros(len(splits["test"]), dtype=torch.bool, device=device)
        self._results = FlatTensors(self._outputs, device)
        self._places = [
            (layer, name, tensor, tensor.detach())
            for layer in model.modules()
            for name, tensor in chain(
                layer.named_parameters(recurse=False), layer.named_buffers(recurse=False)
            )
        ]
        self.numbers: list[Tensor] = []
        if devices.keeps_lanes(device):
            owners = [(layer, layer.adjustable) for layer in adjustable_layers(model)]
            for owner, name in [(self._optimizer, "weight_decay"), *owners]:
                self.numbers.append(torch.zeros((), device=device))
                setattr(owner, name, self.numbers[-1])

    def adjust(self, numbers: Sequence[float]) -> None:
        """Take the weight decay, then each adjustable layer's number.

        A lane that is never kept uses the plain numbers that it was built with.
        """
        with self.active():
            for tensor, number in zip(self.numbers, numbers, strict=False):
                tensor.fill_(number)

    def is_reusable(self) -> bool:
        """Whether it is captured, and `load` would replace all that its last trial has left."""
        return STEP in self.replays and attributes(self.model) == self._as_built

    def changed_attributes(self) -> list[str]:
        """Those that are known to have changed since it was built.

        One with a tensor on the GPU may be set once, as a cache is. It has changed if it has moved
        since an earlier call, since a graph would go on reading the old place.
        """
        now = attributes(self.model) if self._as_built else {}
        places = attributes(self.model, by_address=True) if None in now.values() else {}
        changed = []
        for name, value in now.items():
            if value is None:
                if places[name] != self._first_seen.setdefault(name, places[name]):
                    changed.append(name)
            elif value != self._as_built.get(name):
                changed.append(name)
        return changed

    def regain_tensors(self) -> None:
        """A network may assign a new tensor to a buffer or a weight. Copy it to the old place."""
        moved = [
            (layer, name, tensor, place, now.detach().clone())  # It may be another's old tensor.
            for layer, name, tensor, place in self._places
            if (now := getattr(layer, name, None)) is not None
            and now.data_ptr() != place.data_ptr()
            and (now.shape, now.dtype) == (place.shape, place.dtype)
        ]
        for layer, name, tensor, place, value in moved:
            tensor.data = place.copy_(value)
            setattr(layer, name, tensor)

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.stream is None:
            yield
        else:
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
                yield

    def _mark(self) -> torch.cuda.Event | None:
        """A blocking event, since a thread for each lane would otherwise spin on one core."""
        if self.stream is None:
            return None
        marker = torch.cuda.Event(blocking=True)
        marker.record(self.stream)
        return marker

    def wait(self) -> None:
        if marker := self._mark():
            marker.synchronize()

    def close(self) -> None:
        self.drop_graphs()
        with EXCLUSIVE:
            del self._state, self._results  # Freeing pinned memory touches the stream.
            devices.return_stream(self.stream)

    def drop_graphs(self) -> None:
        self.wait()
        with EXCLUSIVE:
            self.replays.clear()
            self.pool = None
            self.model.zero_grad()
            self.generators = Generators(self.device)  # A broken capture leaves the old locked.

    def load(self, state: State) -> None:
        """What the state lacks is zeroed: a new replicate has no optimiser state yet."""
        if state is not self._loaded:
            self._loaded = None
            self.wait()
            with self.active():
                self._state.write(self.average.completed(state) if self.average else state)
            self._loaded = state

    def dump(self) -> State:
        self._loaded = self._copy_of(self._state)
        return self._loaded

    def results(self) -> dict[str, list[float]]:
        """Under `STEP`, the sum of the epoch's losses. For each evaluated split, its mean
        cross-entropy, with no label smoothing, and its error in percent. For `val`, then also its
        calibrated loss.
        """
        outputs = self._copy_of(self._results)
        return {name: values.tolist() for name, values in outputs.items() if name != _MISTAKES}

    def test_mistakes(self) -> Tensor:
        """Whether each image was wrong, when `test` was last evaluated."""
        return self._copy_of(self._results)[_MISTAKES]

    def _copy_of(self, tensors: FlatTensors) -> dict[str, Tensor]:
        with self.active():
            tensors.fetch()
        self.wait()
        return tensors.read()

    def begin(
        self, batches: Tensor, rates: Tensor, seed: int, averaging_rates: Tensor | None = None
    ) -> None:
        """Take an epoch's plan: each step's images and rates, and the masks' seed."""
        self._loaded = None
        self.generators.seed(seed)
        self.model.train()
        self._switched_for_statistics = normalisation.layers_to_switch(
            self.model, as_in_training=self.fits_as_in_training
        )
        with self.active():
            self._batches[: len(batches)].copy_(batches, non_blocking=True)
            self._rates[: len(rates)].copy_(rates, non_blocking=True)
            if self.average and averaging_rates is not None:
                self.average.rates[: len(rates)].copy_(averaging_rates, non_blocking=True)
            self._steps_done.zero_()
            for output in self._outputs.values():
                output.zero_()

    def advance(self, step: int) -> None:
        # A launch into a full queue would spin, and hold up the other lanes' launches.
        if step % _STEPS_BETWEEN_WAITS == 0:
            if self._marker:
                self._marker.synchronize()
            self._marker = self._mark()
        self._do(STEP)

    def evaluate(self, split: str) -> None:
        self.model.eval()
        self.generators.seed(0)
        self._do(split)

    def _do(self, work: str) -> None:
        with self.active():
            if replay := self.replays.get(work):
                replay()
            else:
                with drawing_from(self.generators):
                    self.run_eagerly(work)

    def run_eagerly(self, work: str) -> None:
        """All that a graph captures. It reads and writes only tensors on the device."""
        if work == STEP:
            self.step()
            return
        if work == STATISTICS:
            self._estimate_statistics()
        else:
            self._measure(work)
        self.regain_tensors()

    def loss(self) -> Tensor:
        """Of the next step's batch."""
        images, labels = self._data.splits["train"].take(self._batches[self._steps_done][0])
        if self._augment:
            images = augment(images)
        return cross_entropy(self.model(images), labels, label_smoothing=self._label_smoothing)

    def step(self) -> None:
        loss = self.loss()
        loss.backward()
        self.regain_tensors()
        self._optimizer.lr.copy_(self._rates[self._steps_done][0])
        self._optimizer.step()
        if self.average:
            self.average.update(self._steps_done)
        self._outputs[STEP] += loss.detach()
        self._steps_done += 1

    @property
    def _evaluation_batch(self) -> int:
        """With no gradients a larger batch fits. A CPU prefers one that stays in its cache."""
        return self._batches.shape[1] * (2 if self.stream is None else 16)

    def _estimate_statistics(self) -> None:
        batches = (self._data.splits["sample"].take(rows)[0] for rows in self._sample_batches)
        normalisation.estimate_statistics(self.model, self._switched_for_statistics, batches)

    @torch.no_grad()
    def _measure(self, split: str) -> None:
        examples, chunk = self._data.splits[split], self._evaluation_batch
        starts = range(0, len(examples), chunk)
        logits = torch.cat([self.model(examples.take(slice(i, i + chunk))[0]) for i in starts])
        loss = cross_entropy(logits.double(), examples.labels)
        is_wrong = logits.argmax(1) != examples.labels
        values = [loss, 100 * is_wrong.sum().double() / len(examples)]
        if split == "val":
            values.append(calibrated_loss(logits, examples.labels))
        elif split == "test":
            self._outputs[_MISTAKES].copy_(is_wrong)
        torch.stack(values, out=self._outputs[split])

    def gradient_norms(self) -> list[float]:
        """In evaluation mode, so that measuring changes no statistics."""
        self.model.eval()
        with self.active(), drawing_from(self.generators):
            sample = self._data.splits["sample"].take(slice(gradients.IMAGES))
            norms = gradients.block_norms(self.model, *sample)
            self.regain_tensors()
            return norms.tolist()
