"""The training loop with no service. Every loss is zero here, so no test compares numbers."""

import subprocess
import sys

import pytest
import torch

from depthsweep.trainers.loop import spare_lanes
from tests.cuda_simulated import neighbours
from tests.cuda_simulated.simulator import counts
from tests.trainers.toys import Perceptron, packed, started, to_the_end

GPU = {"gpus": 1}
NETWORKS = [
    {},
    {"optimizer": "sgd"},
    {"trainer": Perceptron()},
    {"arch": "stochastic_depth", "conv_bn": True, "augment": True, "log_gradients": True},
    {"arch": "highway", "block": "pre_activation", "widen": 2},
]


@pytest.mark.parametrize("options", NETWORKS)
def test_each_kind_of_network_is_captured_and_replayed(options):
    with started((0, 1), context=GPU, **options) as training:
        training.train_epoch()
        before = counts()
        assert len(to_the_end(training)) == 3
        assert training.details()["execution"] == "CUDA graph"
    assert (counts() - before)["replays"] >= 2 * 2 * 4  # Seeds, epochs and steps.


def test_a_trial_replays_while_another_captures():
    before = counts()
    neighbours.capture_beside_replay()
    assert (counts() - before)["replays beside a capture"] >= 4


def test_a_full_pack_never_waits_for_the_whole_device():
    before = counts()
    histories = packed(NETWORKS * 8, at_once=16, context=GPU)
    assert [len(history) for history in histories] == [4] * 40
    assert (counts() - before)["cudaDeviceSynchronize"] == 0


def test_weights_come_back_from_the_gpu_as_they_went(tmp_path):
    """No kernel changes them here, so this checks the copies, and the places that they go to."""
    saved = []
    with started((0, 1), context=GPU) as training:
        for name in ("before", "after"):
            (folder := tmp_path / name).mkdir()
            training.export(folder, replicate=1)
            saved.append({file.name: file.read_bytes() for file in folder.iterdir()})
            training.train_epoch()
    assert saved[0] == saved[1] and saved[0]


def test_on_a_crowded_gpu_fewer_seeds_train_at_once(events):
    spare_lanes.release_if_idle()  # Or what earlier tests have left would make room.
    lines, free = [], torch.cuda.mem_get_info()[0]
    taken = torch.empty(free - 2**29, dtype=torch.uint8, device="cuda")
    with started(range(16), context=GPU | {"log": lines.append}) as training:
        assert len(to_the_end(training)) == 4
        assert 1 < training.details()["replicates_at_once"] < 16
        assert training.details()["execution"] == "CUDA graph"
    assert events("out of memory") and "trying again with 8 replicates" in "".join(lines)
    del taken
    torch.cuda.empty_cache()


@pytest.mark.breaks_a_rule
@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        ("capture_in_global_mode", "during another thread's global capture"),
        ("wait_for_the_device", "a wait for the whole device during a capture"),
        ("read_a_value", "a wait for a stream that is capturing"),
        ("replay_over_freed_memory", "uses freed memory"),
    ],
)
def test_the_simulation_fails_when_a_rule_is_broken(mistake, rule, events):
    assert subprocess.call([sys.executable, "-m", neighbours.__name__, mistake]) != 0
    assert rule in events("broken rule")[0].detail
