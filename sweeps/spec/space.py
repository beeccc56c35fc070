"""A spec's search space, which turns one value for each parameter into a trial's parameters."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import islice
from typing import Any

from depthsweep.sweeps.spec.declared import coerce_value
from depthsweep.sweeps.spec.dimensions import Dimension, make_dimension
from depthsweep.sweeps.spec.document import Path
from depthsweep.sweeps.spec.exclusions import Exclusions
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.limits import MAX_COMBINATIONS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import Match, ParameterSpec
from depthsweep.sweeps.spec.values import identity
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Params, Trainer

Values = dict[str, Any]
"""A value for each varied parameter, by dotted name, whether or not it has an effect."""

ABSENT: Any = object()


@dataclass(frozen=True)
class Leaf:
    path: tuple[str, ...]
    when: list[tuple[str, Match]]

    def read(self, params: Params) -> Any:
        """Return this parameter's value in a trial, or `ABSENT` if the trial has none."""
        value: Any = params
        for step in self.path:
            value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
        return value


@dataclass(frozen=True)
class Axis(Leaf):
    dimension: Dimension


@dataclass(frozen=True)
class Derived(Leaf):
    formula: Formula


def make_leaves(spec: Spec) -> dict[str, Axis | Derived]:
    """Return each parameter by its dotted name. A group's `when` applies to all its members."""

    def walk(
        group: Mapping[str, ParameterSpec], path: tuple[str, ...], outer: list[tuple[str, Match]]
    ) -> Iterator[Axis | Derived]:
        for name, parameter in group.items():
            when = [*outer, *(parameter.when or {}).items()]
            if parameter.parameters is not None:
                yield from walk(parameter.parameters, (*path, name), when)
            elif parameter.expression is not None:
                yield Derived((*path, name), when, Formula(parameter.expression))
            else:
                yield Axis((*path, name), when, make_dimension(parameter))

    return {".".join(leaf.path): leaf for leaf in walk(spec.parameters, (), [])}


def make_axes(spec: Spec) -> dict[str, Axis]:
    return {name: leaf for name, leaf in make_leaves(spec).items() if isinstance(leaf, Axis)}


@dataclass(frozen=True)
class Point:
    values: Values
    params: Params
    """The trial's complete parameters, with the trainer's defaults."""
    key: bytes
    """A hash that is equal for points that make the same trial."""


class Space:
    """All of a spec's trials. Raises `graphlib.CycleError` if parameters depend on each other."""

    def __init__(self, spec: Spec, trainer: Trainer, data: DataInfo | None) -> None:
        self.spec, self.trainer, self.data = spec, trainer, data
        self.leaves = leaves = make_leaves(spec)
        self.axes = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Axis)}
        derived = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Derived)}
        inputs = TopologicalSorter({name: leaf.formula.names for name, leaf in derived.items()})
        self.derived = {name: derived[name] for name in inputs.static_order() if name in derived}
        self._required = list(map(Formula, spec.require))
        self._declared = {parameter.name: parameter for parameter in trainer.parameters or ()}
        self.undefined: dict[Path, str] = {}
        """The error of each formula that was undefined at some point. Such a point is skipped."""
        self.varied = {n: a.dimension for n, a in self.axes.items() if a.dimension.size != 1}
        self._fixed = {n: a.dimension.at(0) for n, a in self.axes.items() if n not in self.varied}
        parents = {name: [n for n, _ in axis.when] for name, axis in self.axes.items()}
        order = [n for n in TopologicalSorter(parents).static_order() if n in self.axes]
        self._conditional = [name for name in order if parents[name]]
        defaults = trainer.resolve({}, data) if self._conditional or derived else {}
        self._defaults = {n: value for n, value in defaults.items() if n not in self.axes}
        self._exclusions = Exclusions(spec.exclude)
        self._nested = any(len(axis.path) > 1 for axis in leaves.values())

    def active(self, values: Values) -> Values:
        """Add the constants to the values, and drop the parameters whose `when` does not hold."""
        active = self._fixed | values
        for name in self._conditional:
            if not self._holds(name, active):
                active.pop(name, None)
        return active

    def _holds(self, name: str, active: Values) -> bool:
        return all(
            match.accepts(active.get(parent, self._defaults.get(parent, ABSENT)))
            for parent, match in self.leaves[name].when
        )

    def resolve(self, values: Values) -> Params:
        return self._resolve(self.active(values), {})

    def _resolve(self, given: Values, undefined: dict[Path, str]) -> Params:
        """Add defaults and expressions. Leave out one that lacks an input or is undefined."""
        params = self.trainer.resolve(self.nested(given), self.data)
        if not self.derived:
            return params
        given = dict(given)
        for name, leaf in self.derived.items():
            inputs = self._inputs(leaf.formula, params, given)
            if name not in given and inputs is not None and self._holds(name, given):
                try:
                    value, declared = leaf.formula.value(inputs), self._declared.get(name)
                    given[name] = coerce_value(value, declared) if declared else value
                except ValueError as error:
                    undefined[self.field(name)] = str(error)
        return self.trainer.resolve(self.nested(given), self.data)

    def _inputs(self, formula: Formula, params: Params, given: Values) -> Values | None:
        inputs = {name: self.read(params, name) for name in formula.names}
        inputs |= {name: given[name] for name in formula.names & self.derived.keys() & given.keys()}
        return None if any(value is ABSENT for value in inputs.values()) else inputs

    def nested(self, flat: Values) -> Params:
        if not self._nested:
            return flat
        given: Params = {}
        for name, value in flat.items():
            *groups, last = self.leaves[name].path if name in self.leaves else (name,)
            inner = given
            for group in groups:
                inner = inner.setdefault(group, {})
            inner[last] = value
        return given

    def read(self, params: Params, name: str) -> Any:
        return self.leaves[name].read(params) if name in self.leaves else params.get(name, ABSENT)

    def field(self, name: str) -> tuple[str, ...]:
        """Return the path of this parameter's entry in the spec."""
        path = self.leaves[name].path if name in self.leaves else (name,)
        return tuple(step for key in path for step in ("parameters", key))

    def values_of(self, params: Params, names: Iterable[str]) -> Values:
        return {name: value for name in names if (value := self.read(params, name)) is not ABSENT}

    def values_behind(self, params: Params) -> Values:
        """Return the values that make this trial again, including any that `try_first` added."""
        names = [*self.axes, *(name for point in self.spec.try_first for name in point)]
        return self.values_at(dict.fromkeys(self.varied, 0.5)) | self.values_of(params, names)

    def point(self, values: Values) -> Point | None:
        """Return the trial that the values make, or None if the spec excludes it."""
        undefined: dict[Path, str] = {}
        params = self._resolve(self.active(values), undefined)
        if self._exclusions.excludes({n: self.read(params, n) for n in self._exclusions.names}):
            return None
        for index, formula in enumerate(self._required):
            inputs = self._inputs(formula, params, {})
            try:
                if inputs is not None and (met := formula.value(inputs)) is not True:
                    if met is False:
                        return None
                    raise ValueError("should be a comparison, such as warmup < epochs")
            except ValueError as error:
                undefined["require", index] = str(error)
        self.undefined = undefined | self.undefined
        return None if undefined else Point(values, params, self.key(params))

    def current(self, stored: Params) -> Params:
        """A stored trial's parameters, with those that its trainer has gained or lost since."""
        resolved = self.trainer.resolve(stored, self.data)
        return {name: stored.get(name, value) for name, value in resolved.items()}

    def key(self, params: Params) -> bytes:
        varying = {n: v for n, v in params.items() if self._fixed.get(n, ABSENT) != v}
        return hashlib.blake2b(identity(varying).encode(), digest_size=16).digest()

    def values_at(self, unit: Mapping[str, float]) -> Values:
        return {name: dimension.at(unit[name]) for name, dimension in self.varied.items()}

    @cached_property
    def _huge(self) -> set[str]:
        """The parameters that have too many values to list."""
        return {n for n, d in self.varied.items() if d.size is None or d.size > MAX_COMBINATIONS}

    @cached_property
    def points(self) -> list[Point] | None:
        """Every distinct trial, in the order written; None when there are too many to list.

        A range that has no effect in any trial does not make the space endless.
        """
        tested = self._exclusions.names | {n for leaf in self.leaves.values() for n, _ in leaf.when}
        for formula in [*self._required, *(leaf.formula for leaf in self.derived.values())]:
            tested |= formula.names
        always = [a.dimension for n, a in self.axes.items() if not a.when and n not in self._huge]
        if self._huge & tested or math.prod(d.size or 1 for d in always) > MAX_COMBINATIONS:
            return None
        if self._conditional and any(True for _ in islice(self._walk(), MAX_COMBINATIONS, None)):
            return None
        points: dict[bytes, Point] = {}
        for values in self._walk():
            if point := self.point(dict(values)):
                if any(self.read(point.params, name) is not ABSENT for name in self._huge):
                    return None
                points.setdefault(point.key, point)
        return list(points.values())

    def _walk(self) -> Iterator[Values]:
        """Yield each combination that `when` allows. The same mapping is reused each time."""
        names = [n for n in self.varied if not self.axes[n].when] + self._conditional
        values = {name: dimension.at(0.5) for name, dimension in self.varied.items()}
        active = {n: value for n, value in self._fixed.items() if not self.axes[n].when}

        def walk(depth: int) -> Iterator[Values]:
            while depth < len(names) and not self._holds(names[depth], active):
                active.pop(names[depth], None)
                depth += 1
            if depth == len(names):
                yield values
                return
            name = names[depth]
            levels = [values[name]] if name in self._huge else self.axes[name].dimension.levels()
            for value in levels:
                active[name] = value
                if name in values:
                    values[name] = value
                yield from walk(depth + 1)

        return walk(0)
