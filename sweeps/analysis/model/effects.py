"""The model's curves as differences between values, for a sweep that is no fair design."""

from itertools import combinations

from depthsweep.sweeps.analysis import inference
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.model.fit import Model
from depthsweep.sweeps.analysis.model.profiles import Profile

_MOST_PAIRED = 5
"""Of a longer list, each value is compared only with the best."""
_INSET = 0.05
"""Few trials lie at the very ends of a range, so its low and high value are this far inside."""


def modelled_effects(model: Model, why_needed: str = "") -> Effects:
    if model.note:
        return Effects(metric=model.metric, effects=[], note=f"{why_needed} {model.note}.".strip())
    profiles = [model.profiles[name] for name in model.importance if name in model.profiles]
    pairs = [(profile, *pair) for profile in profiles for pair in _pairs(profile)]
    note = (
        f"These come from a model of the trials, which predicts {model.explained:.0%} of the "
        "variance among held-out ones."
    )
    if model.lost_trials:
        note += " They leave out the trials that diverged, exploded or failed"
        cut = ", ".join(model.cut_parameters)
        note += f", and the values of {cut} at which they did." if cut else "."
    return Effects(
        metric=model.metric,
        effects=[_effect(*pair, comparisons=len(pairs)) for pair in pairs],
        lost_trials=model.lost_trials,
        note=note,
    )


def _pairs(profile: Profile) -> list[tuple[int, int]]:
    """Of a range: a low value, a high one, and between them the best or else the middle."""
    last, best = len(profile.mean) - 1, profile.best
    if profile.scale.is_range:
        inset = round(_INSET * last)
        between = best if last / 5 < best < last * 4 / 5 else last // 2
        return list(combinations(sorted({inset, between, last - inset}), 2))
    pairs = combinations(range(last + 1), 2)
    return [pair for pair in pairs if last < _MOST_PAIRED or best in pair]


def _effect(profile: Profile, a: int, b: int, comparisons: int) -> Effect:
    (difference, error), df = profile.difference(a, b), profile.degrees_of_freedom
    p_value, ci95 = inference.t_test(difference, error, df, comparisons=comparisons)
    values = profile.scale.values
    return Effect(
        parameter=profile.scale.name,
        a=values[a],
        b=values[b],
        difference=difference,
        ci95=ci95,
        p_value=p_value,
        verdict=inference.verdict(difference, p_value, profile.goal),
        basis="model",
        standard_error=error,
        df=df,
    )
