"""One entry under `parameters`, and the conditions that `when` and `exclude` are made of."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from depthsweep.sweeps.spec.scalars import Number, one_of
from depthsweep.sweeps.spec.values import is_number

Distribution = Literal[
    "constant", "categorical", "int_uniform", "uniform", "q_uniform",
    "log_uniform_values", "q_log_uniform_values", "inv_log_uniform_values",
    "log_uniform", "q_log_uniform", "inv_log_uniform",
    "normal", "q_normal", "log_normal", "q_log_normal", "beta", "q_beta",
]  # fmt: skip
EXPONENTS = ("log_uniform", "inv_log_uniform")
"""The families whose bounds are natural logarithms."""

_RANGE = {"min", "max", "q"}
_KEYS = {
    "group": {"parameters"},
    "constant": {"value"},
    "expression": {"expression"},
    "categorical": {"values", "probabilities"},
    "int_uniform": {"min", "max", "step"},
    "uniform": _RANGE | {"step"},
    "normal": _RANGE | {"mu", "sigma"},
    "log_normal": _RANGE | {"mu", "sigma"},
    "beta": _RANGE | {"a", "b"},
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


def same(a: Any, b: Any) -> bool:
    """Compare two values as conditions and declared choices do: 1 matches 1.0, but not true."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


class Match(Section):
    """A value, a list of values, or an inclusive range."""

    values: Annotated[list[JsonValue], Field(min_length=1)] | None = None
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {"values": [given["value"]]} if given.keys() == {"value"} else given
        return {"values": given if isinstance(given, list) else [given]}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("write a value, a list of values, or a range with min or max")
        _check_order(self.min, self.max)
        return self

    @model_serializer(mode="wrap")
    def _compact(self, handler: SerializerFunctionWrapHandler) -> Any:
        written = {key: value for key, value in handler(self).items() if value is not None}
        return written.get("values", written)

    def accepts(self, value: Any) -> bool:
        if self.values is not None:
            return value in self.values and any(same(value, wanted) for wanted in self.values)
        return (
            is_number(value)
            and (self.min is None or self.min <= value)
            and (self.max is None or value <= self.max)
        )


Condition = Annotated[dict[str, Match], Field(min_length=1)]
"""Holds when every parameter that it names is present and matches."""


class ParameterSpec(Section):
    """A constant, a list of values, a range, an expression, or a group of nested parameters."""

    value: JsonValue = None
    values: Annotated[list[JsonValue], Field(min_length=1)] | None = None
    probabilities: list[Number] | None = None
    """One for each of `values`, adding up to 1."""
    distribution: Annotated[Distribution, one_of(Distribution)] | None = None
    min: Number | None = None
    max: Number | None = None
    step: Number | None = None
    """Takes min, min + step, and so on up to max, equally often."""
    q: Number | None = None
    """Rounds each draw to a multiple of q."""
    mu: Number | None = None
    sigma: Number | None = None
    a: Number | None = None
    b: Number | None = None
    default: JsonValue = None
    """The value that you would use without a search. It is tried first, and searched around."""
    expression: str | None = None
    """Arithmetic on other parameters, such as `4 * width`."""
    parameters: "dict[str, ParameterSpec] | None" = None
    when: Condition | None = None
    """The parameter is set only in trials that meet this condition."""

    @property
    def family(self) -> str:
        """`group`, `expression`, `constant`, `categorical`, or a distribution without its `q_`."""
        if self.distribution:
            return self.distribution.removeprefix("q_")
        if self.parameters is not None:
            return "group"
        if self.expression is not None:
            return "expression"
        return "constant" if self.values is None else "categorical"

    @property
    def has_default(self) -> bool:
        """Null is a default like any other."""
        return "default" in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, dict):
            may_be_null = ("value", "default")
            return {k: item for k, item in given.items() if item is not None or k in may_be_null}
        return {"values": given} if isinstance(given, list) else {"value": given}

    @model_validator(mode="after")
    def _validate(self, info: ValidationInfo) -> Self:
        """Check the entry. The context's `kind` is the type that the trainer declares, if any."""
        kind = (info.context or {}).get("kind")
        given = self.model_fields_set - {"distribution", "when", "default"}
        if self.distribution is None and not given & {
            "value",
            "values",
            "parameters",
            "expression",
        }:
            self.distribution = self._infer(given, kind)
        family = self.family
        if extra := sorted(given - _KEYS.get(family, _RANGE)):
            what = {"group": "parameters", "constant": "value", "categorical": "values"}
            raise ValueError(f"{' and '.join(extra)} cannot go with {what.get(family, family)}")
        if self.has_default and family in ("group", "constant", "expression"):
            raise ValueError("default goes with a list of values or a range")
        if family in ("constant", "categorical"):
            self._check_values(given)
            self.distribution = None
        elif family not in ("group", "expression"):
            self._check_range()
            self._cast_to_declared_type(kind)
        return self

    @model_serializer(mode="wrap")
    def _compact(self, handler: SerializerFunctionWrapHandler) -> Any:
        keep = "value" if self.family == "constant" else "default" if self.has_default else None
        return {key: item for key, item in handler(self).items() if item is not None or key == keep}

    def _infer(self, given: set[str], kind: str | None) -> Distribution:
        if not given:
            raise ValueError("write a value, a list of values, or min and max")
        if given & {"mu", "sigma", "a", "b"}:
            raise ValueError("name the distribution: normal, log_normal or beta")
        if "q" in given:
            return "q_uniform"
        integers = all(isinstance(getattr(self, key), int) for key in given)
        return "int_uniform" if integers and kind != "float" else "uniform"

    def _check_values(self, given: set[str]) -> None:
        needed = "value" if self.family == "constant" else "values"
        if needed not in given:
            raise ValueError(f"{self.family} needs {needed}")
        if (weights := self.probabilities) is not None:
            if len(weights) != len(self.values or ()):
                raise ValueError("give as many probabilities as values")
            if min(weights) < 0 or abs(sum(weights) - 1) > 0.011:  # allows 0.33 three times
                raise ValueError("probabilities should be 0 or more, and add up to 1")

    def _check_range(self) -> None:
        family, low, high = self.family, self.min, self.max
        for key in ("step", "q", "sigma", "a", "b"):
            if (value := getattr(self, key)) is not None and value <= 0:
                raise ValueError(f"{key} should be above 0")
        if family != self.distribution and self.q is None and self.step is None:
            self.q = 1
        if self.step is not None and (self.q is not None or family != self.distribution):
            raise ValueError("step cannot go with q or a q_ distribution; keep one")
        _check_order(low, high)
        if "uniform" not in family:
            return
        if low is None or high is None:
            raise ValueError("a range needs both min and max")
        if family.endswith("_values") and low <= 0:
            raise ValueError(
                f"a log range cannot start at {low}; write a small positive min, such as "
                f"{high / 1000 if high > 0 else 1e-6:g}"
            )
        if family in EXPONENTS and max(-low, high) > 200:
            raise ValueError(
                f"the bounds of {self.distribution} are exponents of e, and these are too large; "
                f"for the values themselves write {self.distribution}_values"
            )
        if family == "int_uniform":
            if any(value != int(value) for value in (low, high, self.step or 1)):
                raise ValueError("int_uniform needs whole numbers; for real ones write uniform")
            self._cast(int)

    def _cast_to_declared_type(self, kind: str | None) -> None:
        if kind == "float":
            if self.family == "int_uniform":
                self.distribution, self.step = "uniform", self.step or 1
            self._cast(float)
        elif kind == "int":
            spaced = self.family in ("uniform", "int_uniform") and self.q is None
            for key in ("min", "max", "step") if spaced else ("q",):
                if (value := getattr(self, key)) is not None and value != math.floor(value):
                    raise ValueError(f"takes whole numbers, but {key} is {value}")
            if spaced:
                self.distribution = "int_uniform"
                self._cast(int)
            else:
                self.q = int(self.q or 1)

    def _cast(self, to: type) -> None:
        for key in ("min", "max", "step", "q"):
            if (value := getattr(self, key)) is not None:
                setattr(self, key, to(value))


def _check_order(low: float | None, high: float | None) -> None:
    if low is not None and high is not None and low > high:
        raise ValueError(f"min is above max; write min: {high}, max: {low}")
