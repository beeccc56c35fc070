"""Our own search and early stopping, given a table's space as a script's spec."""

import json
from functools import cache
from typing import Any

from benchmarks.tables.table import Config, Table
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.plan import make_plan


def parameters_of(table: Table) -> dict[str, Any]:
    found = {}
    for name, one in table.space.items():
        if listed := one.get("choices") or one.get("values"):
            found[name] = {"values": listed}
        else:
            kind = "int_uniform" if one.get("int") else "uniform"
            kind = "log_uniform_values" if one.get("log") else kind
            found[name] = {"distribution": kind, "min": one["min"], "max": one["max"]}
        found[name] |= {"when": {one["when"]: True}} if "when" in one else {}
    return found


@cache
def _checked(text: str) -> Spec:
    return make_plan(text.encode(), datasets=lambda name: None, samples=0).spec


class Ours:
    """Its budget is one of time, so it knows no more of it than the peers do."""

    def __init__(self, table: Table, seed: int, **keys: Any) -> None:
        given = {"program": "train.py", "metric": "loss", "time_budget": "1d"}
        spec = _checked(json.dumps(given | {"parameters": parameters_of(table)} | keys))
        spec = spec.model_copy(update={"seed": seed})
        self._search, self._stopper = Search(spec, None, []), make_stopper(spec, [])
        self._epochs, self.proposals = table.epochs, []

    def ask(self) -> tuple[int, Config]:
        self.proposals.append(proposal := self._search.propose())
        return len(self.proposals) - 1, proposal.params

    def measure(self, trial: int, value: float) -> dict[str, list[float]]:
        return {"loss": [value]}

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        metrics, proposal = self.measure(trial, value), self.proposals[trial]
        stopped = self._stopper and self._stopper.judge(trial, epoch, metrics, self._epochs)
        state = TrialState.COMPLETE if epoch == self._epochs else TrialState.RUNNING
        outcome = {"state": TrialState.PRUNED if stopped else state, "metrics": metrics}
        so_far = Trial(number=trial, epochs_done=epoch, **vars(proposal), **outcome)
        self._search.observe(so_far)
        if self._stopper and so_far.state.ended:
            self._stopper.observe(so_far)
        return not stopped
