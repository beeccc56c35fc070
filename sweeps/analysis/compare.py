"""Whether the difference between two trials is more than training noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from depthsweep.sweeps.analysis import inference
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.scope import unknown
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval, mean, standard_error, summarize
from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.spec.model import spec_of

POWER = 0.8
CAVEAT = (
    "Intervals and tests cover training noise, the variation between seeds. They do not cover "
    "the sampling of the test set: other test data would give other numbers."
)
FOLDS_CAVEAT = (
    "Intervals and tests cover the variation between folds. They are wider than for as many "
    "seeds, since folds share most of their training data (Nadeau and Bengio's correction)."
)
ONE_PAIR = (
    "This p-value is for this pair alone, as if it had been chosen beforehand. The ranking's is "
    "corrected for all pairs, and borrows from the other trials' noise, so the two differ."
)
SEED_UNUSED = "every seed gave the same result (does the training use its seed?)"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    metric: str
    difference: float
    """The mean of a minus b."""
    ci95: Interval | None = None
    p_value: float | None = None
    """Two-sided. Null when it cannot be judged: one seed, or seeds that change nothing."""
    n: int
    """Pairs of replicates; when unpaired, the replicates of the trial that has fewer."""
    paired: bool
    """False when the trials share too few seeds. The test is then Welch's."""
    verdict: str = ""
    detect: float | None = None
    """The size of difference that `seeds_needed` is for: as asked, else as observed."""
    seeds_needed: int | None = None
    """Seeds per trial for an 80% chance of detecting it, if the noise is as seen so far."""
    caveat: str = f"{ONE_PAIR} {CAVEAT}"
    trials: tuple[int, int] | None = None
    """Those whose results were compared, which after `confirm` are the reruns."""


def compare(
    a: Trial,
    b: Trial,
    metric: str,
    goal: str | None,
    detect: float | None = None,
    amendments: Sequence[Amendment] = (),
) -> Comparison:
    """Test a against b, pairing their replicates by seed. They may be from different sweeps.

    `goal` says which way is better for this metric, if either (see `scope.direction`).
    `amendments` are those of their sweep, if they have the same one.
    Raises `Conflict` unless both are complete, and `BadInput` for a bad metric or `detect`.
    """
    if detect is not None and not 0 < detect < math.inf:
        raise BadInput(Mistake("detect", "must be a positive number, in the metric's units"))
    for trial in a, b:
        if trial.state is not TrialState.COMPLETE:
            raise Conflict(f"trial {trial.number} has no result to compare: it is {trial.state}")
        if not trial.metrics.get(metric):
            raise unknown("metric", "metric", metric, (k for k, v in trial.metrics.items() if v))
    first, second = a.metrics[metric], b.metrics[metric]
    if not math.isfinite(1e3 * max(map(abs, first + second))):
        raise BadInput(Mistake("metric", f"the values of {metric} are too large to compare"))

    gaps = differences(a, b, metric) if a.folds == b.folds else []
    paired = len(gaps) >= min(2, len(first), len(second))
    groups = [summarize(gaps)] if paired else [summarize(first), summarize(second)]
    difference = groups[0].mean if paired else groups[0].mean - groups[1].mean
    n = min(group.n for group in groups)
    result = Comparison(metric=metric, difference=difference, n=n, paired=paired, detect=detect)
    result = replace(result, trials=(a.number, b.number))
    if a.folds or b.folds:
        result = replace(result, caveat=f"{ONE_PAIR} {FOLDS_CAVEAT}")
    seen = f"a minus b is {difference:.3g} in {metric}"
    if n < 2:
        verdict = f"cannot judge from one seed: {seen}, but its noise is unknown; add seeds"
        return replace(result, verdict=verdict)

    folds = min(filter(None, (a.folds, b.folds)), default=None)
    error, df = inference.welch((standard_error(g.sd or 0.0, g.n, folds), g.n - 1) for g in groups)
    copies = constant(first) and constant(second)
    if copies or error <= rounding(first + second):
        if abs(difference) <= rounding(first + second):
            verdict = f"cannot tell apart: {metric} is identical on all {n} seeds"
            return replace(result, difference=0.0, ci95=(0.0, 0.0), p_value=1.0, verdict=verdict)
        if copies:
            return replace(result, verdict=f"cannot judge: {seen}, but {SEED_UNUSED}")
        p = sign_test(n)
        evidence = f"on all {n} seeds, so there is no spread for a t test (sign test, p = {p:.2g})"
        call = inference.verdict(difference, p if p < ALPHA else None, goal)
        return replace(result, p_value=p, verdict=f"{call}: {seen} {evidence}")

    added = inference.was_tested_before([a, b], amendments)
    p, ci95 = inference.t_test(difference, error, df, looks_at=n * added)
    # A difference that was merely observed is a poor guide to seeds. The finding has the advice.
    asked_to_plan = detect is not None
    if detect is None and abs(difference) > rounding(first + second):
        detect = abs(difference)
    noise = math.hypot(*(group.sd or 0.0 for group in groups))
    needed = None
    if detect and added:
        needed = inference.seeds_to_settle(detect / noise, 1, 3, MAX_SEEDS)
    elif detect and not folds:
        needed = seeds_needed(detect / noise)
    interval = "95% interval {:.3g} to {:.3g}, ".format(*ci95) if ci95 else ""
    verdict = (
        f"{inference.verdict(difference, p, goal)}: {seen} ({interval}p = {p:.2g}, {n} "
        f"{'paired' if paired else 'unpaired'} {'folds' if folds else 'seeds'}"
        f"{', allowing for the added ones' * added})"
    )
    if needed and asked_to_plan and p >= ALPHA:
        verdict += f"; detecting a difference of {detect:.3g} takes about {needed} seeds"
    return replace(
        result, ci95=ci95, p_value=p, verdict=verdict, detect=detect, seeds_needed=needed
    )


def caveat(sweep: Sweep) -> str:
    return FOLDS_CAVEAT if spec_of(sweep).folds else CAVEAT


def differences(a: Trial, b: Trial, metric: str) -> list[float]:
    """a minus b, for each seed that both have a value for."""
    theirs = dict(zip(b.seeds, b.metrics[metric], strict=False))
    mine = zip(a.seeds, a.metrics[metric], strict=False)
    return [value - theirs[seed] for seed, value in mine if seed in theirs]


def rounding(values: list[float]) -> float:
    """The size below which a difference between such values is floating-point error."""
    return 1e-12 * mean([abs(value) for value in values])


def constant(values: list[float]) -> bool:
    """Whether several seeds gave one number. They may be copies of one run, and so no evidence."""
    return len(values) > 1 and max(values) - min(values) <= rounding(values)


def sign_test(n: int) -> float:
    """The p-value of n differences with one sign.

    Error counts are whole numbers, so a few seeds often differ by the very same amount. A t test
    would take that for certainty.
    """
    return 0.5 ** (n - 1)


def seeds_needed(effect: float) -> int | None:
    """Pairs for a paired t test to detect `effect` standard deviations; None beyond a million."""
    from scipy.special import nctdtr, ndtri, stdtrit

    z = float(ndtri(1 - ALPHA / 2) + ndtri(POWER))
    if effect < z / 1000:
        return None
    n = max(2, int((z / effect) ** 2))  # The normal approximation is a little short.
    while nctdtr(n - 1, min(effect, 100) * math.sqrt(n), stdtrit(n - 1, 1 - ALPHA / 2)) > 1 - POWER:
        n += 1
    return n
