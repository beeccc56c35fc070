"""A lane trains one replicate at a time: a model, its optimiser, and on a GPU its own stream."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from depthsweep.trainers.interface import Params
from depthsweep.trainers.loop import devices, gradients
from depthsweep.trainers.loop.augment import augment
from depthsweep.trainers.loop.flat import FlatTensors
from depthsweep.trainers.loop.optimizer import Optimizer
from depthsweep.trainers.loop.randomness import EXCLUSIVE, drawing_from
from depthsweep.trainers.loop.tensors import Tensors
from depthsweep.trainers.model.preprocessing import Standardised
from depthsweep.trainers.networks import shifted

State = dict[str, Tensor]
"""A replicate's weights, statistics and optimiser state, in host memory. Never changed in place."""

STEP = "step"
_STEPS_BETWEEN_WAITS = 8


class Lane:
    """Its tensors never move, so a captured step serves any replicate that is loaded into it.

    On a GPU, `advance` and `evaluate` only queue work, and no method waits for another lane's.
    """

    def __init__(
        self, model: Standardised, params: Params, data: Tensors, device: torch.device, batch: int
    ) -> None:
        self.device = device
        self.generator = torch.Generator(device)
        self.replays: dict[str, Callable[[], None]] = {}
        """What has been captured: `STEP`, and the evaluation of a split under its name."""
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

    def _allocate(self, model: Standardised, params: Params, batch: int) -> None:
        device, splits = self.device, self._data.splits
        self.model = model.to(device)
        self._optimizer = Optimizer(model, params, device)
        tensors = dict(chain(model.named_parameters(), model.named_buffers()))
        self._state = FlatTensors(tensors | self._optimizer.state, device)
        steps = max(2, math.ceil(len(splits["train"]) / batch))  # A graph's check takes two.
        self._batches = torch.zeros(steps, batch, dtype=torch.int64, device=device)
        self._rates = torch.zeros(steps, device=device)
        self._steps_done = torch.zeros(1, dtype=torch.int64, device=device)
        self._outputs = {
            name: torch.zeros(2, dtype=torch.float64, device=device) for name in splits
        }
        self._outputs[STEP] = torch.zeros(1, device=device)
        self._results = FlatTensors(self._outputs, device)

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
            self.model.zero_grad()
            self.generator = torch.Generator(self.device)  # A broken capture leaves the old locked.

    def load(self, state: State) -> None:
        """What the state lacks is zeroed: a new replicate has no optimiser state yet."""
        if state is not self._loaded:
            self._loaded = None
            self.wait()
            with self.active():
                self._state.write(state)
            self._loaded = state

    def dump(self) -> State:
        self._loaded = self._copy_of(self._state)
        return self._loaded

    def results(self) -> dict[str, list[float]]:
        """Under `STEP`, the sum of the epoch's losses. For each evaluated split, its mean
        cross-entropy, with no label smoothing, and its error in percent.
        """
        return {name: values.tolist() for name, values in self._copy_of(self._results).items()}

    def _copy_of(self, tensors: FlatTensors) -> dict[str, Tensor]:
        with self.active():
            tensors.fetch()
        self.wait()
        return tensors.read()

    def begin(self, batches: Tensor, rates: Tensor, seed: int) -> None:
        """Take an epoch's plan: each step's images and learning rate, and the masks' seed."""
        self._loaded = None
        self.generator.manual_seed(seed)
        self.model.train()
        with self.active():
            self._batches[: len(batches)].copy_(batches, non_blocking=True)
            self._rates[: len(rates)].copy_(rates, non_blocking=True)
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
        self.generator.manual_seed(0)
        self._do(split)

    def _do(self, work: str) -> None:
        with self.active():
            if replay := self.replays.get(work):
                replay()
            else:
                with drawing_from(self.generator):
                    self.run_eagerly(work)

    def run_eagerly(self, work: str) -> None:
        """All that a graph captures. It reads and writes only tensors on the device."""
        if work == STEP:
            self.step()
        else:
            self._measure(work)

    def step(self) -> None:
        images, labels = self._data.splits["train"].take(self._batches[self._steps_done][0])
        if self._augment:
            images = augment(images)
        loss = cross_entropy(self.model(images), labels, label_smoothing=self._label_smoothing)
        loss.backward()
        self._optimizer.lr.copy_(self._rates[self._steps_done][0])
        self._optimizer.step()
        self._outputs[STEP] += loss.detach()
        self._steps_done += 1

    @torch.no_grad()
    def _measure(self, split: str) -> None:
        examples = self._data.splits[split]
        # With no gradients a larger batch fits. A CPU prefers one that stays in its cache.
        chunk = self._batches.shape[1] * (2 if self.stream is None else 16)
        starts = range(0, len(examples), chunk)
        logits = torch.cat([self.model(examples.take(slice(i, i + chunk))[0]) for i in starts])
        loss = cross_entropy(logits.double(), examples.labels)
        wrong = (logits.argmax(1) != examples.labels).sum().double()
        torch.stack([loss, 100 * wrong / len(examples)], out=self._outputs[split])

    def gradient_norms(self) -> list[float]:
        """In evaluation mode, so that measuring changes no statistics."""
        self.model.eval()
        with self.active(), drawing_from(self.generator):
            sample = self._data.splits["sample"].take(slice(gradients.IMAGES))
            return gradients.block_norms(self.model, *sample).tolist()
