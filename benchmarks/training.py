"""Training speed: our loop against the textbook loop, in turn, on the same work."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks import stand_in, textbook
from benchmarks.results import Options, Row, ratios, spread
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.sresnet import SResNetTrainer

_epochs: Iterator[object]
"""In a side's process, the training that it holds."""


def cpu(options: Options) -> list[Row]:
    name, depth = ("digits", 8) if options.smoke else ("usps", 54)
    return [compare(name, depth=depth, seeds=1, rounds=options.rounds, gpu=False)]


def compare(name: str, *, depth: int, seeds: int, rounds: int, gpu: bool) -> Row:
    """Each side has its own process, so that neither runs under the other's settings."""
    data = stand_in.load(name)
    params = SResNetTrainer().resolve({"depth": depth, "epochs": rounds + 1}, data.info)
    context = {"seeds": tuple(range(seeds)), "data": data, "gpus": int(gpu)}
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, _open, (True, params, context)) as ours,
        ProcessPoolExecutor(1, spawn, _open, (False, params, context)) as theirs,
    ):
        first, *steady = [
            [side.submit(_time_epoch).result() for side in (ours, theirs)]
            for _ in range(rounds + 1)
        ]
    details = steady[-1][0][1]
    print(
        f"{details['device']}, {details['execution']}, torch {torch.__version__}. First epoch, "
        f"left out: ours {first[0][0]:.2f} s, textbook (1 seed) {first[1][0]:.2f} s.\n"
    )
    own = [seeds / seconds for (seconds, _), _ in steady]
    # The textbook loop trains one seed after another, so one seed gives its rate for any number.
    baseline = [1 / seconds for _, (seconds, _) in steady]
    return Row(
        f"Replicate-epochs a second on {details['device']}: {data.info.name}, depth {depth}, "
        f"seeds {seeds}, against the textbook loop",
        spread(own),
        spread(baseline),
        ratios(own, baseline),
        "15×" if gpu else "1.3×",
    )


def _open(ours: bool, params: Params, settings: dict) -> None:
    global _epochs
    context = Context(**settings)
    torch.set_num_threads(context.threads)
    if ours:
        training = SResNetTrainer().start(params, context)
        _epochs = (training.details() for _ in iter(training.train_epoch, None))
    else:
        _epochs = textbook.train(params, context.data, 0, "cuda" if context.gpus else "cpu")


def _time_epoch() -> tuple[float, object]:
    """Both sides end an epoch by reading its metrics, so the GPU has finished by then."""
    start = time.perf_counter()
    outcome = next(_epochs)
    return time.perf_counter() - start, outcome
