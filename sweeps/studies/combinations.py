"""Which features of a spec cannot be used together, and why. The manual's table is made from it."""

from collections.abc import Callable
from typing import NamedTuple

from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.model import AutoSeeds, Spec
from depthsweep.trainers.data.dataset import DataInfo


class Feature(NamedTuple):
    is_used: Callable[[Spec], object]
    selects: bool = False
    """Whether it chooses among trials by their results, which takes validation data."""


FEATURES = {
    "method: pbt": Feature(lambda spec: spec.method == "pbt"),
    "method: cmaes": Feature(lambda spec: spec.method == "cmaes"),
    "early_terminate": Feature(lambda spec: spec.stopping),
    "metrics": Feature(lambda spec: spec.metrics, selects=True),
    "constraints": Feature(lambda spec: spec.constraints, selects=True),
    "patience": Feature(lambda spec: spec.patience, selects=True),
    "confirm": Feature(lambda spec: spec.confirm, selects=True),
    "versus": Feature(lambda spec: spec.versus, selects=True),
    "variants": Feature(lambda spec: spec.variants, selects=True),
    "seeds: auto": Feature(lambda spec: isinstance(spec.seeds, AutoSeeds), selects=True),
    "metric.target": Feature(
        lambda spec: any(goal.target is not None for goal in spec.metrics or [spec.metric]),
        selects=True,
    ),
    "seeds": Feature(lambda spec: isinstance(spec.seeds, int) and spec.seeds > 1),
    "folds": Feature(lambda spec: spec.folds),
    "run_cap": Feature(lambda spec: spec.run_cap),
    "time_budget": Feature(lambda spec: spec.time_budget),
    "try_first": Feature(lambda spec: spec.try_first),
    "warm_start": Feature(lambda spec: spec.warm_start),
}
"""By the way that each is written in a spec."""


class Incompatible(NamedTuple):
    feature: str
    """The mistake is reported at this feature's key."""
    other: str
    why: str

    @property
    def message(self) -> str:
        return f"cannot go with {self.other}, {self.why}"


_ONE_RUN = "since a trial is one run, which a fork goes on with"
_UNEQUAL = "which would tune the values unequally"
_UNEQUAL_VARIANTS = "which would give the variants unequal budgets"
_ONE_GOAL = "which goes by one goal; keep one goal, and bound the others under constraints"
_FOLDS = "which are a trial's replicates"

INCOMPATIBLE = [
    Incompatible("seeds", "method: pbt", _ONE_RUN),
    Incompatible("seeds: auto", "method: pbt", _ONE_RUN),
    Incompatible("folds", "method: pbt", _ONE_RUN),
    Incompatible(
        "confirm", "method: pbt", "since the winner's last values alone do not give its result"
    ),
    Incompatible("versus", "method: pbt", "since its winners cannot be rerun"),
    Incompatible("early_terminate", "method: pbt", "since it stops the worst trials itself"),
    Incompatible("run_cap", "method: pbt", "since pbt.population is its budget"),
    Incompatible("patience", "method: pbt", "since its trials all end together"),
    Incompatible("versus", "time_budget", _UNEQUAL),
    Incompatible("versus", "metric.target", _UNEQUAL),
    Incompatible("versus", "patience", _UNEQUAL),
    Incompatible("versus", "try_first", _UNEQUAL),
    Incompatible("versus", "warm_start", _UNEQUAL),
    Incompatible("versus", "seeds: auto", _UNEQUAL),
    Incompatible("variants", "method: pbt", "since its winners cannot be rerun"),
    Incompatible("variants", "versus", "since each variant is tuned as under versus already"),
    Incompatible("variants", "time_budget", _UNEQUAL_VARIANTS),
    Incompatible("variants", "metric.target", _UNEQUAL_VARIANTS),
    Incompatible("variants", "patience", _UNEQUAL_VARIANTS),
    Incompatible("variants", "try_first", _UNEQUAL_VARIANTS),
    Incompatible("variants", "warm_start", _UNEQUAL_VARIANTS),
    Incompatible("metrics", "variants", _ONE_GOAL),
    Incompatible("metrics", "metric.target", _ONE_GOAL),
    Incompatible("metrics", "versus", _ONE_GOAL),
    Incompatible("metrics", "seeds: auto", _ONE_GOAL),
    Incompatible("metrics", "method: cmaes", _ONE_GOAL),
    Incompatible("metrics", "method: pbt", _ONE_GOAL),
    Incompatible("seeds", "folds", _FOLDS),
    Incompatible("seeds: auto", "folds", _FOLDS),
]


def features_of(spec: Spec) -> list[str]:
    return [name for name, feature in FEATURES.items() if feature.is_used(spec)]


def may_add(spec: Spec, feature: str) -> bool:
    used = features_of(spec)
    return not any({pair.feature, pair.other} - {*used} == {feature} for pair in INCOMPATIBLE)


def check(spec: Spec, data: DataInfo | None, diagnostics: Diagnostics) -> None:
    used = features_of(spec)
    for pair in INCOMPATIBLE:
        if pair.feature in used and pair.other in used:
            diagnostics.refuse((pair.feature.partition(":")[0],), pair.message)
    if spec.has_validation(data) or spec.is_script:
        return
    selecting = [] if spec.search_method == "grid" else [f"method: {spec.method}"]
    if spec.early_terminate and spec.stopping:
        selecting.append("early_terminate")
    selecting += [name for name in used if FEATURES[name].selects]
    if selecting:
        message = f"0 leaves no validation data, which is needed by {' and '.join(selecting)}"
        diagnostics.refuse(("validation",), message)
