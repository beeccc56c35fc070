"""Collects a spec's mistakes and warnings, so that the user gets them all at once."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property, lru_cache
from operator import ne
from typing import Any

from pydantic import ValidationError

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.document import Document, Path, dotted
from depthsweep.sweeps.spec.limits import MAX_MISTAKES

# What other tools call our keys and names, where spelling alone would not lead there.
_SYNONYMS = {
    "low": "min", "lower": "min", "minimum": "min", "high": "max", "upper": "max",
    "maximum": "max", "choices": "values", "options": "values", "weights": "probabilities",
    "mean": "mu", "std": "sigma", "if": "when", "direction": "goal", "mode": "goal",
    "params": "parameters", "data": "dataset", "trials": "run_cap", "n_trials": "run_cap",
    "max_trials": "run_cap", "num_samples": "run_cap", "count": "run_cap", "repeats": "seeds",
    "timeout": "time_budget", "early_stopping": "early_terminate", "tpe": "bayes",
    "sobol": "qmc", "asha": "hyperband", "loguniform": "log_uniform_values",
    "log": "log_uniform_values", "learning_rate": "lr", "dropout": "p_h",
    "expr": "expression", "formula": "expression", "cv": "folds", "n_splits": "folds",
}  # fmt: skip
_NOT_A_MAPPING = "should be a mapping of keys to values"
_REWORDED = {"model_type": _NOT_A_MAPPING, "dict_type": _NOT_A_MAPPING, "missing": "is needed"}


@lru_cache(maxsize=512)
def normalize_name(name: str) -> str:
    """Return the name in lower case and without separators, for comparing spellings."""
    return re.sub(r"[-_\s]", "", name).casefold()


def spelling(name: str, known: Collection[str]) -> str | None:
    """Return the one known name that this matches, ignoring letter case and separators."""
    if name in known:
        return name
    normalized = normalize_name(name)
    matches = [candidate for candidate in known if normalize_name(candidate) == normalized]
    return matches[0] if len(matches) == 1 else None


def _near_miss(name: str, known: Collection[str]) -> str | None:
    """Suggests the known name that this is a synonym, a misspelling or the start of."""
    return (meant := _meant(name, known)) and f"did you mean {meant!r}?"


def _meant(name: str, known: Collection[str]) -> str | None:
    name = name[:80].lower()
    if _SYNONYMS.get(name) in known:
        return _SYNONYMS[name]
    close = get_close_matches(name, known)
    slips = [match for match in close if len(match) == len(name) and sum(map(ne, match, name)) == 1]
    longer = [candidate for candidate in known if name and candidate.startswith(name)]
    return next(iter(slips + close + longer), None)


def suggest(name: str, known: Collection[str]) -> str:
    """Return advice about an unknown name: the nearest known name, or else all of them."""
    if not known:
        return "there is none to choose from"
    return _near_miss(name, known) or f"choose from {', '.join(known)}"


def explain(error: ValidationError) -> Iterator[tuple[Path, str]]:
    """Yield the path of each field that pydantic refused, with the reason in our words."""
    for item in error.errors():
        message = item["msg"].removeprefix("Value error, ").removeprefix("Input ")
        yield item["loc"], _REWORDED.get(item["type"], message)


def _normalize(path: Path) -> Path:
    # A bare list stands for `values`, so both ways to write it lead to the same line.
    steps = (normalize_name(step) if isinstance(step, str) else step for step in path)
    return tuple(step for step in steps if step not in ("value", "values"))


class Diagnostics:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.mistakes = list(document.mistakes)
        self.warnings: list[str] = []
        self._failed: set[Path] = set()

    @cached_property
    def _normalized_lines(self) -> dict[Path, int]:
        return {_normalize(path): line for path, line in reversed(self.document.lines.items())}

    @cached_property
    def _normalized_texts(self) -> dict[Path, str]:
        return {_normalize(path): text for path, text in self.document.unquoted.items()}

    def unquoted(self, path: Path) -> str | None:
        """Return the field's text as it was typed, or None if it is not an unquoted scalar."""
        return self.document.unquoted.get(path, self._normalized_texts.get(_normalize(path)))

    def line(self, path: Path) -> int | None:
        """Return the line of the field, or of the nearest enclosing field that was written."""
        normalized = _normalize(path)
        overridden = map(_normalize, self.document.overridden)
        if any(normalized[: len(top)] == top for top in overridden):
            return None
        exact = self.document.lines
        for outer in (path[:end] for end in range(len(path), 0, -1)):
            if line := exact.get(outer) or self._normalized_lines.get(_normalize(outer)):
                return line
        return None

    def refuse(self, path: Path, message: str, line: int | None = None) -> None:
        self._failed.update(path[:end] for end in range(1, len(path) + 1))
        mistake = Mistake(dotted(path)[:200], message[:600], line or self.line(path))
        if mistake not in self.mistakes:
            self.mistakes.append(mistake)
        if len(self.mistakes) >= MAX_MISTAKES:
            self.raise_if_any()

    @contextmanager
    def at(self, path: Path, line: int | None = None) -> Iterator[None]:
        """Records a `ValueError`, pydantic's or our own, as a mistake in this field."""
        try:
            yield
        except ValidationError as error:
            for inner, message in explain(error):
                self.refuse((*path, *inner), message)
        except ValueError as error:
            self.refuse(path, str(error), line)

    def failed(self, *path: str) -> bool:
        """Return whether a mistake has been found in this field or in one inside it."""
        return path in self._failed

    def warn(self, path: Path, message: str) -> None:
        warning = f"{dotted(path)}: {message}"
        if warning not in self.warnings:
            self.warnings.append(warning)

    def normalize_keys(
        self, given: Mapping[str, Any], known: Collection[str], path: Path, noun: str = "key"
    ) -> dict[str, Any]:
        """Return the mapping with its keys spelt properly. Refuse unknown and repeated keys."""
        written: dict[str, str] = {}
        for key in given:
            name = spelling(key, known)
            if name is None:
                self.refuse((*path, key), f"unknown {noun}; {_unknown_key_advice(key, known)}")
                if not path and (meant := _meant(key, known)) and not spelling(meant, given):
                    self._failed.add((meant,))  # Later checks must not judge its default.
            elif name in written:
                first, second = self.line((*path, written[name])), self.line((*path, key))
                self.refuse((*path, name), f"given twice, on lines {first} and {second}", second)
            else:
                written[name] = key
        return {name: given[key] for name, key in written.items()}

    def raise_if_any(self) -> None:
        if self.mistakes:
            mistakes = sorted(self.mistakes, key=lambda mistake: mistake.line or 0)
            raise BadInput(*mistakes[:MAX_MISTAKES])


def _unknown_key_advice(key: str, known: Collection[str]) -> str:
    if ":" in key:
        return "put a space after the colon"
    if key.isdecimal():
        return "write decimals with a point, and lists in [brackets]"
    if key in ("log", "scale") and "distribution" in known:
        return "for a log scale write distribution: log_uniform_values"
    if "run_cap" in known and not _near_miss(key, known):
        return f"if it is a parameter, it belongs at parameters.{key}"
    return suggest(key, known)
