"""Defines when two parameter values are the same, for both the search and the analysis."""

import json
import math
from typing import Any

_AS_JSON = json.JSONEncoder(sort_keys=True).encode


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def identity(value: Any) -> str:
    """Return text that is equal only for equal values of one type: 1, 1.0, true and "1" differ.

    To scikit-learn, `max_features=1` is one feature and `1.0` is all of them.
    The text seeds a search's draws, so changing it would change how stored sweeps resume.
    """
    is_plain = type(value) is int or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain else _AS_JSON(value)  # The same text, ten times as fast.
