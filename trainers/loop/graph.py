"""Capture a lane's step as a CUDA graph, and trust it only if it does what the eager step does."""

from collections.abc import Callable

import torch
from torch import Tensor

from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.loop.lane import Lane, State
from depthsweep.trainers.loop.randomness import drawing_from
from depthsweep.trainers.memory import out_of_memory

TOLERANCE = 0.05
"""Of the size of the eager steps' change. cuDNN's sums are not repeatable to the last bit."""
PROBE_RATES = (1e-3, 3e-4)
"""They differ, as the batches do, so that a graph with a frozen input is found out."""

Capture = Callable[[Lane], Callable[[], None]]


def capture_for(device: torch.device) -> Capture | None:
    return _capture_cuda_graph if device.type == "cuda" else None


def _capture_cuda_graph(lane: Lane) -> Callable[[], None]:
    # A step that waits for the GPU would break off the capture, which can leave the allocator
    # unusable. This finds such a step harmlessly.
    mode = torch.cuda.get_sync_debug_mode()
    with lane.active(), drawing_from(lane.generator):
        torch.cuda.set_sync_debug_mode("error")
        try:
            lane.step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=lane.stream, capture_error_mode="thread_local"):
            lane.step()
    return graph.replay


def try_graph(lane: Lane, state: State, batches: Tensor, capture: Capture) -> str | None:
    """Give the lane a captured step, or leave it eager and return why."""
    before, eager = _probe(lane, state, batches)  # Also the warm-up that capture needs.
    try:
        lane.replay = capture(lane)
        _, captured = _probe(lane, state, batches)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        reason = f"capture failed: {first_line(error)}"
    else:
        differing = [
            name
            for name in eager
            if not (captured[name] - eager[name]).norm()
            <= TOLERANCE * (eager[name] - before[name]).norm()
        ]
        if not differing:
            return None
        reason = f"the captured step and the eager one disagree on the {differing[0]}"
    lane.replay = None
    lane.model.zero_grad()
    lane.generator = torch.Generator(lane.device)  # A broken capture leaves the old one locked.
    return reason


def _probe(lane: Lane, state: State, batches: Tensor) -> tuple[State, State]:
    """What two steps from `state` start and end with."""

    def observe() -> State:
        with lane.active(), torch.no_grad():
            return {
                "loss": lane.loss_sum.double().cpu(),
                "weights": torch.cat([w.flatten().double() for w in lane.model.parameters()]).cpu(),
                "buffers": torch.cat([b.flatten().double() for b in lane.model.buffers()]).cpu(),
            }

    lane.load(state)
    lane.begin(batches[[0, -1]], torch.tensor(PROBE_RATES), seed=0)
    before = observe()
    for step in range(len(PROBE_RATES)):
        lane.advance(step)
    return before, observe()
