"""Run ours and the baselines in turn, on the same work, and print a Markdown table.

Each figure is a median, with the least and the greatest of its rounds. Use an idle machine.
USPS is read from DEPTHSWEEP_DATA_DIR if it is there; if not, random images of its size stand in.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import time
import traceback
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.results import Options, Row, table

BENCHMARKS = {
    "short": ("whole_sweeps:short", 3, "24 short trials, against the usual and the tuned glue"),
    "finding": ("commands:finding", 7, "two trivial trials, against a plain Optuna study"),
    "reading": ("commands:reading", 5, "the commands that read a home, with no service"),
    "trial-cost": ("warm_service:trial_cost", 2, "the service's cost for one more trial"),
    "overhead": ("whole_sweeps:overhead", 3, "16 trials of 30 s, against our trainer run bare"),
    "first-epoch": ("warm_service:first_epoch", 3, "POST to first recorded epoch"),
    "scale": ("warm_service:scale", 3, "cost and memory at 2,000 trials against 200"),
    "mirror": ("mirror:keeping_up", 1, "how soon MLflow has 3,000 trials, or 4 behind a backlog"),
    "steps": ("scripts:steps", 1, "what 100,000 logged steps add to a script of ten minutes"),
    "live-chart": ("live_chart:answers", 3, "the answer to a page that watches 100,000 steps"),
    "second-call": ("scripts:second_call", 5, "a further call of depthsweep.run"),
    "run-folder": ("scripts:run_folder", 5, "what 50 GB in a million files add to a run's start"),
    "environment": ("environments:cached", 5, "what a cached environment adds to the first epoch"),
    "cpu": ("training:cpu", 9, "training at depth 54, against the textbook loop"),
    "test-error": ("accuracy:against_textbook", 5, "what that training reaches, seed by seed"),
    "gpu": ("gpu:throughput", 3, "on a GPU: a search of one-seed trials, and 8 seeds of one"),
    "search": ("search:efficiency", 1, "epochs that bayes with early stopping spends"),
    "peers": ("tables.summary:against_peers", 1, "method: auto against other libraries"),
    "seeds": ("seeds:savings", 1, "how often races and confirm are right, and their runs"),
    "data": ("__main__:data", 2, "registering a large CSV"),
    "ledger": ("__main__:ledger", 1, "reading a large ledger"),
}
"""Each one's function, default rounds and subject."""


def data(options: Options) -> list[Row]:
    size = ["--rows=500"] if options.smoke else []
    return _script("data", f"--runs={options.rounds}", *size)


def ledger(options: Options) -> list[Row]:
    return _script(
        "ledger", *(["--sweeps=10", "--clients=2", "--calls=2"] if options.smoke else [])
    )


def _script(name: str, *arguments: str) -> list[Row]:
    """For the benchmarks with no baseline, which print their own figures."""
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
    return []


def hardware(cores: int) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    names = ("torch", "ray", "optuna", "mlflow")  # The training benchmarks need only the first.
    libraries = (f"{name} {found.version}" for name in names for found in distributions(name=name))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{next(models, platform.machine())}, {cores} of {os.cpu_count()} cores, "
        f"{memory / 2**30:.0f} GiB, load {os.getloadavg()[0]:.1f}; "
        f"{platform.system()}, Python {platform.python_version()}, {', '.join(libraries)}"
    )


def _pin(cores: int) -> int:
    """Keep every process to the same cores, so that no side's helpers run for free."""
    if not hasattr(os, "sched_setaffinity"):
        return min(cores, os.cpu_count() or 1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    return len(os.sched_getaffinity(0))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:13}{subject}" for name, (*_, subject) in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--rounds", type=int, help="by default, 1 to 9: about 100 minutes in all")
    parser.add_argument("--cores", type=int, default=2, help="by default, 2")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that all runs")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]!r}; there are {', '.join(BENCHMARKS)}")
    if given.cores < 1 or (given.rounds is not None and given.rounds < 1):
        parser.error("--rounds and --cores must be at least 1")

    cores = _pin(given.cores)
    heading = hardware(cores) + ("\nSmoke run: the figures mean nothing." if given.smoke else "")
    print(heading, flush=True)
    rows, failed = [], []
    for name in given.names or BENCHMARKS:
        function, rounds, subject = BENCHMARKS[name]
        rounds = given.rounds or (1 if given.smoke else rounds)
        print(f"\n## {name}: {subject}\n", flush=True)
        began = time.monotonic()
        try:
            run = resolve_name(f"benchmarks.{function}")
            found = run(Options(rounds=rounds, cores=cores, smoke=given.smoke))
        except Exception:
            traceback.print_exc()
            failed.append(name)
            found = [Row(subject, "failed")]
        rows += found
        print(table(found) if found else "", f"\n({time.monotonic() - began:.0f} s)", flush=True)
    if rows:
        print(f"\n## All\n\n{heading}\n\n{table(rows)}")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a running side is ended.
    sys.exit(main())
