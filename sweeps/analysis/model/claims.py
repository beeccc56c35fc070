"""What the model says in a finding: which parameters matter, and where they are good."""

from collections.abc import Collection, Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.finding import Claim
from depthsweep.sweeps.analysis.model.fit import Model
from depthsweep.sweeps.analysis.model.profiles import Profile
from depthsweep.sweeps.analysis.parameters import distinct, flatten, show
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.domain.records import Sweep

_MOST_CLAIMS, _MOST_CHOICES = 3, 4


def of_model(sweep: Sweep, model: Model, only: Collection[str] | None = None) -> Iterator[Claim]:
    objective = scope.objective(sweep)
    # What is good for one goal may break a constraint, or be bad for another goal.
    has_one_aim = not (objective.others or objective.constraints)
    size = max((profile.height for profile in model.profiles.values()), default=0.0)
    names = [name for name in model.importance if only is None or name in only]
    for place, name in enumerate([*filter(model.matters, names)][:_MOST_CLAIMS]):
        share = _about(model.importance[name])
        if place == 0:
            text = f"By a model of the trials, {name} explains {share}"
            text += f" of the variation in {model.metric}"
        else:
            text = f"By the model, {name} explains {share}"
        profile = model.profiles.get(name)
        if profile and has_one_aim and (good := _good_values(sweep, profile)):
            text += f", and its best value {good}"
        # The shares, not the heights of the curves, decide the order of these claims.
        yield Claim(f"{text}.", name, size * model.importance[name] ** 0.5)


def _about(share: float) -> str:
    return "nearly all" if share > 0.975 else f"about {5 * round(20 * share)}%"


def _good_values(sweep: Sweep, profile: Profile) -> str | None:
    """They include the winner's, which an interaction can put outside what is best on average."""
    scale, good = profile.scale, profile.good_values
    if len(good) == len(scale.values):
        return None
    winner = flatten(sweep.best.params) if sweep.best else {}
    if scale.name in winner and scale.holds(winner[scale.name]):
        good = distinct([*good, winner[scale.name]])
    if scale.is_ordered and len(good) > 2 - scale.is_range:
        low, high = _rounded_outwards(good[0], good[-1], scale.values[0], scale.values[-1])
        return f"lies between {low} and {high}"
    return (
        f"is {listed([show(value) for value in good], 'or')}"
        if len(good) <= _MOST_CHOICES
        else None
    )


def _rounded_outwards(low: float, high: float, least: float, most: float) -> tuple[str, str]:
    """To two digits, or to as many more as keep the range about as narrow as it is."""
    if isinstance(low, int) and isinstance(high, int) and high - low < 100:
        return str(low), str(high)
    for digits in range(2, 16):
        down, up = (
            float(Context(digits, rounding).create_decimal(f"{value:.15g}"))
            for value, rounding in ((low, ROUND_FLOOR), (high, ROUND_CEILING))
        )
        if up - down <= 1.3 * (high - low):
            break
    # Beyond the least and the most lie values that were not searched, or that diverge.
    return show(max(down, min(least, low)), digits + 1), show(min(up, max(most, high)), digits + 1)
