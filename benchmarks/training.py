"""Training speed: our loop against the textbook loop, in turn, on the same work.

    python -m benchmarks.training                  one CPU core: USPS, depth 54, 1 seed
    python -m benchmarks.training --gpu --tests    the GPU tests, then USPS and MNIST with 8 seeds

With several seeds, it also times separate networks against one of grouped convolutions.
Random images of the same size and number stand in for a set that DEPTHSWEEP_DATA_DIR lacks.
"""

import argparse
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import grouped, stand_in, textbook
from benchmarks.results import Options, Row, ratios, spread, table
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.sresnet import SResNetTrainer

GPU_TESTS = Path(__file__).parents[1] / "tests/trainers/loop/test_cuda.py"

_epochs: Iterator[object]
"""In a side's process, the training that it holds."""


def cpu(options: Options) -> list[Row]:
    name, depth = ("digits", 8) if options.smoke else ("usps", 54)
    return [compare(name, depth=depth, seeds=1, rounds=options.rounds, threads=1, gpu=False)]


def gpu(options: Options) -> list[Row]:
    if not torch.cuda.is_available():
        return [
            Row("GPU training, depth 54, 8 seeds", "not measured: no CUDA device", "", "", "10×")
        ]
    names, depth = (["digits"], 8) if options.smoke else (["usps", "mnist"], 54)
    return [
        measure(name, depth=depth, seeds=8, rounds=options.rounds, threads=1, gpu=True)
        for measure in (compare, grouped.compare)
        for name in names
    ]


def compare(name: str, *, depth: int, seeds: int, rounds: int, threads: int, gpu: bool) -> Row:
    """Each side has its own process, so that neither runs under the other's settings."""
    data = stand_in.load(name)
    params = SResNetTrainer().resolve({"depth": depth, "epochs": rounds + 1}, data.info)
    context = {"seeds": tuple(range(seeds)), "data": data, "threads": threads, "gpus": int(gpu)}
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
        f"seeds {seeds}, threads {threads}, against the textbook loop",
        spread(own),
        spread(baseline),
        ratios(own, baseline),
        "10×" if gpu else "1.3×",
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


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--tests", action="store_true", help="run the GPU tests first")
    parser.add_argument("--data", nargs="+", choices=stand_in.SIZES)
    parser.add_argument("--depth", type=_positive, default=54)
    parser.add_argument("--seeds", type=_positive)
    parser.add_argument("--rounds", type=_positive, default=5)
    parser.add_argument("--threads", type=_positive, default=1)
    options = parser.parse_args()
    if options.gpu and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA device")
    status = 0
    if options.tests:
        status = subprocess.call([sys.executable, "-m", "pytest", "--noconftest", str(GPU_TESTS)])
    seeds = options.seeds or (8 if options.gpu else 1)
    for measure in [compare, grouped.compare] if seeds > 1 else [compare]:
        for name in options.data or (["usps", "mnist"] if options.gpu else ["usps"]):
            row = measure(
                name,
                depth=options.depth,
                seeds=seeds,
                rounds=options.rounds,
                threads=options.threads,
                gpu=options.gpu,
            )
            print(table([row]), end="\n\n", flush=True)
    sys.exit(status)


if __name__ == "__main__":
    main()
