"""Sweeps timed from the command's start to its exit, in an empty home."""

from pathlib import Path

from benchmarks import sides, stand_in
from benchmarks.results import Options, Row, ratios, spread
from benchmarks.sides import Spec, Timing


def digits_spec(trials: int, epochs: int, seed: int = 0) -> Spec:
    """Every point costs the same, and the stopping rule is ASHAScheduler's default."""
    return {
        "dataset": "digits",
        "method": "bayes",
        "run_cap": trials,
        "seed": seed,
        "early_terminate": {"type": "hyperband", "min_iter": 1, "eta": 4},
        "parameters": {
            "lr": {"distribution": "log_uniform_values", "min": 3e-4, "max": 3e-2},
            "p_s": {"distribution": "uniform", "min": 0.2, "max": 1.0},
            "p_h": {"distribution": "uniform", "min": 0.0, "max": 0.6},
            "depth": 10,
            "epochs": epochs,
        },
    }


def short(options: Options) -> list[Row]:
    """Ours also measures test error, keeps the best models and draws its report."""
    trials, epochs = (2, 2) if options.smoke else (24, 5)
    specs = [digits_spec(trials, epochs, seed) for seed in range(options.rounds)]
    ours, usual, tuned = [], [], []
    for spec in specs:
        with sides.scratch() as home:
            ours.append(sides.cold(spec, home, options.cores))
        tuned.append(sides.glue("tuned", spec, options.cores))
        usual.append(sides.glue("usual", spec, options.cores))
    with sides.service(options.cores) as stack:
        warm = [sides.warm(stack, spec) for spec in specs]

    def row(how: str, own: list[Timing], runs: list[Timing], times: list[float], aim: str) -> Row:
        seconds = [run.seconds for run in own]
        return Row(
            f"{trials} short trials on digits, {how}",
            f"{spread(seconds, ' s')}; {_epochs(own)}",
            f"{spread(times, ' s')}; {_epochs(runs)}",
            ratios(times, seconds),
            aim,
        )

    return [
        row("cold, against the usual glue", ours, usual, [r.seconds for r in usual], "6×"),
        row("cold, against the tuned glue", ours, tuned, [r.seconds for r in tuned], "1.7×"),
        row(
            "warm service, against the tuned glue's `fit` alone",
            warm,
            tuned,
            [run.warm_seconds for run in tuned],
            "",
        ),
    ]


def _epochs(runs: list[Timing]) -> str:
    """Early stopping decides how many, so the sides differ."""
    return f"{sum(run.epochs for run in runs) / len(runs):.0f} epochs"


def _epochs_in(seconds: float, spec: Spec, home: Path, cores: int) -> int:
    """From an epoch timed with every core at work, as they will be."""
    probe = spec["parameters"] | {"lr": [1e-3] * cores, "epochs": 2}
    _, epoch_seconds = sides.bare(spec | {"parameters": probe}, home, cores)
    return max(1, round(seconds / epoch_seconds))


def overhead(options: Options) -> list[Row]:
    trials, depth, trial_seconds = (2, 6, 1) if options.smoke else (16, 20, 30)
    rates = [round(1e-3 + 2e-4 * k, 4) for k in range(trials)]
    ours, bare, epochs = [], [], 0
    for _ in range(options.rounds):
        with sides.scratch() as home:
            name = stand_in.keep_usps(home)
            spec = {"dataset": name, "parameters": {"lr": rates, "depth": depth}}
            epochs = epochs or _epochs_in(trial_seconds, spec, home, options.cores)
            spec["parameters"]["epochs"] = epochs
            ours.append(sides.cold(spec, home, options.cores))
            bare.append(sides.bare(spec, home, options.cores)[0])
    seconds = [run.seconds for run in ours]
    training = [run.training / min(options.cores, trials) for run in ours]
    each = sum(run.training for run in ours) / len(ours) / trials
    return [
        Row(
            f"{trials} trials of {each:.0f} s on {name}, cold, against our trainer run bare",
            spread(seconds, " s"),
            spread(bare, " s"),
            ratios(seconds, bare),
            "at most 1.1×",
        ),
        Row(
            "The same run, against each core's time inside its trials",
            spread(seconds, " s"),
            spread(training, " s"),
            ratios(seconds, training),
        ),
    ]
