"""The recorded runs as the manual's tables, and the other measures of `method: auto`."""

import re
import time
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.results import Options, Row, spread
from benchmarks.tables import record, table
from benchmarks.tables.ours import Ours
from benchmarks.tables.replay import LOOKS

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
LABELS = {
    "auto": "depthsweep `auto`",
    "optuna-tpe": "Optuna TPE, Hyperband",
    "optuna-tpe-median": "Optuna TPE, median pruner",
    "optuna-gp": "Optuna GP",
    "syne-tune-cqr": "Syne Tune CQR",
    "syne-tune-asha": "Syne Tune ASHA",
    "smac": "SMAC",
    "random": "Random search",
}
MOST_UNITS = 192
"""In both hidden layers together. The table's best point has more."""
_BUDGETS = {"Time": None, f"{record.CAP} trials": record.CAP}
_read = cache(record.read)


def regrets(method: str, name: str, cap: int | None = None) -> np.ndarray:
    """By search seed, workers and look."""
    if name in table.WITHOUT_CURVES and method == "optuna-tpe-median":
        return regrets("optuna-tpe", name, cap)
    if name in table.WITHOUT_CURVES and cap:
        return regrets(method, name)[..., : LOOKS // 2]
    runs = _read(method, cap)
    return np.array(
        [[runs[name, workers, seed] for workers in record.WORKERS] for seed in range(record.SEEDS)]
    )


def better_tpe(name: str, cap: int | None = None) -> np.ndarray:
    """With whichever pruner ends better on this problem."""
    both = [regrets(method, name, cap) for method in ("optuna-tpe", "optuna-tpe-median")]
    return min(both, key=lambda runs: runs[..., -1].mean())


def budget_to_match(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The share of the budget from which our mean is as good as their last."""
    behind = ours.mean(axis=(0, 1)) > theirs[..., -1].mean()
    look = 1 + max(np.flatnonzero(behind) + 1, default=0)
    return float(look / LOOKS) if look <= LOOKS else np.inf


def _last(tables: Sequence[np.ndarray]) -> str:
    """The mean over these tables of the last pick's regret, with its standard error."""
    by_seed = [runs[..., -1].mean(axis=1) for runs in tables]
    error = np.sqrt(sum(own.var(ddof=1) / len(own) for own in by_seed)) / len(tables)
    return f"{np.mean([own.mean() for own in by_seed]):.3f} ± {error:.3f}"


def _short(name: str) -> str:
    return f"`{re.sub('^(arl_..._|fcnet_|nb201_|taskset_imdb_)', '', name)}`"


def _markdown(*rows: Sequence[str]) -> str:
    return "\n".join(
        f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])
    )


def _against_tpe(label: str, names: Sequence[str], cap: int | None, workers: slice) -> list[str]:
    columns = (
        [regrets("auto", name, cap) for name in names],
        [better_tpe(name, cap) for name in names],
        [regrets("random", name, cap) for name in names],
    )
    return [label, *(_last([runs[:, workers] for runs in column]) for column in columns)]


def _by_table(names: Sequence[str]) -> str:
    rows = [["Table", "Budget", "`auto`", "TPE", "Random"]]
    groups = [(_short(name), [name], slice(None)) for name in names]
    groups += [("**All**", names, slice(None))]
    groups += [("All, 1 worker", names, slice(1)), ("All, 8 workers", names, slice(1, 2))]
    for (budget, cap), (label, group, workers) in product(_BUDGETS.items(), groups):
        first, *cells = _against_tpe(label, group, cap, workers)
        rows.append([first, budget, *cells])
    return _markdown(*rows)


def _by_kind() -> str:
    rows = [
        _against_tpe(
            f"`{kind}`", [kind], record.CAP if kind in record.KINDS_BY_CAP else None, slice(None)
        )
        for kind in (*record.KINDS_BY_CAP, *record.KINDS_BY_TIME)
    ]
    unstopped = _last([regrets("auto-no-stopping", "slow", record.CAP)])
    return _markdown(
        ["Kind", "`auto`", "TPE", "Random"], *rows, ["`slow`, with no stopping", unstopped, "", ""]
    )


def _by_method() -> str:
    rows = [["Method", "Budget", *map(_short, table.TUNED_ON)]]
    for (budget, cap), (method, label) in product(_BUDGETS.items(), LABELS.items()):
        if not cap or record.METHODS[method].capped:
            tables = [regrets(method, name, cap) for name in table.TUNED_ON]
            rows.append([label, budget, *(f"{runs[..., -1].mean():.2f}" for runs in tables)])
    return _markdown(*rows)


def _with_defaults() -> str:
    rows = [["Table", "No defaults", "Worst defaults", "Good defaults", "Budget to match TPE"]]
    rows[0].append("PriorBand, good defaults")
    for name in table.HELD_OUT:
        runs = [regrets(f"auto{kind}", name) for kind in ("", "-worst-defaults", "-good-defaults")]
        share = budget_to_match(runs[-1], better_tpe(name))
        words = "never" if np.isinf(share) else f"{share:.0%}"
        has_curves = name in record.WITH_CURVES
        peer = _last([regrets("priorband", name)]) if has_curves else "Needs learning curves"
        rows.append([_short(name), *(_last([own]) for own in runs), words, peer])
    return _markdown(*rows)


def page() -> str:
    """The manual's page, with its tables of results made anew."""
    text = PAGE.read_text()
    tables = {
        "held out": _by_table(table.HELD_OUT),
        "defaults": _with_defaults(),
        "kinds": _by_kind(),
        "peers": _by_method(),
    }
    for name, markdown in tables.items():
        before, mark, rest = text.partition(f"<!-- recorded: {name} -->\n\n")
        text = before + mark + markdown + "\n\n" + rest[rest.index("<!-- end of record -->") :]
    return text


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
    """CPU time for the last 20 of a search on a table's 8 ranges, for a made-up bowl."""
    played = table.load("taskset_imdb_gru64")
    search, times = Ours(played, 0, method="auto", early_terminate="none"), []
    for _ in range(trials + 20):
        began = time.process_time()
        number, config = search.ask()
        times.append(1000 * (time.process_time() - began))
        search.tell(number, played.epochs, sum((np.log(v) + 8) ** 2 for v in config.values()))
    return times[-20:]


def against_peers(options: Options) -> list[Row]:
    """The searches' runs are read from results/, where `benchmarks.tables.record` puts them."""
    if not table.path_of(table.NAMES[0]).exists():
        return [Row("Search on public tables", "not measured: DEPTHSWEEP_DATA_DIR has no curves/")]
    print(_by_table(table.HELD_OUT), _by_method(), sep="\n\n", end="\n\n")
    ahead = [
        100 * share_ahead_under_a_limit(s) for s in range(2 if options.smoke else record.SEEDS)
    ]
    return [
        Row("Feasible points ahead of the pick, under a size limit", spread(ahead, "%")),
        Row("A proposal", spread(proposal_milliseconds(10 if options.smoke else 1000), " ms")),
    ]


if __name__ == "__main__":
    PAGE.write_text(page())
