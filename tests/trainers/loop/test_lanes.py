"""The GPU path's logic, run on a CPU: several lanes, memory running out, and graphs that fail."""

import pytest
import torch

from depthsweep.trainers.loop import devices, graph
from depthsweep.trainers.loop.lane import Lane
from depthsweep.trainers.loop.randomness import drawing_from
from tests.trainers.toys import Perceptron, history, replicate, started, to_the_end

SEEDS = (3, 1, 4)


@pytest.fixture(autouse=True)
def side_by_side(monkeypatch):
    monkeypatch.setattr(devices, "lane_limit", lambda _: 16)


def run(**options):
    lines = []
    with started(SEEDS, context={"log": lines.append}, **options) as training:
        return to_the_end(training), training.details(), "\n".join(lines)


@pytest.mark.parametrize("options", [{}, {"trainer": Perceptron()}])
@pytest.mark.parametrize("lanes", [2, 3])
def test_fused_training_equals_separate_training(lanes, options, monkeypatch):
    monkeypatch.setattr(devices, "lane_limit", lambda _: lanes)
    together, details, _ = run(**options)
    assert details["replicates_at_once"] == lanes
    for number, seed in enumerate(SEEDS):
        assert replicate(together, number) == history((seed,), **options)


@pytest.mark.parametrize(("method", "call"), [("__init__", 3), ("step", 17), ("evaluate", 20)])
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


def faithful(lane, before=lambda: None):
    def replay():
        before()
        with drawing_from(lane.generator):
            lane.step()

    return replay


def broken(lane):
    lane.model(torch.rand(2, 1, 6, 6)).sum().backward()  # Half a step leaves gradients behind.
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


def frozen_rate(lane):
    return faithful(lane, lambda: lane._optimizer.lr.fill_(graph.PROBE_RATES[0]))


def frozen_masks(lane):
    return faithful(lane, lambda: lane.generator.manual_seed(0))


@pytest.mark.parametrize(
    ("capture", "execution"),
    [
        (faithful, "CUDA graph"),
        (broken, "eager, because capture failed: operation not permitted when stream is capturing"),
        (frozen_rate, "eager, because the captured step and the eager one disagree on the weights"),
        (frozen_masks, "eager, because the captured step and the eager one disagree"),
        (lambda lane: lambda: None, "eager, because the captured step and the eager one disagree"),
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
