import pytest
import torch
from torch.nn.functional import interpolate, pad

from depthsweep.trainers.loop.determinism import nondeterministic_operations

INDEX = torch.zeros(1, 1, 2, 2, dtype=torch.int64)
USES = {
    "gather": lambda x: x.gather(3, INDEX),
    "index_add": lambda x: x.index_add(3, INDEX[0, 0, 0], x),
    "index_select": lambda x: x.index_select(3, INDEX[0, 0, 0]),
    "scatter_add": lambda x: x.scatter_add(3, INDEX, x),
    "scatter_reduce": lambda x: x.scatter_reduce(3, INDEX, x, "sum"),
    "reflection_pad2d": lambda x: pad(x, (1,) * 4, "reflect"),
    "replication_pad2d": lambda x: pad(x, (1,) * 4, "replicate"),
    "upsample_bilinear2d": lambda x: interpolate(x, scale_factor=2, mode="bilinear"),
    "put_": lambda x: x.put(INDEX, x),  # torch itself warns of this one, also on a CPU.
}


@pytest.mark.parametrize("name", USES)
def test_an_operation_is_named(name):
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    assert nondeterministic_operations(lambda: USES[name](x).relu().sum()) == [name]
    assert not torch.are_deterministic_algorithms_enabled()
