"""The GPU path's logic, run on a CPU: several lanes, memory running out, and graphs that fail."""

from functools import partial

import pytest
import torch

from depthsweep.trainers.loop import devices, graph
from depthsweep.trainers.loop.lane import STATISTICS, STEP, Lane
from depthsweep.trainers.loop.randomness import drawing_from
from tests.trainers.toys import Perceptron, history, packed, replicate, started, to_the_end

SEEDS = (3, 1, 4)


@pytest.fixture(autouse=True)
def side_by_side(monkeypatch):
    monkeypatch.setattr(devices, "lane_limit", lambda _: 16)


def run(**options):
    lines = []
    with started(SEEDS, context={"log": lines.append}, **options) as training:
        return to_the_end(training), training.details(), "\n".join(lines)


@pytest.mark.parametrize("options", [{}, {"trainer": Perceptron()}, {"weight_averaging": 0.3}])
@pytest.mark.parametrize("lanes", [2, 3])
def test_fused_training_equals_separate_training(lanes, options, monkeypatch):
    monkeypatch.setattr(devices, "lane_limit", lambda _: lanes)
    together, details, _ = run(**options)
    assert details["replicates_at_once"] == lanes
    for number, seed in enumerate(SEEDS):
        assert replicate(together, number) == history((seed,), **options)


def test_packed_trials_equal_unpacked_ones():
    trials = [
        {"seeds": (0,), "lr": 0.003, "epochs": 1},
        {"seeds": (0,), "depth": 11, "p_s": 0.5, "augment": True},
        {"seeds": (1, 2), "optimizer": "sgd", "batch_size": 7},
        {"seeds": (0,), "trainer": Perceptron()},
        {"seeds": (5,), "arch": "stochastic_depth", "log_gradients": True},
    ]
    threads = torch.get_num_threads()
    assert packed(trials, at_once=3) == [history(**trial) for trial in trials]
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("method", "call"), [("_allocate", 3), ("step", 17), ("evaluate", 20)])
def test_out_of_memory_retries_with_fewer_replicates_and_loses_nothing(method, call, monkeypatch):
    expected = history(SEEDS)
    calls, real = [], getattr(Lane, method)

    def failing_once(*args):
        calls.append(None)
        if len(calls) == call:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(*args)

    monkeypatch.setattr(Lane, method, failing_once)
    epochs, details, log = run()
    assert epochs == expected
    assert details["replicates_at_once"] == 2
    assert "2 replicates at a time" in log


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"), MemoryError, "even one replicate"),
        (RuntimeError("a bug"), RuntimeError, "a bug"),
    ],
)
def test_retries_end(error, raised, message, monkeypatch):
    def failing(_):
        raise error

    monkeypatch.setattr(Lane, "step", failing)
    with pytest.raises(raised, match=message):
        run()


def faithful(lane, works):
    def replay(work):
        with drawing_from(lane.generators):
            lane.run_eagerly(work)

    return {work: partial(replay, work) for work in works}


def broken(lane, works):
    lane.model(torch.rand(2, 1, 6, 6)).sum().backward()  # Half a step leaves gradients behind.
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


DISAGREE = "the captured step and the eager one disagree"


def with_frozen(freeze):
    def capture(lane, works):
        replays = faithful(lane, works)
        return replays | {STEP: lambda: (freeze(lane), replays[STEP]())}

    return capture


frozen_rate = with_frozen(lambda lane: lane._rates.fill_(graph.PROBE_RATES[0]))
frozen_masks = with_frozen(lambda lane: lane.generators.seed(0))


frozen_statistics = with_frozen(lambda lane: lane.model.network.head[2].running_var.fill_(9))


def doing_nothing_for(work):
    return lambda lane, works: faithful(lane, works) | {work: lambda: None}


@pytest.mark.parametrize(
    ("capture", "execution"),
    [
        (faithful, "CUDA graph"),
        (broken, "eager, because capture failed: operation not permitted when stream is capturing"),
        (frozen_rate, "eager, because the captured step and the eager one disagree on the weights"),
        (frozen_masks, "eager, because the captured step and the eager one disagree"),
        (frozen_statistics, f"eager, because {DISAGREE} on the running statistics"),
        (doing_nothing_for(STEP), "eager, because the captured step and the eager one disagree"),
        (doing_nothing_for("val"), "eager, because the captured step and the eager one disagree"),
    ],
)
def test_the_start_up_check_keeps_only_a_true_graph_and_leaves_no_trace(
    capture, execution, monkeypatch
):
    expected = history(SEEDS)
    monkeypatch.setattr(graph, "capture_for", lambda _: capture)
    epochs, details, log = run()
    assert details["execution"].startswith(execution)
    assert ("without a CUDA graph" in log) == (capture is not faithful)
    assert epochs == expected


@pytest.mark.parametrize(
    ("capture", "execution"),
    [
        (faithful, "CUDA graph"),
        (with_frozen(lambda lane: lane.average.rates.fill_(1)), "disagree on the averaged weights"),
        (doing_nothing_for(STATISTICS), "disagree on the buffers"),
    ],
)
def test_the_start_up_check_covers_weight_averaging(capture, execution, monkeypatch):
    expected = history(SEEDS, weight_averaging=0.3)
    monkeypatch.setattr(graph, "capture_for", lambda _: capture)
    epochs, details, _ = run(weight_averaging=0.3)
    assert details["execution"].endswith(execution)
    assert epochs == expected
