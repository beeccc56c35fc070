"""Runs that nobody designed as an experiment. It claims only what they can tell apart."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.effects import Effect, Effects
from depthsweep.sweeps.analysis.finding import NextStep
from depthsweep.sweeps.analysis.parameters import distinct, show_each
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.imported import CANNOT_RUN, Imported
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.capabilities import NEEDED_TO_CHANGE, Capability
from depthsweep.sweeps.studies.study import Study

_MOST_NAMED = 3
_NOT_RANKED = {
    "failed": "crashed or gave no result",
    "diverged": "diverged",
    "pruned": "stopped early",
    "cancelled": "had not ended",
}


class ImportedStudy(Study):
    """The spec's `method` says which analysis fits its configurations; no search made them."""

    unsupported = dict.fromkeys(
        [Capability.TRAINING, Capability.RESTART, *NEEDED_TO_CHANGE.values()], CANNOT_RUN
    )

    def __init__(self, spec: Spec, imported: Imported) -> None:
        super().__init__(spec)
        self.imported = imported

    @property
    def kind_in_words(self) -> str:
        return f"runs imported from {self.imported.source},"

    def why_not(self, capability: Capability) -> str | None:
        imported = self.imported
        if capability in (Capability.EFFECTS, Capability.IMPORTANCE) and imported.runs.get(
            "pruned"
        ):
            return (
                "The runs that were not stopped early are no fair sample, so they do not show "
                "the parameters' effects."
            )
        if capability is Capability.IMPORTANCE and (imported.together or imported.inseparable):
            return "Some parameters changed together, so importance is not measured"
        return super().why_not(capability)

    def supports(self, capability: Capability) -> bool:
        return self.why_not(capability) is None

    def may_change(self, key: str) -> bool:
        return False

    def check_change(self, sweep: Sweep, changes: Mapping[str, Any]) -> None:
        raise Conflict(CANNOT_RUN)

    def effects(
        self,
        sweep: Sweep,
        trials: Sequence[Trial],
        metric: str | None = None,
        epochs: Sequence[Epoch] = (),
    ) -> Effects:
        """Parameters that only changed together have one effect, under all their names."""
        inseparable = set(self.imported.inseparable)
        if self.spec.method == "grid":  # A crash says nothing of the runs that ended.
            trials = [t for t in trials if t.state not in (TrialState.FAILED, TrialState.CANCELLED)]
        for names in self.imported.together:
            sweep, trials = _as_one_parameter(sweep, trials, names)
            inseparable |= {_in_brackets(names)} if names[0] in inseparable else set()
        found = super().effects(sweep, trials, metric, epochs)
        if not inseparable or not self.supports(Capability.EFFECTS):
            return found
        found = _without(found, inseparable)
        varied = scope.differing(trial for trial in trials if trial.state is TrialState.COMPLETE)
        unmeasured = [
            name
            for name in varied
            if name not in {*found.parameters, *inseparable} and scope.in_spec(sweep, name)
        ]
        note = self._of_inseparable()
        if unmeasured:
            note += f" Too few runs are alike to measure the effect of {_listed(unmeasured)}."
        return replace(found, note=note)

    def _of_inseparable(self) -> str:
        partners = self.imported.inseparable
        names = [*partners, *(name for others in partners.values() for name in others)]
        if len(partners) == 1 and names[1:]:
            return (
                f"{names[0]} changed only together with {_listed(names[1:])}, so the runs cannot "
                "separate its effect."
            )
        if len(partners) == 1:
            return f"{names[0]} never changed alone, so the runs cannot separate its effect."
        how = "never changed alone" if self.spec.method == "grid" else "changed together"
        return f"{_listed(list(partners))} {how}, so the runs cannot separate their effects."

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        for names in self.imported.together[:_MOST_NAMED]:
            yield f"{_listed(names)} changed together, so the runs cannot separate their effects."
        if derived := self.imported.derived:
            yield f"The other parameters decide {_listed(derived)}, so their effects include that."
        conditional = self.imported.conditional
        for other in list(dict.fromkeys(conditional.values()))[:_MOST_NAMED]:
            listed = _listed([name for name, by in conditional.items() if by == other])
            yield f"Only some values of {other} come with {listed}, which is part of its effect."
        yield from self._of_seeds(trials)
        yield from self._of_runs()
        yield from super()._caveats(sweep, trials, epochs)

    def _of_seeds(self, trials: Sequence[Trial]) -> Iterator[str]:
        complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
        uses = Counter(seed for trial in complete for seed in trial.seeds)
        counts = sorted({len(trial.seeds) for trial in complete})
        if len(complete) < 2 or counts == [len(uses)]:
            return
        if 2 * max(uses.values()) > len(complete):
            short = [trial for trial in complete if len(trial.seeds) < len(uses)]
            wanted = f"of the {len(uses):,} {'folds' if self.spec.folds else 'seeds'}"
            if len(short) == 1:
                yield f"Trial {short[0].number} is missing {len(uses) - counts[0]} {wanted}."
            else:
                yield f"{len(short):,} of the {len(complete):,} trials are missing some {wanted}."
        elif counts[-1] > 1:
            why = (
                "The trials have different seeds"
                if self.imported.has_seeds
                else "No seeds are recorded"
            )
            uneven = f" A trial has {counts[0]} to {counts[-1]} runs." if counts[1:] else ""
            yield f"{why}, so repeats count as independent runs and are not paired.{uneven}"

    def _of_runs(self) -> Iterator[str]:
        runs, copies, repeats = self.imported.runs, self.imported.copies, self.imported.repeats
        lost = [f"{runs[state]:,} {words}" for state, words in _NOT_RANKED.items() if state in runs]
        if lost:
            yield f"Of the {sum(runs.values()):,} runs, {_listed(lost)}. Such runs are not ranked."
        if copies:
            what = "an exact duplicate" if copies == 1 else "exact duplicates"
            yield f"{_runs(copies)} left out as {what}."
        if continued := self.imported.continued:
            rows = "1 row is" if continued == 1 else f"{continued:,} rows are"
            yield f"{rows} left out, since another row of the same run went further."
        if lengths := self.imported.uneven_lengths:
            yield (
                f"The runs ended anywhere from {lengths.column} {lengths.least:,.10g} to "
                f"{lengths.most:,.10g}, so a difference may only be one of length."
            )
        if repeats:
            yield (
                f"{_runs(repeats)} averaged with others that have the same parameters and seed, "
                "but another result. Is a parameter missing?"
            )

    def _next_step(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> NextStep | Literal["settled"] | None:
        return None


def _as_one_parameter(
    sweep: Sweep, trials: Sequence[Trial], names: Sequence[str]
) -> tuple[Sweep, list[Trial]]:
    labels = {}
    for name in names:
        values = distinct(trial.params.get(name) for trial in trials)
        labels[name] = dict(zip(map(identity, values), show_each(values), strict=True))
    joint = _in_brackets(names)

    def merged(given: Mapping[str, Any], value: Any) -> dict[str, Any]:
        return {joint: value} | {name: own for name, own in given.items() if name not in names}

    settings = [_in_brackets([labels[n][identity(t.params.get(n))] for n in names]) for t in trials]
    parameters = merged(sweep.spec["parameters"], {"values": sorted(set(settings))})
    return (
        replace(sweep, spec=sweep.spec | {"parameters": parameters}),
        [replace(t, params=merged(t.params, one)) for t, one in zip(trials, settings, strict=True)],
    )


def _without(found: Effects, names: set[str]) -> Effects:
    def others(effects: Sequence[Effect]) -> list[Effect]:
        return [effect for effect in effects if names.isdisjoint([effect.parameter, *effect.among])]

    return replace(
        found,
        effects=others(found.effects),
        trends=others(found.trends),
        by_level=others(found.by_level),
        negligible=[name for name in found.negligible if name not in names],
        without_influence=[name for name in found.without_influence if name not in names],
    )


def _in_brackets(texts: Sequence[str]) -> str:
    return f"({', '.join(texts)})"


def _listed(names: Sequence[str], most: int = 5) -> str:
    *first, last = [*names[:most], f"{len(names) - most} more"] if names[most:] else names
    return f"{', '.join(first)} and {last}" if first else last


def _runs(count: int) -> str:
    return "1 run is" if count == 1 else f"{count:,} runs are"
