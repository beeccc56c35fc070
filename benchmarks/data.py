"""Time and peak memory to register an MNIST-like CSV: python benchmarks/data.py [--rows N]."""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from depthsweep.trainers.data.store import DataStore


def write_csv(path: Path, rows: int) -> None:
    """Kaggle's layout, with ink in a fifth of the pixels as MNIST has."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        print("label", *(f"pixel{i}" for i in range(784)), sep=",", file=file)
        for _ in range(rows):
            pixels = rng.integers(1, 256, 784) * (rng.random(784) < 0.2)
            file.write(f"{rng.integers(10)},{','.join(map(str, pixels.tolist()))}\n")


def register(path: Path) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    info = DataStore(path.parent).add("benchmark", [path])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "rows": sum(info.sizes.values()),
        "file_mb": round(path.stat().st_size / 1e6),
        "seconds": round(time.perf_counter() - wall, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
        "peak_mb": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.csv"
        write_csv(path, args.rows)
        for _ in range(args.runs):
            # A fresh process, so that the peak is this run's alone.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(json.dumps(pool.submit(register, path).result()), flush=True)


if __name__ == "__main__":
    main()
