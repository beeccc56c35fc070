"""The study of `versus`: equal searches for each value, and then a rerun of each one's winner."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from depthsweep.sweeps.analysis.finding import Claim, NextStep
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.spec.diagnostics import Diagnostics, suggest
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.equal_searches import EqualSearchesStudy
from depthsweep.sweeps.studies.versus import more_repeats, sentences
from depthsweep.sweeps.studies.versus.comparison import versus
from depthsweep.sweeps.studies.versus.views import VIEWS

MOST_ARMS = 10


class VersusStudy(EqualSearchesStudy):
    key = "versus"
    unsupported = EqualSearchesStudy.unsupported | {
        Capability.STEERING: "would tune the values of versus unequally",
        Capability.ADDED_SEEDS: (
            "cannot be changed under versus, because its winners were picked on these seeds"
        ),
        Capability.RANKING: "each repeat has seeds of its own",
        Capability.EFFECTS: (
            "Each value was searched apart, so the other parameters' effects are not measured."
        ),
    }
    conclusion_view = "versus"
    views = VIEWS

    @property
    def kind_in_words(self) -> str:
        assert self.spec.versus
        return f"each value of {self.spec.versus.parameter} tuned equally,"

    def check(self, diagnostics: Diagnostics) -> None:
        super().check(diagnostics)
        self._warn_that_top_is_ignored(diagnostics, "each search's winner")
        spec, path = self.spec, ("versus", "parameter")
        assert spec.versus
        name = spec.versus.parameter
        if (parameter := spec.parameters.get(name)) is None:
            if not diagnostics.failed("parameters"):
                hint = suggest(name, spec.parameters)
                diagnostics.refuse(path, f"there is no parameter {name}; {hint}")
        elif parameter.when or not 2 <= len(parameter.values or ()) <= MOST_ARMS:
            message = f"{name} must be a list of 2 to {MOST_ARMS} values, with no `when`"
            diagnostics.refuse(path, message)
        if name in spec.rerun_values:
            message = "is what versus compares, so the reruns must keep its values"
            diagnostics.refuse(("confirm", "set", name), message)

    @property
    def arms(self) -> list[dict[str, Any]]:
        assert self.spec.versus
        name = self.spec.versus.parameter
        return [{name: value} for value in self.spec.parameters[name].values or ()]

    @property
    def repeats(self) -> int:
        assert self.spec.versus
        return self.spec.versus.repeats

    @property
    def _an_arm(self) -> str:
        assert self.spec.versus
        return f"one value of {self.spec.versus.parameter}"

    @property
    def repeats_to_raise(self) -> int | None:
        return self.repeats

    def with_repeats(self, sweep: Sweep, count: int | None) -> dict[str, Any]:
        if count is None or count < self.repeats:
            message = f"repeats can only be added, and the sweep has {self.repeats}"
            raise BadInput(Mistake("repeats", message))
        if sweep.state is not SweepState.FINISHED:
            raise Conflict(f"the sweep is {sweep.state}; repeats can be added once it has finished")
        return {"versus": {"repeats": count}}

    def _opening(self, sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
        if not sweep.state.ended:
            return ["The values are compared once the sweep has ended."]
        return [sentences.headline(sweep, trials, versus(sweep, trials))]

    def _claims(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[Claim]:
        return sentences.claims(sweep, versus(sweep, trials), self.repeats)

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        if sweep.state.ended:
            found = versus(sweep, trials)
            yield from sentences.caveats(sweep, trials, found)
            yield from more_repeats.caveats(sweep, trials, found)
        yield from super()._caveats(sweep, trials, epochs)

    def _next_step(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> NextStep | Literal["settled"] | None:
        return more_repeats.step(sweep, trials, versus(sweep, trials))
