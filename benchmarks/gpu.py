"""A GPU's throughput against the textbook loop's on the same GPU. This needs only torch."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import torch

from benchmarks import stand_in, textbook, training
from benchmarks.results import Options, Row, ratios, spread, table
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.loop import spare_lanes
from depthsweep.trainers.packing import LANES_PER_GPU, Pack
from depthsweep.trainers.sresnet import SResNetTrainer

TRIALS = 32


def throughput(options: Options) -> list[Row]:
    if not torch.cuda.is_available():
        return [Row("GPU training", "not measured: no CUDA device")]
    name, depth = ("digits", 8) if options.smoke else ("usps", 54)
    seeds = training.compare(name, depth=depth, seeds=8, rounds=3 * options.rounds, gpu=True)
    print(table([seeds]), end="\n\n", flush=True)  # A run that is cut short keeps what it has.
    trials = 2 if options.smoke else TRIALS
    return [search(name, depth=depth, trials=trials, rounds=options.rounds), seeds]


def search(name: str, *, depth: int, trials: int, rounds: int, gpus: int = 1) -> Row:
    """Our time includes each trial's set-up, and its test. The textbook's is epochs alone."""
    data, random = stand_in.load(name), np.random.default_rng(0)
    points = [
        {"depth": depth, "lr": 10 ** random.uniform(-3.5, -2), "p_s": random.uniform(0.5, 1)}
        for _ in range(trials)
    ]
    points = [SResNetTrainer().resolve(point, data.info) for point in points]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        # What a process does once, such as loading kernels, is left out on both sides.
        ours.submit(_packed_rate, [points[0] | {"epochs": 1}], data, gpus).result()
        own, baseline = [], []
        for _ in range(rounds):
            own.append(ours.submit(_packed_rate, points, data, gpus).result())
            baseline.append(theirs.submit(_textbook_rate, points[0], data, gpus).result())
            print(f"Search: ours {own[-1]:.3g}, textbook {baseline[-1]:.3g} a second", flush=True)
    return Row(
        f"Replicate-epochs a second: {data.info.name}, depth {depth}, a search of {trials} "
        f"one-seed trials of {points[0]['epochs']} epochs, against the textbook loop",
        spread(own),
        spread(baseline),
        ratios(own, baseline),
        "10×",
    )


def _packed_rate(points: list[Params], data: Dataset, gpus: int) -> float:
    def epochs(params: Params) -> Iterator[object]:
        context = Context(seeds=(0,), data=data, gpus=gpus)
        with closing(SResNetTrainer().start(params, context)) as trial:
            yield from iter(trial.train_epoch, None)
            trial.finish()

    spare_lanes.release_if_idle()  # Each round captures its own lanes, as a sweep does.
    waiting, done, began = list(enumerate(points)), 0, time.perf_counter()
    with closing(Pack()) as pack:
        while waiting or len(pack):
            while waiting and len(pack) < LANES_PER_GPU:
                number, params = waiting.pop()
                pack.add(number, partial(next, epochs(params), None))
            for number, metrics in pack.advance().items():
                if metrics is None:
                    pack.remove(number)
                else:
                    done += 1
    return done / (time.perf_counter() - began)


def _textbook_rate(params: Params, data: Dataset, gpus: int) -> float:
    torch.set_num_threads(1)
    epochs = textbook.train(params | {"epochs": 4}, data, 0, "cuda" if gpus else "cpu")
    return 1 / statistics.median(np.diff([time.perf_counter() for _ in epochs]))
