"""Fills the reproduction's page with its tables, and draws its plots."""

import re
from pathlib import Path

from benchmarks.paper.recorded import load
from benchmarks.paper.tables import TABLES
from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.report.figures.canvas import draw
from depthsweep.sweeps.report.figures.curves import draw_curve

FILE = Path(__file__).parents[2] / "docs/reproduction.md"
PLOTS = {
    "paper-plain-usps": ("depth", "train_error", "Plain networks on USPS"),
    "paper-plain-coil20": ("depth", "train_error", "Plain networks on COIL-20"),
    "paper-usps-depth": ("depth", "test_error", "S-ResNet and ResNet on USPS"),
    "paper-usps-ps": ("p_s", "test_error", "S-ResNet-54 on USPS"),
    "paper-mnist-depth": ("depth", "test_error", "S-ResNet and ResNet on MNIST, 8 filters wide"),
    "paper-mnist-ps": ("p_s", "test_error", "S-ResNet-54 on MNIST, 8 filters wide"),
}
_TABLE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(text: str) -> str:
    return _TABLE.sub(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n{found[3]}", text)


def draw_plots() -> None:
    grid = Sweep(id="", name="", state=SweepState.FINISHED, spec={})
    plots = {
        name: (curve(grid, trials, x, metric), title)
        for name, (x, metric, title) in PLOTS.items()
        if (trials := load(name))
    }
    if deepest := [trial for trial in load("paper-plain-usps") if trial.params["depth"] == 54]:
        plots["paper-gradients"] = gradient_curve(deepest), "Plain networks of depth 54 on USPS"
    for name, (data, title) in plots.items():
        image = draw(draw_curve, data, title=title, dpi=110)["png"]
        (FILE.parent / "images" / f"{name}.png").write_bytes(image)
