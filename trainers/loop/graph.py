"""Capture a lane's work as CUDA graphs, and trust them only if they do what eager work does."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.loop.lane import STEP, Lane, State
from depthsweep.trainers.loop.randomness import drawing_from
from depthsweep.trainers.memory import out_of_memory

TOLERANCE = 0.05
"""Of the size of the eager steps' change. A GPU's sums may not be repeatable to the last bit."""
PROBE_RATES = (1e-3, 3e-4)
"""They differ, as the batches do, so that a graph with a frozen input is found out."""

Capture = Callable[[Lane, Sequence[str]], dict[str, Callable[[], None]]]


def capture_for(device: torch.device) -> Capture | None:
    return _capture_cuda_graphs if device.type == "cuda" else None


def _capture_cuda_graphs(lane: Lane, works: Sequence[str]) -> dict[str, Callable[[], None]]:
    pool, replays = torch.cuda.graph_pool_handle(), {}  # They never run at the same time.
    with lane.active(), drawing_from(lane.generator):
        for work in works:
            lane.model.train(work == STEP)
            _refuse_waits(lane, work)
            _make_room()
            graph = torch.cuda.CUDAGraph()
            # Not `torch.cuda.graph`, which first waits for all the other lanes.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                lane.run_eagerly(work)
            finally:
                graph.capture_end()
            replays[work] = graph.replay
    return replays


def _make_room() -> None:
    """A graph cannot use what eager work has left in the cache. Emptying that stalls all lanes."""
    if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() - torch.cuda.memory_allocated():
        torch.cuda.empty_cache()


def _refuse_waits(lane: Lane, work: str) -> None:
    """A wait for the GPU would break off a capture, which can leave the allocator unusable."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        lane.run_eagerly(work)
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def try_graphs(
    lane: Lane, state: State, batches: Tensor, splits: Sequence[str], capture: Capture
) -> str | None:
    """Give the lane a captured step and evaluations, or leave it eager and return why."""
    start = _observe(lane, state, dict.fromkeys([STEP, *splits], (0.0,)))
    eager = _probe(lane, state, batches, splits)  # Also the warm-up that capture needs.
    try:
        lane.begin(batches, torch.tensor(PROBE_RATES), seed=0)
        lane.replays = capture(lane, [STEP, *splits])
        captured = _probe(lane, state, batches, splits)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        reason = f"capture failed: {first_line(error)}"
    else:
        differing = [
            name
            for name in eager
            if not (captured[name] - eager[name]).norm()
            <= TOLERANCE * (eager[name] - start[name]).norm()
        ]
        if not differing:
            return None
        reason = f"the captured step and the eager one disagree on the {differing[0]}"
    lane.drop_graphs()
    return reason


def _probe(lane: Lane, state: State, batches: Tensor, splits: Sequence[str]) -> State:
    """What two steps from `state` end with."""
    lane.load(state)
    lane.begin(batches[[0, -1]], torch.tensor(PROBE_RATES), seed=0)
    for step in range(len(PROBE_RATES)):
        lane.advance(step)
    for split in splits:
        lane.evaluate(split)
    results = lane.results()
    return _observe(lane, lane.dump(), {work: results[work] for work in [STEP, *splits]})


def _observe(lane: Lane, state: State, results: Mapping[str, Sequence[float]]) -> State:
    def joined(named: Iterable[tuple[str, Tensor]]) -> Tensor:
        return torch.cat([state[name].flatten().double() for name, _ in named])

    return {
        "weights": joined(lane.model.named_parameters()),
        "buffers": joined(lane.model.named_buffers()),
    } | {f"{work} loss": torch.tensor(values[0]) for work, values in results.items()}
