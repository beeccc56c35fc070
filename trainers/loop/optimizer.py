"""Fused optimiser steps, and the learning rate's schedule."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from depthsweep.trainers.interface import Params

WARM_UP = 0.3
"""The share of a one-cycle schedule in which the rate rises, from `FIRST_RATE` of its peak."""
FIRST_RATE = 1 / 25
DROPS = (1 / 2, 3 / 4, 7 / 8)
"""The shares of a `step` schedule after which the rate falls to a tenth."""


def learning_rates(params: Params, epoch: int, steps: int) -> Tensor:
    """The rate at each of one epoch's steps. Epochs count from 0."""
    done = (epoch * steps + torch.arange(steps, dtype=torch.float64)) / (params["epochs"] * steps)
    if params["schedule"] == "one_cycle":
        rising = 1 - (1 - FIRST_RATE) * _fall(done / WARM_UP)
        share = torch.where(done < WARM_UP, rising, _fall((done - WARM_UP) / (1 - WARM_UP)))
    elif params["schedule"] == "cosine":
        share = _fall(done)
    elif params["schedule"] == "step":
        share = 0.1 ** (done[:, None] >= torch.tensor(DROPS)).sum(1).double()
    else:
        share = torch.ones_like(done)
    return share.mul(params["lr"]).float()


def _fall(done: Tensor) -> Tensor:
    return (1 + torch.cos(math.pi * done)) / 2


@torch.no_grad()
def move_towards(tensors: list[Tensor], targets: list[Tensor], share: Tensor) -> None:
    """In place, in a few kernels however many tensors there are."""
    gaps = torch._foreach_sub(targets, tensors)
    torch._foreach_mul_(gaps, share)
    torch._foreach_add_(tensors, gaps)


class Optimizer:
    """torch's functional optimisers, over state that exists from the start and never moves.

    A CUDA graph needs those fixed addresses. The `torch.optim` classes make their state lazily,
    replace it on loading, and import the compiler, which delays a worker's first epoch.
    """

    def __init__(self, model: nn.Module, params: Params, device: torch.device) -> None:
        self._params = params
        self._weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self.lr = torch.zeros((), device=device)
        self.weight_decay: float | Tensor = params["weight_decay"]
        """As a tensor, it can change under a CUDA graph."""
        self.state: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            self.state[f"mean/{name}"] = torch.zeros_like(weight)
            if params["optimizer"] != "sgd":
                self.state[f"square/{name}"] = torch.zeros_like(weight)
                self.state[f"steps/{name}"] = torch.zeros((), device=device)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and drop them."""
        gradients = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        weights: list[Tensor] = [self._weights[name] for name in gradients]
        slopes, weight_decay = list(gradients.values()), self.weight_decay
        if isinstance(weight_decay, Tensor):  # The fused steps take only a number.
            slopes, weight_decay = self._decay(weights, slopes, weight_decay), 0.0

        def state(kind: str) -> list[Tensor]:
            return [self.state[f"{kind}/{name}"] for name in gradients]

        if self._params["optimizer"] == "sgd":
            sgd(
                weights,
                slopes,
                list(state("mean")) if self._params["momentum"] else [None] * len(weights),
                fused=True,
                lr=self.lr,  # type: ignore[arg-type]
                momentum=self._params["momentum"],
                weight_decay=weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
        else:
            adam(
                weights,
                slopes,
                state("mean"),
                state("square"),
                [],
                state("steps"),
                fused=True,
                lr=self.lr,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=weight_decay,
                decoupled_weight_decay=self._params["optimizer"] == "adamw",
                amsgrad=False,
                maximize=False,
            )
        for weight in weights:
            weight.grad = None

    def _decay(self, weights: list[Tensor], gradients: list[Tensor], decay: Tensor) -> list[Tensor]:
        """Returns the gradients to step with."""
        if not weights:
            return gradients
        if self._params["optimizer"] == "adamw":
            torch._foreach_mul_(weights, 1 - self.lr * decay)
            return gradients
        # Into new tensors, since two weights' gradients can share their memory.
        penalised = torch._foreach_mul(weights, decay)
        torch._foreach_add_(penalised, gradients)
        return list(penalised)
