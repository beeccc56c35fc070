"""CUDA graphs for a CPU. As in a real one, every plain number and address is frozen."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from depthsweep.trainers.loop.lane import STEP
from depthsweep.trainers.loop.randomness import drawing_from


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*args, **kwargs or {})
        memory = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))
        self.calls.append((operation, *memory))
        return result


@torch.no_grad()
def replay(lane, calls):
    with drawing_from(lane.generators):
        for operation, args, kwargs, recorded in calls:
            results = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def record(lane, works):
    replays = {}
    for work in works:
        lane.model.train(work == STEP)
        with drawing_from(lane.generators), Recording() as recording:
            lane.run_eagerly(work)
        replays[work] = partial(replay, lane, recording.calls)
    return replays
