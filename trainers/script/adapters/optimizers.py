"""Keeps a pbt fork's own values in torch's optimisers and schedulers.

Their `load_state_dict` would bring back the parent's learning rate and other settings.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from .handover import handover, parameters
from .seed_settings import leaves

_NAMES_A_RATE = re.compile(r"(?<![a-z])lr(?![a-z])|learning.?rate", re.IGNORECASE)
_SCHEDULERS_RATES = ("initial_lr", "max_lr", "min_lr")


def adapt_optimizer(module: Any) -> None:
    if not handover().inherited:
        return
    original = module.Optimizer.load_state_dict

    @functools.wraps(original)
    def load_state_dict(self: Any, *args: Any, **keywords: Any) -> Any:
        built = [dict(group) for group in self.param_groups]
        result = original(self, *args, **keywords)
        for group, as_built in zip(self.param_groups, built):  # noqa: B905
            _keep_rate(group, as_built)
            settings = (
                key for key in self.defaults if key != "lr" and _is_setting(as_built.get(key))
            )
            group.update({key: as_built[key] for key in settings})
        return result

    module.Optimizer.load_state_dict = load_state_dict


def _is_setting(value: Any) -> bool:
    """Some optimisers count their steps in the same place."""
    return isinstance(value, (float, tuple))


def _keep_rate(group: dict[str, Any], as_built: dict[str, Any]) -> None:
    if as_built.get("lr") is None:
        return
    base = as_built.get("initial_lr", as_built["lr"])
    if saved_base := group.get("initial_lr"):  # A schedule goes on from the point that it reached.
        group["lr"] = group["lr"] * (base / saved_base)
        group.update(
            {key: as_built[key] for key in _SCHEDULERS_RATES if key in as_built}, initial_lr=base
        )
    elif _follows_a_change(float(base), float(group["lr"])):
        group["lr"] = base


def _follows_a_change(rate: float, saved: float) -> bool:
    """Otherwise the script itself has lowered the saved rate, as on a plateau."""
    for name, old in handover().inherited.items():
        new = dict(leaves(parameters()))[name]
        numbers = isinstance(old, (int, float)) and isinstance(new, (int, float))
        if _NAMES_A_RATE.search(name) or new == rate:
            return True
        if numbers and math.isclose(rate * old, saved * new):
            return True
    return False


def adapt_schedulers(module: Any) -> None:
    if handover().inherited:
        for kind in vars(module).values():
            is_own = isinstance(kind, type) and kind.__module__ == module.__name__
            if is_own and "load_state_dict" in vars(kind):
                kind.load_state_dict = _keeping_rates(kind.load_state_dict)


def _keeping_rates(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def load_state_dict(self: Any, *args: Any, **keywords: Any) -> Any:
        built = {key: vars(self)[key] for key in ("base_lrs", "max_lrs") if key in vars(self)}
        result = original(self, *args, **keywords)
        if "base_lrs" in built and hasattr(self, "_last_lr"):
            rates = zip(self._last_lr, built["base_lrs"], self.base_lrs)  # noqa: B905
            self._last_lr = [
                last * (as_built / saved) if saved else last for last, as_built, saved in rates
            ]
        vars(self).update(built)
        return result

    return load_state_dict
