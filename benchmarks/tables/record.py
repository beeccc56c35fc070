"""Usage: python -m benchmarks.tables.record METHOD [SEEDS]

Adds the runs that a method's file in results/ lacks, so it can be stopped and started again.
"""

import csv
import sys
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.tables import table
from benchmarks.tables.replay import replay

SEEDS, WORKERS = 30, (1, 8)
RESULTS = Path(__file__).with_name("results")
METHODS = {
    "auto": ("ours:Ours", {"method": "auto"}),
    "random": ("ours:Ours", {"method": "random"}),
    "optuna-tpe": ("peers:Optuna", {}),
    "optuna-gp": ("peers:Optuna", {"gp": True}),
    "syne-tune-asha": ("peers:SyneTune", {}),
    "syne-tune-cqr": ("peers:SyneTune", {"cqr": True}),
    "smac": ("peers:Smac", {}),
}
Run = tuple[str, int, int]
"""Its table, workers and search seed."""


def read(method: str) -> dict[Run, list[float]]:
    file = RESULTS / f"{method}.csv"
    rows = csv.reader(file.read_text().splitlines() if file.exists() else [])
    return {(name, int(w), int(seed)): list(map(float, rest)) for name, w, seed, *rest in rows}


def record(method: str, seeds: int = SEEDS) -> None:
    make, keys = METHODS[method]
    known = read(method)
    for seed, name, workers in product(range(seeds), table.NAMES, WORKERS):
        if (name, workers, seed) not in known:
            played = table.load(name)
            searcher = resolve_name(f"benchmarks.tables.{make}")(played, seed, **keys)
            regrets = (f"{regret:.4g}" for regret in replay(played, searcher, workers, seed))
            with (RESULTS / f"{method}.csv").open("a") as file:
                print(name, workers, seed, *regrets, sep=",", file=file)


if __name__ == "__main__":
    record(sys.argv[1], *map(int, sys.argv[2:]))
