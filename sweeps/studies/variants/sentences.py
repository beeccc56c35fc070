"""The outcome of `variants`, in plain words."""

from depthsweep.sweeps.analysis.sentences import amount, listed, plus_minus, unit
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.studies.variants.comparison import VariantResult, Variants

_VERDICTS = {
    "better": "better",
    "worse": "worse",
    "equal": "equal within the margin",
    "undecided": "undecided",
}


def overview(found: Variants) -> str:
    parts = []
    for verdict, words in _VERDICTS.items():
        if names := [one.name for one in found.variants if one.verdict == verdict]:
            parts.append(f"{listed(names)} {'are' if names[1:] else 'is'} {words}")
    return f"Against {found.baseline}, {'; '.join(parts)}."


def of_variant(sweep: Sweep, found: Variants, one: VariantResult) -> str:
    """One sentence."""
    name, baseline, metric = one.name, found.variants[0], found.metric
    if one.is_lost:
        return f"{name} is worse than {baseline.name}: it {one.outcome}."
    if one.difference is None:
        lost = [f"{side.name} {side.outcome}" for side in (baseline, one) if side.outcome]
        why = ", and ".join(lost) or "they have no finished runs in common"
        return f"{name} cannot be compared with {baseline.name}: {why}."
    if one.verdict == "equal" and one.difference_ci95 == (0, 0):
        return f"{name} equals {baseline.name}: they gave the same {metric} on every seed."
    change = _change(sweep, metric, one)
    if one.verdict == "equal":
        margin = amount(sweep, metric, one.margin or 0.0)
        return f"{name} equals {baseline.name} within {margin}: {change}."
    if one.verdict != "undecided":
        return f"{name} is {one.verdict} than {baseline.name}: {change}."
    if one.difference_ci95:
        return f"{name} cannot be told from {baseline.name} yet: {change}."
    is_constant = one.ci95 and one.ci95[0] == one.ci95[1]
    why = "every seed gave the same result" if is_constant else "there is no interval to judge by"
    return f"{name} cannot be judged against {baseline.name}: {change}, but {why}."


def _change(sweep: Sweep, metric: str, one: VariantResult) -> str:
    assert one.difference is not None
    size, direction = abs(one.difference), "lower" if one.difference < 0 else "higher"
    if not one.difference_ci95:
        text = f"{amount(sweep, metric, size)} {direction}" if size else "the same"
        return f"{metric} is {text}"
    half = one.difference_ci95[1] - one.difference
    estimate = plus_minus(size, (size - half, size + half))
    return f"{metric} is {estimate}{unit(sweep, metric)} {direction}"
