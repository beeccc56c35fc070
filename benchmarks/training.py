"""Training speed: our loop against the textbook loop, in turn, on the same work.

    python -m benchmarks.training                  one CPU core: USPS's size, depth 54, 1 seed
    python -m benchmarks.training --gpu --tests    the GPU tests, then both sizes with 8 seeds

The images are random, in the named data set's size and number, so nothing is downloaded.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from benchmarks import textbook
from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.interface import Context
from depthsweep.trainers.sresnet import SResNetTrainer

SIZES = {"digits": (1438, 8), "usps": (7291, 16), "mnist": (60000, 28)}
"""Training images, and their side."""
GPU_TESTS = Path(__file__).parents[1] / "tests/trainers/loop/test_cuda.py"


def stand_in(name: str) -> Dataset:
    count, side = SIZES[name]
    images = np.random.default_rng(0).integers(0, 256, (count, 1, side, side), dtype=np.uint8)
    split = Split(images=images, labels=np.arange(count) % 10)
    info = DataInfo(
        name=name,
        shape=[1, side, side],
        classes=list("0123456789"),
        sizes={"train": count, "test": count},
        fingerprint=None,
    )
    return Dataset(info=info, train=split, test=split)


def compare(name: str, *, depth: int, seeds: int, rounds: int, threads: int, gpu: bool) -> None:
    data, trainer = stand_in(name), SResNetTrainer()
    params = trainer.resolve({"depth": depth, "epochs": rounds + 1}, data.info)
    context = Context(seeds=tuple(range(seeds)), data=data, threads=threads, gpus=int(gpu))
    # The textbook loop trains one seed after another, so one seed gives its rate for any number.
    baseline = textbook.train(params, data, seed=0, device="cuda" if gpu else "cpu")
    with closing(trainer.start(params, context)) as training:
        # Both sides end an epoch by reading its metrics, so the card has finished by then.
        times = [
            (_seconds(training.train_epoch), _seconds(lambda: next(baseline)))
            for _ in range(rounds + 1)
        ]
        details = training.details()
    first, *steady = times
    print(f"{name} size, depth {depth}, seeds {seeds}, threads {threads}, {rounds} rounds")
    print(f"  {details['device']}, {details['execution']}, torch {torch.__version__}")
    print(f"  first epoch, with set-up: ours {first[0]:.2f} s, textbook (1 seed) {first[1]:.2f} s")
    print(f"  ours, replicate-epochs/s:     {_spread([seeds / ours for ours, _ in steady])}")
    print(f"  textbook, replicate-epochs/s: {_spread([1 / theirs for _, theirs in steady])}")
    print(f"  ratio: {_spread([seeds * theirs / ours for ours, theirs in steady])}", flush=True)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _spread(values: Sequence[float]) -> str:
    return f"median {statistics.median(values):.3g}, from {min(values):.3g} to {max(values):.3g}"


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
    parser.add_argument("--data", nargs="+", choices=SIZES)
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
    for name in options.data or (["usps", "mnist"] if options.gpu else ["usps"]):
        compare(
            name,
            depth=options.depth,
            seeds=options.seeds or (8 if options.gpu else 1),
            rounds=options.rounds,
            threads=options.threads,
            gpu=options.gpu,
        )
    sys.exit(status)


if __name__ == "__main__":
    main()
