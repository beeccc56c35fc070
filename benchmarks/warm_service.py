"""What a running service adds to a trial: its wait, its cost, and how that grows."""

from benchmarks import sides
from benchmarks.results import Options, Row, ratios, spread
from benchmarks.sides import Spec
from benchmarks.whole_sweeps import digits_spec
from tests.support.stack import Stack, toy_spec


def empty_trials(count: int) -> Spec:
    return {
        "trainer": "toy",
        "method": "random",
        "run_cap": count,
        "parameters": {"x": {"distribution": "uniform", "min": 0.0, "max": 1.0}, "epochs": 1},
    }


def trial_cost(options: Options) -> list[Row]:
    """One trial at a time, so that no trial's cost hides behind another's."""
    spec = empty_trials(10 if options.smoke else 100) | {"max_concurrent": 1}
    with sides.service(options.cores) as stack:
        ours = [sides.warm(stack, spec) for _ in range(options.rounds)]
    tuned = [sides.glue("tuned", spec, options.cores) for _ in range(options.rounds)]
    own, theirs = ([1000 * run.per_trial for run in runs] for runs in (ours, tuned))
    # MLflow is fed in the background, and may fall behind trials this short.
    level = [1000 * (run.seconds - run.first_epoch) / spec["run_cap"] for run in ours]
    return [
        Row(
            "One more empty trial, against the tuned glue",
            spread(own, " ms"),
            spread(theirs, " ms"),
            ratios(theirs, own),
            "under 100 ms",
        ),
        Row("The same, until MLflow has every run and the report", spread(level, " ms")),
    ]


def first_epoch(options: Options) -> list[Row]:
    """Each sweep has workers of its own, so each round pays for their fork."""
    spec = digits_spec(options.cores, epochs=2)
    with sides.service(options.cores) as stack:
        ours = [sides.warm(stack, spec).first_epoch for _ in range(options.rounds)]
        crowded = [_on_a_full_cluster(stack, spec, options.cores) for _ in range(options.rounds)]
    theirs = [sides.glue("tuned", spec, options.cores).first_epoch for _ in range(options.rounds)]
    return [
        Row(
            "POST to first recorded epoch, against `Tuner.fit` on a running Ray",
            spread(ours, " s"),
            spread(theirs, " s"),
            ratios(theirs, ours),
            "under 5 s",
        ),
        Row("The same on a cluster full of 1 s epochs", spread(crowded, " s"), target="under 21 s"),
    ]


def _on_a_full_cluster(stack: Stack, spec: Spec, cores: int) -> float:
    endless = stack.client.submit(toy_spec(x=list(range(cores)), epochs=100_000, sleep=1.0))
    stack.until(endless.id, lambda sweep: sweep.counts["running"] == cores)
    try:
        return sides.warm(stack, spec | {"priority": 2}).first_epoch
    finally:
        stack.client.cancel(endless.id)


def scale(options: Options) -> list[Row]:
    few, many = (20, 40) if options.smoke else (200, 2000)
    small, large = [], []
    for _ in range(options.rounds):
        with sides.service(options.cores) as stack:
            small.append(sides.warm(stack, empty_trials(few)))
            large.append(sides.warm(stack, empty_trials(many), until_mirrored=False))

    def row(what: str, at_many: list[float], at_few: list[float], unit: str) -> Row:
        return Row(
            f"{what} at {many:,} empty trials, against {few}",
            spread(at_many, unit),
            spread(at_few, unit),
            ratios(at_many, at_few),
            "at most 1.5×",
        )

    costs = [[1000 * run.per_trial for run in runs] for runs in (large, small)]
    sizes = [[run.driver_bytes / 1e6 for run in runs] for runs in (large, small)]
    return [row("Cost per trial", *costs, " ms"), row("The driver's peak memory", *sizes, " MB")]
