"""The tables and figures of `versus`."""

from collections.abc import Sequence

from depthsweep.sweeps.analysis.groups import GroupComparison, GroupResult, Rows, Verdict, typical
from depthsweep.sweeps.analysis.parameters import (
    Setting,
    names_in,
    show,
    show_each,
)
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.equal_searches import tuned_values
from depthsweep.sweeps.studies.versus.comparison import EQUAL, Versus, budget_curve, versus
from depthsweep.sweeps.studies.views import StudyView

_VERDICT_ON_B: dict[str, Verdict] = {
    "a is better": "worse",
    "b is better": "better",
    "a is lower": "higher",
    "a is higher": "lower",
    EQUAL: "equal",
}


def comparison(sweep: Sweep, trials: Sequence[Trial], metric: str | None) -> GroupComparison:
    found = versus(sweep, trials, metric)
    tuned = [tuned_values(sweep, trials, group.trials) for group in found.groups]
    first = identity(found.groups[0].value)
    from_first = {identity(one.b): one for one in found.differences if identity(one.a) == first}
    names = show_each([group.value for group in found.groups])
    groups = []
    for name, group, settings in zip(names, found.groups, tuned, strict=True):
        pair = from_first.get(identity(group.value))
        groups.append(
            GroupResult(
                name=name,
                mean=group.mean,
                ci95=group.ci95,
                n=group.n,
                difference=0 - pair.difference if pair else None,
                difference_ci95=(-pair.ci95[1], -pair.ci95[0]) if pair and pair.ci95 else None,
                verdict=_VERDICT_ON_B.get(pair.verdict, "undecided") if pair else None,
                tuned=settings,
            )
        )
    return GroupComparison(
        heading=found.parameter,
        metric=found.metric,
        counted="searches",
        groups=groups,
        margin=found.margin,
        csv=_all_pairs(found, list(map(typical, tuned))),
    )


def _all_pairs(found: Versus, tuned: Sequence[Setting]) -> Rows:
    """A row for each group, then one for each difference."""
    names, no_interval = names_in(tuned), (None, None)
    rows = [
        [one.value, one.mean, *(one.ci95 or no_interval), None, None, one.n, *map(own.get, names)]
        for one, own in zip(found.groups, tuned, strict=True)
    ]
    for pair in found.differences:
        tested = [pair.difference, *(pair.ci95 or no_interval), pair.p_value, pair.verdict]
        rows.append([f"{show(pair.a)} minus {show(pair.b)}", *tested, None, *[None] * len(names)])
    header = [found.parameter, found.metric, "ci95_low", "ci95_high", "p_value", "verdict"]
    return Rows([*header, "searches", *names], rows)


VIEWS = {
    "versus": StudyView(
        title="Tuned equally",
        caption=(
            "Each search's winner was rerun on fresh seeds. "
            "The intervals cover the luck of the tuning as well as the seeds' noise."
        ),
        make=comparison,
        answer=versus,
    ),
    "budget": StudyView(
        title="The best result for each budget",
        caption="What each value's search can expect to have found. The best of several flatters.",
        make=lambda sweep, trials, _: budget_curve(sweep, trials),
    ),
}
