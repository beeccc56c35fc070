"""How often a finding's checks of curves fire on recorded runs: `python -m benchmarks.checks`.

Each round is a search of 30 points on one seed. Whether a check applies is judged on what the
search did not see: later epochs, other seeds, and the trials that it stopped.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from benchmarks.tables.table import load
from depthsweep.sweeps.analysis import curve_checks
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState

FAMILIES = {
    "arl": ["dqn_acrobot", "dqn_qbert", "ppo_fourrooms", "sac_ant", "sac_bipedal", "sac_hopper"],
    "taskset": ["imdb_gru64", "imdb_lstm128", "imdb_lstm128_long"],
}
POINTS, ROUNDS, ETA = 30, 60, 3
APPLIES, DOES_NOT = 0.05, 0.01
"""Shares of the result. A change between the two is not counted."""
SWEEP = Sweep(
    id="",
    name="",
    state=SweepState.FINISHED,
    spec={"method": "auto", "metric": {"name": "val_loss", "goal": "minimize"}},
)


def recorded(curves: np.ndarray, lengths: list[int]) -> tuple[Sweep, list[Trial], list[Epoch]]:
    trials, epochs = [], []
    for number, (curve, length) in enumerate(zip(curves.tolist(), lengths, strict=True)):
        state = TrialState.COMPLETE if length == max(lengths) else TrialState.PRUNED
        metrics = {"val_loss": [curve[length - 1]]}
        trials.append(
            Trial(number=number, state=state, params={}, metrics=metrics, epochs_done=length)
        )
        for epoch, value in enumerate(curve[:length], 1):
            epochs.append(Epoch(trial=number, epoch=epoch, metrics={"val_loss": [value]}))
    return SWEEP, trials, epochs


def halving(curves: np.ndarray) -> list[int]:
    """The epoch at which asynchronous successive halving ends each trial."""
    last = curves.shape[1]
    rungs: dict[int, list[float]] = {ETA**k: [] for k in range(4) if ETA**k < last * 0.8}
    lengths = []
    for curve in curves:
        lengths.append(last)
        for epoch, seen in rungs.items():
            seen.append(curve[epoch - 1])
            if len(seen) >= ETA and seen[-1] > np.quantile(seen, 1 / ETA):
                lengths[-1] = epoch
                break
    return lengths


def outcomes(runs: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, float, bool]]:
    """For each check: the true change as a share of the result, and whether the check fired."""
    seen, last = runs[:, 0], runs.shape[2]
    truth = runs[:, 1:].mean(axis=1) if runs.shape[1] > 1 else seen
    end = int(rng.integers(max(4, last // 5), last // 2 + 1))
    said = " ".join(curve_checks.of_training_length(*recorded(seen, [end] * POINTS)))
    now, later = truth[seen[:, end - 1].argsort()[:3]][:, [end - 1, 2 * end - 1]].T
    yield "still improving", float(np.median((now - later) / abs(now))), "improving" in said

    said = " ".join(curve_checks.of_training_length(*recorded(seen, [last] * POINTS)))
    leaders = truth[seen[:, -1].argsort()[:3]]
    lost = (leaders[:, -1] - leaders.min(axis=1)) / abs(leaders.min(axis=1))
    yield "past their peak", float(np.median(lost)), "peaked" in said

    lengths = halving(seen)
    picked = truth[np.where(np.equal(lengths, last), seen[:, -1], np.inf).argmin(), -1]
    missed = (picked - truth[seen[:, -1].argmin(), -1]) / abs(picked)
    yield "quick starters", missed, any(curve_checks.of_slow_starters(*recorded(seen, lengths)))


def main() -> None:
    rng = np.random.default_rng(0)
    for family, names in FAMILIES.items():
        rounds, fired = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
        for name in names:
            values = load(f"{family}_{name}").values
            values = values[np.isfinite(values).all(axis=(1, 2))]
            for _ in range(ROUNDS):
                for check, change, did_fire in outcomes(rng.choice(values, POINTS, False), rng):
                    if not DOES_NOT < change < APPLIES:
                        rounds[check, change >= APPLIES] += 1
                        fired[check, change >= APPLIES] += did_fire
        for (check, applies), count in sorted(rounds.items()):
            when = "applies" if applies else "does not apply"
            print(f"{family}, {check}, {when}: fired in {fired[check, applies]} of {count}")


if __name__ == "__main__":
    main()
