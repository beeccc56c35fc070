"""The effects of a grid or a random search, as a finding's claims."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.finding import Claim
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.analysis.sentences import amount, gap, listed, plus_minus, span, unit
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.replication import Replication
from depthsweep.sweeps.spec.model import spec_of

_MOST_EFFECTS, _MOST_IN_A_SENTENCE, _MOST_LEVELS, _MOST_LINES = 5, 3, 5, 3


def of_effects(sweep: Sweep, found: Effects, modelled: Collection[str] = ()) -> Iterator[Claim]:
    """A claim for each effect, and then what is known of the other parameters.

    Of the `modelled` parameters, which have a claim already, it tells only interactions.
    """
    if not found.effects or found.effects[0].basis != "design":
        return
    real = sorted(_of_real(sweep, found, modelled), key=lambda claim: -claim.size)
    yield from real[:_MOST_EFFECTS]
    if more := dict.fromkeys(claim.parameter or "" for claim in real[_MOST_EFFECTS:]):
        yield Claim(f"The table of effects has smaller ones, of {listed(list(more))}.")
    rest = [*_of_undecided(sweep, found, modelled), *_of_negligible(sweep, found)]
    if len(rest) > 1 and len(real) + len(rest) > _MOST_LINES:
        rest = [Claim(" ".join(claim.text for claim in rest))]
    yield from rest
    if not real and not rest:
        yield from _of_untested(sweep, found)


def undecided(found: Effects) -> list[str]:
    """The parameters of which more runs would show more, the one that may matter most first."""
    names = [
        name
        for name in found.parameters
        if name not in (*found.negligible, *found.beside_lost_trials)
        and not found.matters(name)
        and any(effect.ci95 for effect in found.of(name))
    ]
    return sorted(names, key=lambda name: -_reach(_widest(found, name)))


def _reach(effect: Effect) -> float:
    return max(map(abs, effect.ci95 or [0.0]))


def _widest(found: Effects, name: str) -> Effect:
    return max(found.of(name), key=_reach)


def _of_real(sweep: Sweep, found: Effects, modelled: Collection[str]) -> Iterator[Claim]:
    by_level = groupby(found.by_level, lambda effect: (effect.parameter, *effect.among))
    told = set()
    for (name, other), effects in by_level:
        if name not in told:
            yield _of_interaction(sweep, found, other, list(effects))
        told.add(name)
    for name in found.parameters:
        if name in told or name in modelled:
            continue
        real, trend = [effect for effect in found.of(name) if effect.is_real], found.trend(name)
        largest = max(real, key=lambda effect: abs(effect.difference), default=None)
        if trend and trend.is_real and not largest:
            text, size = _of_trend(sweep, found, trend), abs(trend.difference)
        elif largest:
            text, size = gap(sweep, found.metric, name, largest), abs(largest.difference)
            if trend and trend.is_real and (largest.b, largest.a) == (trend.a, trend.b):
                text += f", and tends to {'rise' if trend.difference > 0 else 'fall'} with {name}"
        else:
            continue
        if others := found.interaction_marks(name).averaged_over:
            text = f"On average over {listed(others)}, {text}"
        if name in found.beside_lost_trials:
            text += ", where both gave a result" if largest else ", where it gave a result"
        yield Claim(f"{text}.", name, size)


def _of_trend(sweep: Sweep, found: Effects, trend: Effect) -> str:
    assert trend.ci95
    size = plus_minus(abs(trend.difference), _positive(trend)) + unit(sweep, found.metric)
    return (
        f"{found.metric} tends to {'rise' if trend.difference > 0 else 'fall'} with "
        f"{trend.parameter}: by {size} from {level_in_words(trend.b)} to {level_in_words(trend.a)}"
    )


def level_in_words(value: object) -> str:
    """A range's own "to" would run into the sentence's."""
    return f"({text})" if " to " in (text := show(value)) else text


def _positive(effect: Effect) -> tuple[float, float]:
    assert effect.ci95
    low, high = effect.ci95
    return (low, high) if effect.difference >= 0 else (-high, -low)


def _of_interaction(sweep: Sweep, found: Effects, other: str, effects: Sequence[Effect]) -> Claim:
    name, largest = effects[0].parameter, max(effects, key=lambda e: abs(e.difference))
    if len(effects) > _MOST_LEVELS:
        ends = (pick(effects, key=lambda effect: effect.difference) for pick in (min, max))
        effects = sorted(ends, key=effects.index)
    sign = 1 if largest.difference >= 0 else -1
    higher, lower = (largest.a, largest.b)[::sign]

    def at_level(effect: Effect) -> str:
        difference = sign * effect.difference
        half = effect.ci95[1] - effect.difference if effect.ci95 else 0.0
        size = plus_minus(difference, (difference - half, difference + half))
        return f"{size} at {other}={show(effect.among[other])}"

    in_units = f", in{units}," if (units := unit(sweep, found.metric)) else ""
    marks = found.interaction_marks(name)
    depends = "depends" if other in marks.depends_on else "may depend"
    text = (
        f"The effect of {name} {depends} on {other}: {found.metric} with {name}={show(higher)} "
        f"minus {name}={show(lower)} is{in_units} {listed(list(map(at_level, effects)))}."
    )
    further = {"also depends": marks.depends_on, "may also depend": marks.may_depend_on}
    for words, names in further.items():
        if rest := [one for one in names if one != other]:
            text += f" It {words} on {listed(rest)}."
    if marks.averaged_over:
        text += f" These are averages over {listed(marks.averaged_over)}."
    return Claim(text, name, abs(largest.difference))


def _of_undecided(sweep: Sweep, found: Effects, modelled: Collection[str]) -> Iterator[Claim]:
    def may_change(name: str, subject: str) -> str:
        effect = _widest(found, name)
        assert effect.ci95
        ends = span((-effect.ci95[1], -effect.ci95[0])) + unit(sweep, found.metric)
        start, end = level_in_words(effect.a), level_in_words(effect.b)
        return f"{subject}from {start} to {end} changes it by {ends}"

    told_by_level = {name for one in found.by_level for name in (one.parameter, *one.among)}
    if not (
        names := [name for name in undecided(found) if name not in {*told_by_level, *modelled}]
    ):
        return
    too_few = Replication(spec_of(sweep).folds).noun if scope.is_grid(sweep) else "trials"
    subjects = [f"{name} " if names[1:] else "going " for name in names[:_MOST_IN_A_SENTENCE]]
    details = "; ".join(map(may_change, names, subjects))
    text = (
        f"Too few {too_few} to tell whether {listed(names, 'or')} matters to {found.metric}: "
        f"{_on_average(found)}{details}."
    )
    yield Claim(text, None if names[1:] else names[0])


def _on_average(found: Effects) -> str:
    return "on average, " if found.parameters[1:] else ""


def _of_negligible(sweep: Sweep, found: Effects) -> Iterator[Claim]:
    if names := found.without_influence:
        text = f"Every value of {listed(names)} gave the very same {found.metric}, run for run."
        yield Claim(text, None if names[1:] else names[0])
    if not (names := [name for name in found.negligible if name not in names]):
        return
    assert found.margin
    bound = amount(sweep, found.metric, max(_reach(_widest(found, name)) for name in names))
    subjects = [
        name if name in found.compared_in_full else _compared(found, name) for name in names
    ]
    limit = f"the margin of {found.margin:g}" if found.is_margin_given else "one run's noise"
    scope_words = "On average, " if _on_average(found) or subjects != names else ""
    if found.lost_trials:
        scope_words = "On average over the trials that gave a result, "
    text = (
        f"{scope_words}{listed(subjects)} {'make' if names[1:] else 'makes'} no difference to "
        f"{found.metric} beyond {limit} (at most {bound})."
    )
    yield Claim(text, None if names[1:] else names[0])


def _compared(found: Effects, name: str) -> str:
    values = dict.fromkeys(show(value) for one in found.of(name) for value in (one.a, one.b))
    return f"{name} (among {listed(list(values))})"


def _of_untested(sweep: Sweep, found: Effects) -> Iterator[Claim]:
    """With one seed, the largest difference is still worth knowing of."""
    if any(effect.ci95 for effect in found.effects):
        return
    largest = max(found.effects, key=lambda effect: abs(effect.difference))
    if largest.difference and found.parameters[1:]:
        text = gap(sweep, found.metric, largest.parameter, largest)
        yield Claim(f"In these runs, {text}; there is no telling how much of that is noise.")
