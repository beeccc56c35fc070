"""The two ways to train replicates as one: each on its own stream, or grouped in one network.

The trainer uses streams. This times both ways' bare steps, so that a GPU can overrule that choice.
"""

import copy
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from benchmarks import stand_in
from benchmarks.results import Row, ratios, spread
from depthsweep.trainers.loop import devices
from depthsweep.trainers.networks.layers import pool
from depthsweep.trainers.networks.residual import SResNet
from depthsweep.trainers.sresnet import SResNetTrainer

Step = Callable[[], None]


class Grouped(nn.Module):
    """Default S-ResNets of an even depth, as grouped convolutions and batched matrix products.

    Channel r of the input is replicate r's grey image. The logits are N × classes × replicates.
    """

    def __init__(self, networks: Sequence[SResNet]) -> None:
        super().__init__()
        first = networks[0]
        self.stages, self.width = first.stages, first.widths[0]
        self.p_s, self.p_h = first.p_s, first.head[4].p
        self.blocks = copy.deepcopy(first.blocks)
        for number, block in enumerate(self.blocks):
            block.first = _side_by_side([n.blocks[number].first for n in networks])
            block.second = _side_by_side([n.blocks[number].second for n in networks])
        linears = [[m for m in n.head if isinstance(m, nn.Linear)] for n in networks]
        self.matrices = nn.ParameterList(
            torch.stack([m.weight.detach() for m in same]) for same in zip(*linears, strict=True)
        )
        self.bias = nn.Parameter(torch.stack([own[-1].bias.detach() for own in linears], dim=1))
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(len(networks) * m.out_features) for m in linears[0][:-1]
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        batch, replicates = x.shape[:2]
        kept = torch.rand(len(self.blocks) - 1, batch, replicates, 1, 1, device=x.device)
        masks = [None, *kept.lt_(self.p_s).repeat_interleave(self.width, dim=2)]
        H, blocks = x, zip(self.blocks, masks, strict=True)
        for stage, count in enumerate(self.stages):
            if stage:
                H, x = pool(H), pool(x)
            wide = x.permute(0, 2, 3, 1).repeat_interleave(self.width, dim=3).permute(0, 3, 1, 2)
            for _ in range(count):
                block, D = next(blocks)
                H = block(H, wide, D)

        def through(matrix: Tensor, H: Tensor) -> Tensor:
            return torch.einsum("roi,nri->nro", matrix, H.reshape(batch, replicates, -1))

        for matrix, norm in zip(self.matrices, self.norms, strict=False):
            H = dropout(norm(through(matrix, H).flatten(1)).relu(), self.p_h)
        return through(self.matrices[-1], H).transpose(1, 2) + self.bias


def _side_by_side(layers: Sequence[nn.Conv2d]) -> nn.Conv2d:
    one, count = layers[0], len(layers)
    channels = one.in_channels * count, one.out_channels * count
    grouped = nn.Conv2d(*channels, one.kernel_size, padding=one.padding, groups=count)
    grouped.weight.data = torch.cat([layer.weight.data for layer in layers])
    grouped.bias.data = torch.cat([layer.bias.data for layer in layers])
    return grouped


def _step(model: nn.Module, images: Tensor, labels: Tensor) -> Step:
    """On a GPU, the step is a graph that replays on a stream of its own."""
    model.to(images.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=images.is_cuda)

    def step() -> None:
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()

    if not images.is_cuda:
        return step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # Capture needs the optimiser's state and cuDNN's plans.
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay(_tensors_of: Step = step) -> None:
        """A graph holds addresses only, so the eager step keeps its tensors alive."""
        with torch.cuda.stream(stream):
            graph.replay()

    return replay


def _seconds(steps: Sequence[Step], count: int, device: torch.device) -> float:
    devices.wait([device])
    began = time.perf_counter()
    for _ in range(count):
        for step in steps:
            step()
    devices.wait([device])
    return time.perf_counter() - began


def compare(name: str, *, depth: int, seeds: int, rounds: int, threads: int, gpu: bool) -> Row:
    device, count = (torch.device("cuda", 0), 200) if gpu else (torch.device("cpu"), 3)
    trainer, info = SResNetTrainer(), stand_in.random_images(name).info
    params = trainer.resolve({"depth": depth + depth % 2}, info)
    with devices.configure([device], threads):
        networks = [trainer.build(params, info) for _ in range(seeds)]
        images = torch.randn(params["batch_size"], seeds, *info.shape[1:], device=device)
        images = images.contiguous(memory_format=torch.channels_last)
        labels = torch.randint(len(info.classes), images.shape[:2], device=device)
        together = [_step(Grouped(networks), images, labels)]
        apart = [
            _step(network, images[:, [r]].contiguous(), labels[:, r].contiguous())
            for r, network in enumerate(networks)
        ]
        _, *steady = [
            [count * seeds / _seconds(steps, count, device) for steps in (apart, together)]
            for _ in range(rounds + 1)
        ]
    own, grouped = zip(*steady, strict=True)
    return Row(
        f"Replicate-steps a second on {devices.describe([device])}: {info.name}, depth "
        f"{params['depth']}, {seeds} separate networks against one of grouped convolutions",
        spread(own),
        spread(grouped),
        ratios(own, grouped),
    )
