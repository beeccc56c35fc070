"""The recorded runs as one table and one figure, and the other measures of `method: auto`."""

import time
from pathlib import Path
from statistics import median

import numpy as np
from scipy.stats import rankdata

from benchmarks.results import Options, Row, spread
from benchmarks.tables import record, table
from benchmarks.tables.ours import Ours
from benchmarks.tables.replay import LOOKS

FIGURE = Path(__file__).parents[2] / "docs" / "images" / "search-peers.png"
LABELS = {
    "auto": "depthsweep `auto`",
    "optuna-tpe": "Optuna TPE, Hyperband",
    "optuna-gp": "Optuna GP",
    "syne-tune-cqr": "Syne Tune CQR",
    "syne-tune-asha": "Syne Tune ASHA",
    "smac": "SMAC",
    "random": "Random search",
}
MOST_UNITS = 192
"""In both hidden layers together. The table's best point has more."""


def regrets(method: str) -> np.ndarray:
    """By table, workers, search seed and look. Only the seeds that all tables have."""
    runs = record.read(method)
    cells = [(name, workers) for name in table.NAMES for workers in record.WORKERS]
    seeds = [s for s in range(record.SEEDS) if all((*cell, s) in runs for cell in cells)]
    found = [[runs[(*cell, seed)] for seed in seeds] for cell in cells]
    return np.array(found).reshape(len(table.NAMES), len(record.WORKERS), len(seeds), LOOKS)


def budget_to_match(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """For each table, the share of the budget from which our mean is as good as their last."""
    behind = ours.mean(axis=(1, 2)) > theirs[..., -1].mean(axis=(1, 2))[:, None]
    looks = [1 + max(np.flatnonzero(row) + 1, default=0) for row in behind]
    return [float(look / LOOKS) if look <= LOOKS else np.inf for look in looks]


def clearly_worse(ours: np.ndarray, theirs: np.ndarray) -> list[str]:
    """The tables on which the last pick is worse by more than two standard errors."""
    a, b = (runs[..., -1].mean(axis=1) for runs in (ours, theirs))
    error = np.sqrt(sum(own.var(axis=1, ddof=1) / own.shape[1] for own in (a, b)))
    return [table.NAMES[k] for k in np.flatnonzero(a.mean(axis=1) - b.mean(axis=1) > 2 * error)]


def markdown() -> str:
    found = {method: regrets(method)[..., -1] for method in LABELS}
    ranks = rankdata([runs.mean(axis=2) for runs in found.values()], axis=0)
    names = [name.split("_")[-1] for name in table.NAMES]
    lines = [["Method", "Seeds", "Rank", "Rank, held out", *names], ["---"] * (4 + len(names))]
    for (method, runs), own in zip(found.items(), ranks, strict=True):
        places = [f"{part.mean():.1f}" for part in (own, own[len(table.TUNED_ON) :])]
        cells = [f"{mean:.2f}" for mean in runs.mean(axis=(1, 2))]
        lines.append([LABELS[method], str(runs.shape[2]), *places, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(path: Path = FIGURE) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for k, axes in enumerate(figure.subplots(1, len(record.WORKERS), sharey=True)):
        for method, label in LABELS.items():
            runs = regrets(method)[:, k]
            spent = np.arange(1, LOOKS + 1) * 100 / LOOKS
            label = f"{label.replace('`', '')} ({runs.shape[1]})"
            width = 2.6 if method == "auto" else 1.2
            axes.plot(spent[1:], runs.mean(axis=(0, 1))[1:], label=label, linewidth=width)
        axes.set(title=f"Workers: {record.WORKERS[k]}", xlabel="Budget spent (%)", ylim=(0, 1))
        axes.set_ylabel("" if k else "Mean regret over the 8 tables")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", title="(search seeds)")
    figure.savefig(path, dpi=130)


class _UnderALimit(Ours):
    def measure(self, trial: int, value: float) -> dict[str, list[float]]:
        params = self.proposals[trial].params
        return {"loss": [value], "units": [params["n_units_1"] + params["n_units_2"]]}


def share_ahead_under_a_limit(seed: int, trials: int = 80) -> float:
    """Of the feasible points, on the seeds that the search did not see."""
    played = table.load("fcnet_protein")
    search = _UnderALimit(played, seed, method="auto", constraints={"units": {"max": MOST_UNITS}})
    seen, points = seed % played.seeds, []
    for _ in range(trials):
        number, config = search.ask()
        points.append(played.nearest(config, set()))
        search.tell(number, 1, float(played.values[points[-1], seen, 0]))
    columns = [list(played.space).index(name) for name in ("n_units_1", "n_units_2")]
    feasible, truth = played.configs[:, columns].sum(axis=1) <= MOST_UNITS, played.regrets(seen)
    pick = min((p for p in points if feasible[p]), key=lambda p: played.values[p, seen, 0])
    return float((truth[feasible] < truth[pick]).mean())


def proposal_milliseconds(trials: int) -> list[float]:
    """The last 20 of a search on `taskset_imdb_gru64`'s 8 ranges, for a made-up bowl."""
    played = table.load("taskset_imdb_gru64")
    search, times = Ours(played, 0, method="auto", early_terminate="none"), []
    for _ in range(trials + 20):
        began = time.perf_counter()
        number, config = search.ask()
        times.append(1000 * (time.perf_counter() - began))
        search.tell(number, played.epochs, sum((np.log(v) + 8) ** 2 for v in config.values()))
    return times[-20:]


def against_peers(options: Options) -> list[Row]:
    """The peers' runs are read from results/, where `benchmarks.tables.record` puts them."""
    if not table.path_of(table.NAMES[0]).exists():
        return [Row("Search on public tables", "not measured: DEPTHSWEEP_DATA_DIR has no curves/")]
    print(markdown(), end="\n\n")
    ours = regrets("auto")
    shares = budget_to_match(ours, regrets("optuna-tpe"))
    ahead = [
        100 * share_ahead_under_a_limit(s) for s in range(2 if options.smoke else record.SEEDS)
    ]
    return [
        Row(
            "Budget to match Optuna's TPE, by table", f"{median(shares):g} at the median: {shares}"
        ),
        Row(
            "Clearly worse than random", ", ".join(clearly_worse(ours, regrets("random"))) or "none"
        ),
        Row("Feasible points ahead of the pick, under a size limit", spread(ahead, "%")),
        Row("A proposal", spread(proposal_milliseconds(10 if options.smoke else 1000), " ms")),
    ]


if __name__ == "__main__":
    draw()
    print(markdown())
