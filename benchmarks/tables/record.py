"""Usage: python -m benchmarks.tables.record METHOD [SEEDS]

Adds the runs that a method's files in results/ lack, so it can be stopped and started again.
"""

import csv
import sys
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from benchmarks.tables import made_up, table
from benchmarks.tables.replay import replay

SEEDS, WORKERS, CAP = 30, (1, 8), 40
RESULTS = Path(__file__).with_name("results")
KINDS_BY_TIME = ("costly",)
KINDS_BY_CAP = tuple(kind for kind in made_up.KINDS if kind not in KINDS_BY_TIME)
WITH_CURVES = tuple(name for name in table.NAMES if name not in table.WITHOUT_CURVES)
_HELD_OUT_WITH_CURVES = tuple(name for name in table.HELD_OUT if name in WITH_CURVES)


class Entry(NamedTuple):
    """Without curves no pruner acts, and a capped run is the first half of a timed one."""

    make: str
    keys: dict[str, Any]
    timed: tuple[str, ...] = (*table.NAMES, *KINDS_BY_TIME)
    capped: tuple[str, ...] = (*WITH_CURVES, *KINDS_BY_CAP)


_AUTO = {"method": "auto"}
METHODS = {
    "auto": Entry("ours:Ours", _AUTO),
    "auto-good-defaults": Entry("ours:Ours", _AUTO | {"defaults": "good"}, table.HELD_OUT, ()),
    "auto-worst-defaults": Entry("ours:Ours", _AUTO | {"defaults": "worst"}, table.HELD_OUT, ()),
    "auto-no-stopping": Entry("ours:Ours", _AUTO | {"early_terminate": "none"}, (), ("slow",)),
    "random": Entry("ours:Ours", {"method": "random"}),
    "optuna-tpe": Entry("peers:Optuna", {}),
    "optuna-tpe-median": Entry("peers:Optuna", {"median": True}, (*WITH_CURVES, *KINDS_BY_TIME)),
    "optuna-gp": Entry("peers:Optuna", {"gp": True}, table.TUNED_ON, ()),
    "syne-tune-asha": Entry("peers:SyneTune", {}, table.TUNED_ON, ()),
    "syne-tune-cqr": Entry("peers:SyneTune", {"cqr": True}, table.TUNED_ON, ()),
    "smac": Entry("peers:Smac", {}, table.TUNED_ON, ()),
    "priorband": Entry("peers:PriorBand", {"defaults": "good"}, _HELD_OUT_WITH_CURVES, ()),
}
Run = tuple[str, int, int]
"""Its problem, workers and search seed."""


def file_of(method: str, cap: int | None) -> Path:
    return RESULTS / ("capped" if cap else "") / f"{method}.csv"


def read(method: str, cap: int | None = None) -> dict[Run, list[float]]:
    file = file_of(method, cap)
    rows = csv.reader(file.read_text().splitlines() if file.exists() else [])
    return {(name, int(w), int(seed)): list(map(float, rest)) for name, w, seed, *rest in rows}


def play(method: str, name: str, workers: int, seed: int, cap: int | None = None) -> list[float]:
    problem = made_up.KINDS[name](seed) if name in made_up.KINDS else table.load(name)
    make, keys, *_ = METHODS[method]
    if cap and make.startswith("ours"):
        keys = keys | {"run_cap": cap}
    searcher = resolve_name(f"benchmarks.tables.{make}")(problem, seed, **keys)
    return replay(problem, searcher, workers, seed, cap)


def record(method: str, seeds: int = SEEDS) -> None:
    for cap, names in ((None, METHODS[method].timed), (CAP, METHODS[method].capped)):
        known = read(method, cap)
        for seed, name, workers in product(range(seeds), names, WORKERS):
            if (name, workers, seed) not in known:
                regrets = (f"{regret:.4g}" for regret in play(method, name, workers, seed, cap))
                file_of(method, cap).parent.mkdir(exist_ok=True)
                with file_of(method, cap).open("a") as file:
                    print(name, workers, seed, *regrets, sep=",", file=file)


if __name__ == "__main__":
    record(sys.argv[1], *map(int, sys.argv[2:]))
