"""The searches that a spec with `versus` stands for, and what it may not be combined with."""

from depthsweep.sweeps.domain.versus import SearchId, seed_of
from depthsweep.sweeps.spec.findings import Findings, suggest
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import AutoSeeds, Spec
from depthsweep.sweeps.spec.parameter import ParameterSpec
from depthsweep.sweeps.spec.space import Space

MOST_GROUPS = 10


def searches(spec: Spec) -> dict[SearchId, Spec]:
    assert spec.versus
    name, found = spec.versus.parameter, {}
    for repeat in range(spec.versus.repeats):
        for group, value in enumerate(spec.parameters[name].values or ()):
            parameters = spec.parameters | {name: ParameterSpec.model_validate({"value": value})}
            seed = seed_of(spec.seed, search := SearchId(group, repeat))
            own = {"parameters": parameters, "seed": seed, "versus": None}
            found[search] = spec.model_copy(update=own)
    return found


def check_size(space: Space, findings: Findings) -> int | None:
    """The number of trials in all the searches."""
    spec, path = space.spec, ("versus", "parameter")
    assert spec.versus
    unfair = {
        "time_budget": spec.time_budget,
        "metric.target": spec.metric.target is not None,
        "patience": spec.patience,
        "try_first": spec.try_first,
        "warm_start": spec.warm_start,
        "seeds: auto": isinstance(spec.seeds, AutoSeeds),
    }
    for key in (key for key, used in unfair.items() if used):
        findings.refuse(("versus",), f"cannot go with {key}, which would tune the values unequally")
    if (parameter := spec.parameters.get(name := spec.versus.parameter)) is None:
        if not findings.failed("parameters"):
            findings.refuse(path, f"there is no parameter {name}; {suggest(name, spec.parameters)}")
    elif parameter.when or not 2 <= len(parameter.values or ()) <= MOST_GROUPS:
        findings.refuse(path, f"{name} must be a list of 2 to {MOST_GROUPS} values, with no `when`")
    if findings.mistakes:
        return None
    sizes = []
    for search, own in searches(spec).items():
        if search.repeat == 0:
            points = Space(own, space.trainer, space.data).points
            if points is None and spec.method == "grid":
                findings.refuse(("method",), "a grid cannot cover this space; use random or bayes")
            elif points is None and not spec.run_cap:
                findings.refuse(("run_cap",), "is needed: it is the budget of each search")
            sizes.append(
                min(MAX_TRIALS if points is None else len(points), spec.run_cap or MAX_TRIALS)
            )
    if findings.mistakes:
        return None
    if not all(sizes):
        findings.refuse(("exclude",), f"leaves no trial for one value of {name}")
    elif len(set(sizes)) > 1:
        findings.warn(("versus",), f"the values' searches have unequal numbers of trials: {sizes}")
    if (trials := sum(sizes) * spec.versus.repeats) > MAX_TRIALS:
        findings.refuse(
            ("versus",), f"makes {trials:,} trials, and a sweep may have {MAX_TRIALS:,}"
        )
    return trials
