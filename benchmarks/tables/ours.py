"""Our own search and early stopping, given a table's space as a script's spec."""

import json
import math
from functools import cache
from typing import Any

from benchmarks.tables.table import Config, Problem
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.stopping import NeverStops, make_stopper
from depthsweep.sweeps.spec.baseline import Baseline
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.studies.plan import make_plan


def parameters_of(table: Problem) -> dict[str, Any]:
    found = {}
    for name, one in table.space.items():
        if listed := one.get("choices") or one.get("values"):
            found[name] = {"values": listed}
        else:
            kind = "int_uniform" if one.get("int") else "uniform"
            kind = "log_uniform_values" if one.get("log") else kind
            found[name] = {"distribution": kind, "min": one["min"], "max": one["max"]}
        found[name] |= {"when": {one["when"]: one.get("is", True)}} if "when" in one else {}
    return found


@cache
def _checked(text: str) -> Spec:
    return make_plan(text.encode(), datasets=lambda name: None, samples=0).spec


class Ours:
    """Without `run_cap` its budget is one of time, of which it knows no more than the peers do."""

    def __init__(self, table: Problem, seed: int, defaults: str | None = None, **keys: Any) -> None:
        given = {"program": "train.py", "metric": "loss", "parameters": parameters_of(table)}
        given |= {} if "run_cap" in keys else {"time_budget": "1d"}
        if defaults:
            for name, value in table.config_of(table.default_point(defaults, seed)).items():
                given["parameters"][name]["default"] = value
        spec = _checked(json.dumps(given | keys))
        spec = spec.model_copy(update={"seed": seed})
        self._search, self._stopper = Search(spec, None, []), make_stopper(spec, [])
        self._baseline = Baseline(spec)
        self._epochs, self._ticks, self.proposals = table.epochs, table.ticks, []

    def ask(self) -> tuple[int, Config]:
        self.proposals.append(proposal := self._search.propose())
        return len(self.proposals) - 1, proposal.params

    def measure(self, trial: int, value: float) -> dict[str, list[float]]:
        return {"loss": [value]}

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        metrics, proposal = self.measure(trial, value), self.proposals[trial]
        state = TrialState.COMPLETE if epoch == self._epochs else TrialState.RUNNING
        stopper = self._stopper
        if stopper and self._baseline.matches(Trial(number=trial, state=state, **vars(proposal))):
            stopper = NeverStops(stopper)
        if math.isnan(value):
            state, metrics = TrialState.DIVERGED, {}
        elif stopper and stopper.judge(trial, epoch, metrics, self._epochs):
            state = TrialState.PRUNED
        seconds = epoch * self._ticks(proposal.params)
        outcome = {"state": state, "metrics": metrics, "seconds": seconds}
        so_far = Trial(number=trial, epochs_done=epoch, **vars(proposal), **outcome)
        self._search.observe(so_far)
        if self._stopper and so_far.state.ended:
            self._stopper.observe(so_far)
        return not state.ended
