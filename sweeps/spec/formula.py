"""The arithmetic of `expression` and `require`, evaluated by simpleeval and never by `eval`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from depthsweep.sweeps.spec.limits import MAX_FORMULA_LENGTH
from depthsweep.sweeps.spec.scalars import LARGEST, show


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Restrict a function to numbers of bounded size, so that no formula can take long."""

    def checked(*values: Any) -> Any:
        if wrong := [value for value in values if not isinstance(value, int | float)]:
            raise ValueError(f"{show(wrong[0])} is not a number")
        if not abs(result := function(*values)) <= LARGEST:
            raise OverflowError
        return float(f"{result:.15g}") if isinstance(result, float) else result  # 3 * 0.1 is 0.3.

    return checked


def _power(base: float, exponent: float) -> float:
    real = math.pow(base, exponent)
    return base**exponent if isinstance(base + exponent, int) and abs(real) >= 1 else real


def _round(value: float, digits: int | None = None) -> float:
    return round(value, digits and max(-100, min(digits, 100)))


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: _power, ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Not: operator.not_,
    **{kind: _on_numbers(function) for kind, function in _ARITHMETIC.items()},
}  # fmt: skip
_CALLABLE: tuple[Callable[..., Any], ...] = (
    min, max, abs, int, float, _round, math.ceil, math.floor,
    math.sqrt, math.exp, math.log, math.log2, math.log10,
)  # fmt: skip
_FUNCTIONS = {function.__name__.lstrip("_"): _on_numbers(function) for function in _CALLABLE}
_FORMS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.IfExp, ast.Load)
_WORDS = {"true": True, "false": False, "null": None}


class Formula(ast.NodeTransformer):
    """A parsed formula. Raises `ValueError` for text that is not arithmetic or a comparison."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(f"is longer than {MAX_FORMULA_LENGTH} characters")
        self.text, self.size = " ".join(text.split()), 0
        self.names: set[str] = set()
        """The parameters that it reads, by their dotted names."""
        self.texts: list[str] = []
        """Its quoted strings, whose escapes can spell any character."""
        try:
            self._tree = self.visit(ast.parse(self.text, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):
            cut = text.count("(") != text.count(")")
            advice = "put it in quotes if it has a comma" if cut else "write == to compare"
            raise ValueError(f"{show(text)} is not arithmetic or a comparison; {advice}") from None

    def visit(self, node: ast.AST) -> Any:
        self.size += isinstance(node, ast.expr)
        match node:
            case ast.Name(id=word) if word in _WORDS:
                return ast.Constant(_WORDS[word])
            case ast.Name() | ast.Attribute() if all(
                isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(node)
            ):
                self.names.add(name := ast.unparse(node))
                return ast.Name(name)
            case ast.Constant(value=str() as text):
                self.texts.append(text)
                return node
            case ast.Constant(value=bool() | None):
                return node
            case ast.Constant(value=int() | float() as value) if abs(value) <= LARGEST:
                return node
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                return ast.Call(node.func, list(map(self.visit, node.args)), [])
        if isinstance(node, _FORMS) or type(node) in _OPERATORS:
            return self.generic_visit(node)
        raise ValueError(
            f"cannot hold {show(ast.unparse(node) or type(node).__name__)}; it may have + - * / // "
            f"% **, comparisons, and, or, not, `a if c else b`, and {', '.join(_FUNCTIONS)}"
        )

    def value(self, values: Mapping[str, Any]) -> Any:
        """Evaluate with a value for each of `names`. Raises `ValueError` if it is undefined."""
        from simpleeval import SimpleEval

        try:
            result = SimpleEval(_OPERATORS, _FUNCTIONS, values).eval(self.text, self._tree)
        except (ArithmeticError, TypeError, ValueError) as error:
            given = ", ".join(f"{name}={show(values[name])}" for name in sorted(self.names))
            cause = "the result is too large" if isinstance(error, OverflowError) else error
            where = f" at {given}" if given else ""
            raise ValueError(f"has no value{where}: {cause}") from None
        return result
