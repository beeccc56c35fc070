"""Capture a lane's work as CUDA graphs, and trust them only if they do what eager work does."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.loop.averaging import averaged_model
from depthsweep.trainers.loop.lane import STATISTICS, STEP, Lane, State
from depthsweep.trainers.loop.randomness import drawing_from
from depthsweep.trainers.memory import out_of_memory

TOLERANCE = 0.05
"""Of the size of the eager steps' change. A GPU's sums may not be repeatable to the last bit."""
PROBE_RATES = (1e-3, 3e-4)
"""They differ, as the batches do, so that a graph with a frozen input is found out."""
PROBE_AVERAGING_RATES = (0.8, 0.3)
PROBE_NUMBER = 0.5
"""For each adjustable number. A trial's own might draw no masks, and the next trial's do."""

Capture = Callable[[Lane, Sequence[str]], dict[str, Callable[[], None]]]


def capture_for(device: torch.device) -> Capture | None:
    return _capture_cuda_graphs if device.type == "cuda" else None


def _capture_cuda_graphs(lane: Lane, works: Sequence[str]) -> dict[str, Callable[[], None]]:
    lane.pool = lane.pool or torch.cuda.graph_pool_handle()  # They never run at the same time.
    replays = {}
    with lane.active(), drawing_from(lane.generators), ExitStack() as on_error:
        for work in works:
            lane.model.train(work == STEP)
            if not lane.replays:  # Otherwise the network has passed this already.
                _refuse_waits(lane, work)
            _make_room()
            graph = torch.cuda.CUDAGraph()
            # Left to a traceback, it could free the cuBLAS workspace of the stream's next lane.
            on_error.callback(graph.reset)
            # Not `torch.cuda.graph`, which first waits for all the other lanes.
            graph.capture_begin(lane.pool, capture_error_mode="thread_local")
            try:
                lane.run_eagerly(work)
            finally:
                graph.capture_end()
            replays[work] = graph.replay
        on_error.pop_all()
    return replays


def _make_room() -> None:
    """A graph cannot use what eager work has left in the cache. Emptying that stalls all lanes."""
    if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() - torch.cuda.memory_allocated():
        torch.cuda.empty_cache()


def _refuse_waits(lane: Lane, work: str) -> None:
    """A wait for the GPU would break off a capture, which can leave the allocator unusable."""
    warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        lane.run_eagerly(work)
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def try_graphs(
    lane: Lane, state: State, batches: Tensor, works: Sequence[str], capture: Capture
) -> str | None:
    """Add graphs for these works to the lane, or leave it with none at all and return why.

    Afterwards the lane must be loaded and adjusted again.
    """
    if reason := _capture_and_check(lane, state, batches, works, capture):
        lane.drop_graphs()
    return reason


def _capture_and_check(
    lane: Lane, state: State, batches: Tensor, works: Sequence[str], capture: Capture
) -> str | None:
    splits = [work for work in works if work != STEP]
    lane.adjust([PROBE_NUMBER] * len(lane.numbers))
    start = _observe(lane, state, dict.fromkeys(_with_a_loss(splits), (0.0,)))
    eager = _probe(lane, state, batches, splits)  # Also the warm-up that capture needs.
    if reason := _why_frozen(lane):
        return reason
    try:
        lane.begin(batches, torch.tensor(PROBE_RATES), seed=0)
        lane.replays |= capture(lane, works)
        if reason := _why_frozen(lane):
            return reason
        captured = _probe(lane, state, batches, splits)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        return f"capture failed: {first_line(error)}"
    for name in eager:
        allowed = TOLERANCE * (eager[name] - start[name]).norm()
        if not (captured[name] - eager[name]).norm() <= allowed:
            return f"the captured step and the eager one disagree on the {name}"
    return None


def _why_frozen(lane: Lane) -> str | None:
    """What the host decides is the same in each replay, and two steps may well not show that.

    A draw that comes only on later steps needs something that counts them, so that is looked for.
    """
    if drawn := lane.generators.drawn_on_host():
        return f"the network draws from {' and '.join(drawn)}, and a graph would repeat one draw"
    if names := lane.changed_attributes():
        return f"the network changes `{names[0]}`, which is neither a parameter nor a buffer"
    return None


def _probe(lane: Lane, state: State, batches: Tensor, splits: Sequence[str]) -> State:
    """What two steps from `state` end with."""
    lane.load(state)
    lane.begin(batches[[0, -1]], torch.tensor(PROBE_RATES), 0, torch.tensor(PROBE_AVERAGING_RATES))
    for step in range(len(PROBE_RATES)):
        lane.advance(step)
    stepped = lane.dump() if STATISTICS in splits else None  # It replaces what the steps left.
    for split in splits:
        lane.evaluate(split)
    results = lane.results()
    losses = {work: results[work] for work in _with_a_loss(splits)}
    return _observe(lane, lane.dump(), losses, stepped)


def _with_a_loss(splits: Sequence[str]) -> list[str]:
    return [STEP, *(split for split in splits if split != STATISTICS)]


def _observe(
    lane: Lane, state: State, results: Mapping[str, Sequence[float]], stepped: State | None = None
) -> State:
    def joined(named: Iterable[tuple[str, Tensor]], values: State = state) -> Tensor:
        return torch.cat([values[name].flatten().double() for name, _ in named])

    observed = {
        "weights": joined(lane.model.named_parameters()),
        "buffers": joined(lane.model.named_buffers()),
        "running statistics": joined(lane.model.named_buffers(), stepped or state),
    }
    if lane.average:
        observed["averaged weights"] = joined(lane.model.named_parameters(), averaged_model(state))
    return observed | {f"{work} loss": torch.tensor(values[0]) for work, values in results.items()}
