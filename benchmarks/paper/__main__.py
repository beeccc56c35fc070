"""Rewrite the tables and plots of docs/reproduction.md from the CSV files in results/."""

import argparse
from pathlib import Path

from benchmarks.paper import page, recorded

parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
parser.add_argument("home", type=Path, nargs="?", help="first record this home's finished sweeps")
if home := parser.parse_args().home:
    print("Recorded:", ", ".join(recorded.record(home)) or "nothing")
page.FILE.write_text(page.with_tables(page.FILE.read_text()))
page.draw_plots()
