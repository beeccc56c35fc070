"""What the search gained over the defaults."""

import math
from collections.abc import Callable, Iterator, Sequence

from depthsweep.sweeps.analysis import inference, scope, sentences
from depthsweep.sweeps.analysis.compare import compare, constant
from depthsweep.sweeps.analysis.parameters import describe
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.domain.amendments import changed_parameters
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.baseline import Baseline
from depthsweep.sweeps.spec.model import spec_of


def over_defaults(
    sweep: Sweep,
    trials: Sequence[Trial],
    ranking: Callable[[Sequence[Trial]], list[Ranked]],
    *,
    is_picked: bool,
) -> Iterator[str]:
    """`ranking` is the study's. `is_picked` is whether the winner won by its own score."""
    spec, best = spec_of(sweep), sweep.best
    baseline = Baseline(spec, changed_parameters(sweep.amendments))
    if not (best and (first := baseline.among(trials)) and scope.searched(trials)[1:]):
        return
    name = f"the defaults (trial {first.number}: {describe(baseline.values_in(first))})"
    own = [trial for trial in trials if first.number in (trial.number, trial.confirms)]
    complete = [trial for trial in own if trial.state is TrialState.COMPLETE]
    if any(trial.state is TrialState.DIVERGED for trial in own):
        yield f"With {name}, training diverged."
    elif broken := [c for trial in complete for c in spec.objective.broken_by(trial)]:
        yield f"With {name}, {broken[0].metric} breaks its constraint."
    elif not complete:
        yield f"There is no gain to give over {name}, which did not run to their end."
    elif first.number in (best.number, best.confirms):
        yield f"No other trial beat {name}."
    elif best.is_rerun and not is_picked and (complete[-1].is_rerun or not spec.rerun_values):
        yield _on_fresh_seeds(sweep, best, complete[-1], name)
    else:
        rows = {row.trial: row for row in ranking(trials)}
        winner = rows.get(best.number if best.confirms is None else best.confirms)
        if winner and first.number in rows:
            yield _in_the_search(sweep, winner, rows[first.number], name)


def _in_the_search(sweep: Sweep, winner: Ranked, default: Ranked, name: str) -> str:
    """The winner is the luckiest of many, so the gap has no interval. The test allows for that."""
    metric, gap = scope.objective(sweep).metric, winner.score.mean - default.score.mean
    if winner.rank > default.rank or not gap:
        return f"In the search, trial {winner.trial} did not beat {name}."
    doubt = "and may be only noise"
    if default.tied is False and winner.rank == 1:
        doubt = "but it is more than noise"
    elif default.score.n == 1:
        doubt = "and one seed cannot show how much of it is noise"
    return (
        f"Trial {winner.trial}'s {metric} is {sentences.amount(sweep, metric, abs(gap))} "
        f"{_direction(gap)} than the {default.score.mean:.4g} of {name}. That gain is optimistic, "
        f"since these runs picked the winner, {doubt}."
    )


def _on_fresh_seeds(sweep: Sweep, winner: Trial, default: Trial, name: str) -> str:
    """Neither trial's runs were picked for their results."""
    quoted = dict.fromkeys([scope.objective(sweep).metric, scope.held_out_metric(sweep)])
    parts, is_unclear = list[str](), False
    for metric in (m for m in quoted if winner.metrics.get(m) and default.metrics.get(m)):
        gap, interval = _gap(sweep, winner, default, metric)
        size = sentences.rounded(abs(gap))
        if interval:
            size = sentences.plus_minus(abs(gap), (0.0, abs(gap) + interval[1] - gap))
        if not parts:
            is_unclear = not interval or interval[0] <= 0 <= interval[1]
        parts.append(f"{metric} is {size}{sentences.unit(sweep, metric)} {_direction(gap)}")
    notes = [f"95% interval{'s' * (len(parts) > 1)}"] if "±" in "".join(parts) else []
    if notes and len(default.seeds) == 1:
        notes.append("if their one run is as noisy as the winner's")
    text = f"On fresh seeds, the winner's {' and its '.join(parts)} than with {name}"
    text += f" ({', '.join(notes)})." if notes else "."
    return f"{text} That may be only noise." if is_unclear and notes else text


def _gap(sweep: Sweep, winner: Trial, default: Trial, metric: str) -> tuple[float, Interval | None]:
    found = compare(winner, default, metric, None, amendments=sweep.amendments)
    runs = winner.summary(metric)
    if len(default.seeds) > 1 or not runs.sd or constant(runs.values):
        return found.difference, found.ci95
    error = runs.sd * math.sqrt(1 + 1 / runs.n)
    return found.difference, inference.t_test(found.difference, error, runs.n - 1).ci95


def _direction(gap: float) -> str:
    return "lower" if gap < 0 else "higher"
