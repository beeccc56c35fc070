"""A lane trains one replicate at a time: a model, its optimiser, and on a GPU its own stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from depthsweep.trainers.interface import Params
from depthsweep.trainers.loop import gradients
from depthsweep.trainers.loop.augment import augment
from depthsweep.trainers.loop.optimizer import Optimizer
from depthsweep.trainers.loop.randomness import drawing_from
from depthsweep.trainers.loop.tensors import Tensors
from depthsweep.trainers.model.preprocessing import Standardised
from depthsweep.trainers.networks import shifted

State = dict[str, Tensor]
"""A replicate's weights, statistics and optimiser state, in host memory. Never changed in place."""


class Lane:
    """Its tensors never move, so a captured step serves any replicate that is loaded into it.

    On a GPU, its methods only queue work: `wait` before reading what they return.
    """

    def __init__(
        self, model: Standardised, params: Params, data: Tensors, device: torch.device, batch: int
    ) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.generator = torch.Generator(device)
        self.replay: Callable[[], None] | None = None
        """The captured step, when there is one."""
        self._splits = data.splits
        self._label_smoothing = params["label_smoothing"]
        self._augment = params.get("augment") is True
        self._loaded: State | None = None
        if self.stream is None and shifted.matmul_is_faster():
            shifted.adopt(model.network)
        self.wait()  # The data came by the default stream.
        with self.active():
            self.model = model.to(device)
            self._optimizer = Optimizer(model, params, device)
            self._index = torch.zeros(batch, dtype=torch.int64, device=device)
            self.loss_sum = torch.zeros((), device=device)
        self._tensors = model.tensors() | self._optimizer.state

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.stream is None:
            yield
        else:
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
                yield

    def wait(self) -> None:
        if self.stream is not None:
            torch.cuda.synchronize(self.device)

    def load(self, state: State) -> None:
        """What the state lacks is zeroed: a new replicate has no optimiser state yet."""
        if state is self._loaded:
            return
        self._loaded = None
        with self.active():
            for name, tensor in self._tensors.items():
                if name in state:
                    tensor.copy_(state[name], non_blocking=True)
                else:
                    tensor.zero_()
        self._loaded = state

    def dump(self) -> State:
        with self.active():
            self._loaded = {
                name: tensor.to("cpu", non_blocking=True, copy=True)
                for name, tensor in self._tensors.items()
            }
        return self._loaded

    def begin(self, batches: Tensor, rates: Tensor, seed: int) -> None:
        """Take an epoch's plan: each step's images and learning rate, and the masks' seed."""
        self._loaded = None
        self.generator.manual_seed(seed)
        self.model.train()
        with self.active():
            self._batches, self._rates = batches.to(self.device), rates.to(self.device)
            self.loss_sum.zero_()

    def advance(self, step: int) -> None:
        with self.active():
            self._index.copy_(self._batches[step])
            self._optimizer.lr.copy_(self._rates[step])
            if self.replay is not None:
                self.replay()
            else:
                with drawing_from(self.generator):
                    self.step()

    def step(self) -> None:
        """All that a graph captures. It reads and writes only tensors on the device."""
        images, labels = self._splits["train"].take(self._index)
        if self._augment:
            images = augment(images)
        loss = cross_entropy(self.model(images), labels, label_smoothing=self._label_smoothing)
        loss.backward()
        self._optimizer.step()
        self.loss_sum += loss.detach()

    @torch.no_grad()
    def evaluate(self, split: str) -> Tensor:
        """The mean cross-entropy, with no label smoothing, and the error in percent."""
        examples = self._splits[split]
        # With no gradients a larger batch fits. A CPU prefers one that stays in its cache.
        chunk = len(self._index) * (2 if self.stream is None else 16)
        self.model.eval()
        self.generator.manual_seed(0)
        with self.active(), drawing_from(self.generator):
            starts = range(0, len(examples), chunk)
            logits = torch.cat([self.model(examples.take(slice(i, i + chunk))[0]) for i in starts])
            loss = cross_entropy(logits.double(), examples.labels)
            wrong = (logits.argmax(1) != examples.labels).sum().double()
            return torch.stack([loss, 100 * wrong / len(examples)])

    def gradient_norms(self) -> list[float]:
        """In evaluation mode, so that measuring changes no statistics. This waits for the GPU."""
        self.model.eval()
        with self.active():
            sample = self._splits["sample"].take(slice(gradients.IMAGES))
            return gradients.block_norms(self.model, *sample).tolist()
