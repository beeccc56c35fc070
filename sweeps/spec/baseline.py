"""Recognises the trial that ran the defaults, which a search's gain is measured against."""

from collections.abc import Collection, Iterable
from typing import Any

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.defaults import varied
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import same
from depthsweep.sweeps.spec.space import ABSENT, make_axes

_UNKNOWN: Any = object()


class Baseline:
    """A trial is at the defaults only if every parameter that it has is at a known one.

    The spec's constants count as defaults, except those among `changed`, which steering has set.
    """

    def __init__(self, spec: Spec, changed: Collection[str] = ()) -> None:
        entries = {name: entry for name, entry, _ in varied(spec.parameters)}
        defaults = {} if spec.has_arms else dict(spec.found_defaults or {})
        defaults |= spec.parameter_defaults(in_range=False)
        self._spec, self._axes = spec, make_axes(spec) if defaults else {}
        self._changed = changed
        self.values = {name: defaults[name] for name in self._axes if name in defaults}
        self._wanted = {
            name: _UNKNOWN if name in entries or axis.path[0] in changed else axis.dimension.at(0)
            for name, axis in self._axes.items()
        } | self.values

    def matches(self, trial: Trial) -> bool:
        if not self.values or trial.is_rerun:
            return False
        index = trial.draw.get("first", -1)
        if index >= 0 and self._spec.try_first[index].keys() - self._axes.keys():
            return False
        given = ((self._read(trial, name), wanted) for name, wanted in self._wanted.items())
        return all(value is ABSENT or same(value, wanted) for value, wanted in given)

    def among(self, trials: Iterable[Trial]) -> Trial | None:
        return next(filter(self.matches, trials), None)

    def values_in(self, trial: Trial) -> dict[str, Any]:
        """Leave out the defaults that have no effect in this trial."""
        return {
            name: value
            for name, value in self.values.items()
            if self._read(trial, name) is not ABSENT
        }

    def _read(self, trial: Trial, name: str) -> Any:
        """`ABSENT` where `when` does not hold, although a trainer fills in its own default."""
        if (axis := self._axes.get(name)) is None:
            return trial.params.get(name, ABSENT)
        # After steering, the trial may have run under another condition.
        when = () if axis.path[0] in self._changed else axis.when
        holds = all(match.accepts(self._read(trial, parent)) for parent, match in when)
        return axis.read(trial.params) if holds else ABSENT
