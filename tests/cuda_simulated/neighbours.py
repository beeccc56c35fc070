"""One trial trains a whole epoch in the middle of another's capture.

As a script, it first makes the mistake that its argument names. A broken capture can leave torch
unusable, so each mistake needs a process of its own.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from tests.trainers.toys import Perceptron, started

GPU = {"gpus": 1}


class CallsBackInCapture(Perceptron):
    def __init__(self, callback):
        self.callback = callback

    def build(self, params, data):
        def before_forward(*_):
            if torch.cuda.is_current_stream_capturing():
                self.callback()

        network = nn.Sequential(super().build(params, data))
        network.register_forward_pre_hook(before_forward)
        return network


def capture_beside_replay(in_capture=lambda: None, beside=lambda: None):
    with started(context=GPU, epochs=100) as neighbour, ThreadPoolExecutor(1) as thread:

        def train_neighbour():
            in_capture()
            thread.submit(beside).result()
            # The timeout ends the wait if an epoch needs the lock that the capture holds.
            assert thread.submit(neighbour.train_epoch).result(timeout=60)

        neighbour.train_epoch()
        trainer = CallsBackInCapture(train_neighbour)
        with started(trainer=trainer, context=GPU) as training:
            training.train_epoch()
            assert training.details()["execution"] == "CUDA graph", training.details()


def capture_in_global_mode():
    begin = torch.cuda.CUDAGraph.capture_begin
    torch.cuda.CUDAGraph.capture_begin = lambda graph, pool, **_: begin(graph, pool)
    capture_beside_replay()


def wait_for_the_device():
    capture_beside_replay(beside=torch.cuda.synchronize)


def read_a_value():
    capture_beside_replay(in_capture=lambda: torch.ones((), device="cuda").item())


def replay_over_freed_memory():
    tensor, graph = torch.empty(2**24, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor.zero_()
    del tensor
    torch.cuda.empty_cache()
    graph.replay()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
