"""Reads `parameters`, and the keys that refer to them, and checks them against a trainer.

An entry with a mistake is reported and left out, so that the others can still be checked.
"""

import re
from typing import Any

from depthsweep.sweeps.spec.declared import BOOLEAN_WORDS, check_range, coerce_value
from depthsweep.sweeps.spec.defaults import as_drawn
from depthsweep.sweeps.spec.diagnostics import Diagnostics, spelling, suggest
from depthsweep.sweeps.spec.dimensions import Choice, Continuum, Dimension, make_dimension
from depthsweep.sweeps.spec.document import Path, walk, why_not_text
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.limits import MAX_FORMULA_TERMS, MAX_PARAMETERS, MAX_RULES
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import EXPONENTS, Match, ParameterSpec
from depthsweep.sweeps.spec.scalars import number, show
from depthsweep.sweeps.spec.values import identity
from depthsweep.trainers.interface import Trainer

_NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-")


class SpaceReader:
    def __init__(self, trainer: Trainer | None, diagnostics: Diagnostics) -> None:
        self.diagnostics = diagnostics
        self.on_grid = self.for_script = False
        declared = trainer.parameters if trainer else None
        self.undeclared = declared is None
        """Whether the trainer declares no parameters, so that any name is accepted."""
        self.declared = {parameter.name: parameter for parameter in declared or ()}
        self.dimensions: dict[str, Dimension | None] = {}
        """Each parameter's dimension by dotted name. It is None for an expression or a mistake."""
        self.expressions: dict[str, tuple[Formula, Path]] = {}
        self.conditions: list[tuple[ParameterSpec, Any, Path]] = []

    def read(self, spec: Spec, given: dict[str, Any]) -> None:
        """Fill in the spec's space."""
        self.on_grid, self.for_script = spec.method == "grid", spec.is_script
        spec.parameters = self._group(given.get("parameters", {}), ("parameters",), "")
        for parameter, when, path in self.conditions:
            parameter.when = self._condition(when, path)
            for name in self.expressions.keys() & (parameter.when or ()):
                self.diagnostics.refuse(path, f"cannot test the expression {name}; test its inputs")
        rules = (self._condition(*entry) for entry in self._entries(given, "exclude"))
        spec.exclude = [rule for rule in rules if rule]
        spec.try_first = [self._point(*entry) for entry in self._entries(given, "try_first")]
        spec.require = self._formulas(self._entries(given, "require"))
        for path, values in spec.overrides().items():
            # A variant may set an option of a script that the others leave alone.
            may_be_new = self.undeclared and path[0] == "variants"
            checked = self._changes(values, path, may_be_new=may_be_new)
            values.clear()
            values.update(checked)

    def _formulas(self, entries: list[tuple[Any, Path]]) -> list[str]:
        """Reads `require`, and checks what all formulas name."""
        required = []
        for text, path in entries:
            with self.diagnostics.at(path):
                if not isinstance(text, str):
                    raise ValueError("should be a comparison, such as warmup < epochs")
                required.append((Formula(text), path))
        known, terms = self.declared | self.dimensions, 0
        for formula, path in [*self.expressions.values(), *required]:
            if why := why_not_text("".join(formula.texts)):
                self.diagnostics.refuse(path, why)
            for name in sorted(formula.names - known.keys()):
                self.diagnostics.refuse(
                    path, f"there is no parameter {name}; {suggest(name, known)}"
                )
            if (terms := terms + formula.size) > MAX_FORMULA_TERMS:
                self.diagnostics.refuse(
                    path, f"the formulas have more than {MAX_FORMULA_TERMS} terms"
                )
                self.diagnostics.raise_if_any()
        return [formula.text for formula, _ in required]

    def _changes(
        self, given: dict[str, Any], path: Path, *, may_be_new: bool = False
    ) -> dict[str, Any]:
        changes = {}
        for name, value in (given if may_be_new else self._by_parameter(given, path)).items():
            with self.diagnostics.at((*path, name)):
                if inner := [known for known in self.dimensions if known.startswith(f"{name}.")]:
                    raise ValueError(f"is a group; set its members by dotted name, as {inner[0]}")
                changes[name] = self._whole_if_meant(self._value(value, name, path), (*path, name))
        return changes

    def _whole_if_meant(self, value: Any, path: Path) -> Any:
        constant = ParameterSpec.model_validate({"value": value})
        if self.for_script:
            self._keep_whole_numbers_whole(constant, path)
        return constant.value

    def _group(self, given: Any, path: Path, prefix: str) -> dict[str, ParameterSpec]:
        if not isinstance(given, dict):
            self.diagnostics.refuse(
                path, "should be a mapping of names to values, such as lr: 0.01"
            )
            return {}
        if not self.undeclared:
            given = self.diagnostics.normalize_keys(given, self.declared, path, "parameter")
        group = {}
        for name, entry in given.items():
            if len(self.dimensions) >= MAX_PARAMETERS:
                self.diagnostics.refuse(("parameters",), f"more than {MAX_PARAMETERS} parameters")
                self.diagnostics.raise_if_any()
            with self.diagnostics.at((*path, name)):
                if parameter := self._parameter(entry, (*path, name), prefix + name):
                    group[name] = parameter
        return group

    def _parameter(self, given: Any, path: Path, name: str) -> ParameterSpec | None:
        if name in self.dimensions:
            raise ValueError("given twice: once nested, and once as a name with dots")
        if not str(path[-1]).strip() or not name.isprintable() or len(name) > 200:
            raise ValueError("a parameter's name should be one line of at most 200 characters")
        if given is None and self.diagnostics.unquoted(path) == "":
            raise ValueError("has no value; check the indentation, or write null if you mean it")
        self.dimensions[name] = None
        when = None
        if isinstance(given, dict):
            written = given
            given = self.diagnostics.normalize_keys(written, ParameterSpec.model_fields, path)
            if len(given) < len(written):
                return None
            when = given.pop("when", None)
        parameter: ParameterSpec | None
        if isinstance(given, dict) and given.keys() == {"parameters"}:
            if not self.undeclared:
                raise ValueError("this trainer takes no nested parameters")
            del self.dimensions[name]
            inner = self._group(given["parameters"], (*path, "parameters"), name + ".")
            parameter = ParameterSpec(parameters=inner)
        else:
            parameter = self._leaf(given, path, name)
        if parameter and when is not None:
            self.conditions.append((parameter, when, (*path, "when")))
        return parameter

    def _leaf(self, given: Any, path: Path, name: str) -> ParameterSpec | None:
        declared = self.declared.get(name)
        spec = ParameterSpec.model_validate(given, context={"kind": declared and declared.kind})
        if spec.expression is not None:
            self.expressions[name] = Formula(spec.expression), path
            return spec
        if spec.family == "constant":
            spec.value = self._value(spec.value, name, path)
        elif spec.values is not None:
            known = len(self.diagnostics.mistakes)
            for index, value in enumerate(spec.values):
                with self.diagnostics.at(path, self.diagnostics.line((*path, index))):
                    spec.values[index] = self._value(value, name, (*path, index))
            if len(self.diagnostics.mistakes) > known:
                return None
            if len(set(map(identity, spec.values))) < len(spec.values):
                self.diagnostics.warn(path, "lists a value twice; it is trained only once")
        if self.for_script and not spec.distribution:
            self._keep_whole_numbers_whole(spec, path)
        if self.on_grid and spec.family == "uniform" and spec.q:
            self._step_from_min(spec, path)
        dimension = make_dimension(spec)
        if spec.distribution:
            if declared:
                check_range(spec, dimension, declared)
            self._warn_about_range(spec, dimension, path)
        self.dimensions[name] = dimension
        if spec.has_default:
            with self.diagnostics.at(place := (*path, "default")):
                if spec.distribution and not declared and spec.default is not None:
                    spec.default = number(spec.default)
                spec.default = self._given_value(spec.default, name, place)
        return spec

    def _keep_whole_numbers_whole(self, spec: ParameterSpec, path: Path) -> None:
        """Read a count such as `2e5` as an integer, since `type=int` refuses 200000.0."""
        values = spec.values or [spec.value]
        places = [(*path, index) for index in range(len(values))] if spec.values else [path]
        reals = {i: value for i, value in enumerate(values) if isinstance(value, float)}
        typed = [self.diagnostics.unquoted(places[index]) or "" for index in reals]
        if all("e" in text.lower() for text in typed) and all(
            value.is_integer() and abs(value) < 1e15 for value in reals.values()
        ):
            whole = [int(reals[i]) if i in reals else value for i, value in enumerate(values)]
            if spec.values:  # An entry may have `value` or `values`, but not both.
                spec.values = whole
            else:
                spec.value = whole[0]

    def _step_from_min(self, spec: ParameterSpec, path: Path) -> None:
        """On a grid, W&B takes min, min + q and so on, rather than the multiples of q."""
        assert spec.min is not None and spec.max is not None
        whole = isinstance(spec.min, int) and isinstance(spec.q, int)
        steps = ParameterSpec(
            min=spec.min,
            max=spec.max // 1 if whole else spec.max,
            step=spec.q,
            distribution="int_uniform" if whole else "uniform",
        )
        ends = make_dimension(steps).ends()
        if ends[1] == spec.max != spec.min:
            self.diagnostics.warn(
                path, f"{spec.max} is tried too, though W&B's grid leaves max out"
            )
        if ends != make_dimension(spec).ends():
            spec.distribution, spec.q, spec.step = steps.distribution, None, steps.step
            spec.min, spec.max = ends

    def _value(self, value: Any, name: str, path: Path) -> Any:
        typed = self.diagnostics.unquoted(path) or ""
        if re.fullmatch(r"[-+]?0[0-9]+", typed):  # [0,001] is 0 and 1, and 010 is 8 to W&B
            raise ValueError(
                f"{typed} has a leading zero; write decimals with a point, thousands without a "
                "separator, and text in quotes"
            )
        for place, item in walk(value, path):  # YAML has no tuples: it cuts [(1,2)] at the comma
            unclosed = isinstance(item, str) and item.count("(") > item.count(")")
            if unclosed and isinstance(place[-1], int) and self.diagnostics.unquoted(place):
                raise ValueError(
                    f"{show(item)} is cut off at a comma; write a list as [1, 2], "
                    'or text in quotes, as "(1,2)"'
                )
        if name in self.declared:
            return coerce_value(value, self.declared[name])
        if isinstance(value, str) and typed.lower() in BOOLEAN_WORDS:  # W&B reads YAML 1.1
            advice = f"for a boolean write {show(BOOLEAN_WORDS[typed.lower()])}"
            self.diagnostics.warn(("parameters", name), f"{value} is text; {advice}")
        elif isinstance(value, str) and _looks_like_a_list(typed):
            advice = (
                "write decimals with a point, lists in [brackets] or with a space after each "
                "dash, and text in quotes"
            )
            self.diagnostics.warn(("parameters", name), f"{value[:60]} is text; {advice}")
        return value

    def _warn_about_range(self, spec: ParameterSpec, dimension: Dimension, path: Path) -> None:
        low, high = dimension.ends()
        if spec.family in EXPONENTS:
            assert spec.min is not None
            advice = (
                f"for values from {spec.min:g} to {spec.max:g} write {spec.distribution}_values"
            )
            if spec.min <= 0:  # So they are meant as exponents.
                advice = f"{spec.distribution}_values takes those values themselves as its bounds"
            self.diagnostics.warn(
                path,
                f"{spec.distribution} takes its bounds as exponents of e, so it gives "
                f"{_rounded(low)} to {_rounded(high)}; {advice}",
            )
        elif spec.step and high != spec.max:
            self.diagnostics.warn(path, f"steps of {spec.step} end at {high}, short of {spec.max}")
        elif spec.q and spec.min is not None and spec.max is not None:
            if low < spec.min or high > spec.max:
                self.diagnostics.warn(path, f"multiples of {spec.q} reach from {low} to {high}")
        elif self.undeclared and spec.family == "int_uniform" and (low, high) == (0, 1):
            self.diagnostics.warn(path, "gives only 0 and 1; for the interval write 0.0 and 1.0")

    def _entries(self, given: dict[str, Any], key: str) -> list[tuple[Any, Path]]:
        entries = given.get(key, [])
        if not isinstance(entries, list):
            return [(entries, (key,))]
        if len(entries) > MAX_RULES:
            self.diagnostics.refuse((key,), f"more than {MAX_RULES} entries")
            return []
        return [(entry, (key, index)) for index, entry in enumerate(entries)]

    def _by_parameter(self, given: Any, path: Path) -> dict[str, Any]:
        if not isinstance(given, dict) or not given:
            self.diagnostics.refuse(path, "should map parameters to values, such as {depth: 20}")
            return {}
        known = self.declared | self.dimensions
        return self.diagnostics.normalize_keys(given, known, path, "parameter")

    def _condition(self, given: Any, path: Path) -> dict[str, Match] | None:
        condition = {}
        for name, wanted in self._by_parameter(given, path).items():
            with self.diagnostics.at((*path, name)):
                if isinstance(wanted, dict):
                    keys = ("value", *Match.model_fields)
                    wanted = self.diagnostics.normalize_keys(wanted, keys, (*path, name))
                match = Match.model_validate(wanted)
                declared, dimension = self.declared.get(name), self.dimensions.get(name)
                if declared and match.values:
                    match.values = [coerce_value(value, declared) for value in match.values]
                if isinstance(dimension, Continuum) and match.values:
                    raise ValueError("a real range never hits one value; match it by min and max")
                for value in match.values or ():
                    if dimension and dimension.position(value) is None:
                        self.diagnostics.warn((*path, name), f"{name} is never {show(value)}")
                condition[name] = match
        return condition if condition and len(condition) == len(given) else None

    def _point(self, given: Any, path: Path) -> dict[str, Any]:
        point = {}
        for name, value in self._by_parameter(given, path).items():
            with self.diagnostics.at((*path, name)):
                if name in self.expressions:
                    raise ValueError("is an expression, so try_first cannot set it")
                point[name] = self._given_value(value, name, (*path, name))
        return point

    def _given_value(self, value: Any, name: str, path: Path) -> Any:
        """Spell a value to be tried as its parameter's own values are spelt."""
        dimension = self.dimensions.get(name)
        if name in self.declared:
            value = coerce_value(value, self.declared[name])
        elif isinstance(value, str) and isinstance(dimension, Choice):
            names = [level for level in dimension.levels() if isinstance(level, str)]
            value = spelling(value, names) or value
        if dimension is None:
            return value
        if dimension.position(value) is None:
            outside = f"{show(value)} is not among the values of {name}"
            self.diagnostics.warn(path, f"{outside}, so this trial is a baseline")
            return self._whole_if_meant(value, path)
        return as_drawn(value, dimension)


def _looks_like_a_list(typed: str) -> bool:
    """Detect text that was meant as a list: `16 32`, `adam, sgd`, or joined lines of `-0.1`."""
    items = re.findall(r"[^\s,;]+", typed)
    if items and typed != "-" and all(len(i) < 100 and _NUMBER.fullmatch(i) for i in items):
        return True
    dashed = all(re.match(r"-[^-]", item) for item in items)
    return len(items) > 1 and (dashed or bool(re.fullmatch(r"[\w.+-]+(, ?[\w.+-]+)+", typed)))


def _rounded(value: float) -> str:
    return str(float(f"{value:.2g}"))
