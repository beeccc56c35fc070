"""Stored specs and draws take today's form, so that no reader needs to know an earlier one.

A migration must do the same in every later release, so this one uses none of the spec's code.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import takewhile
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"
Json = dict[str, Any]

# Earlier releases stored these keys only if they had other values than these.
_TOP_LEVEL: Json = {
    **dict.fromkeys(["config", "environment", "auto_picked", "sampler", "pbt", "metrics"]),
    **dict.fromkeys(["folds", "patience", "versus", "variants", "margin"]),
    **{"shared": [], "reseed": False, "constraints": {}, "require": []},
    **{"find_defaults": True, "found_defaults": None},
}
_METRIC: Json = {
    **dict.fromkeys(["summary", "window", "step", "expression", "file", "runs", "pattern"]),
    **{"test": None, "on_test_data": False},
}
_SECTIONS: dict[str, Json] = {
    "metric": _METRIC,
    "resources": {"processes": None, "one_node": False},
    "confirm": {"set": {}, "winner_seeds": 0, "defaults": False},  # No winner was rerun twice.
    "seeds": {"top": None},
    "versus": {"margin": None},
    "environment": {
        **dict.fromkeys(["requirements", "project", "conda", "extras", "groups", "python"]),
        **{"variables": {}, "secrets": []},
    },
}


def upgrade() -> None:
    connection, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(connection, only=["sweeps", "trials"])
    sweeps, trials = metadata.tables["sweeps"], metadata.tables["trials"]
    query = sa.select(sweeps.c.id, sweeps.c.spec, sweeps.c.warnings, sweeps.c.amendments)
    for sweep in connection.execute(query).all():
        spec = upgraded_spec(sweep.spec, sweep.warnings)
        connection.execute(sweeps.update().filter_by(id=sweep.id).values(spec=spec))
        # Points that were added by steering have always been marked.
        points = spec.get("try_first") or []
        added = sum(len(one["new"]) for one in sweep.amendments or () if one["key"] == "try_first")
        if points := points[: len(points) - added]:
            _mark_first_points(connection, trials, sweep.id, points)


def upgraded_spec(stored: Json, warnings: list[str]) -> Json:
    spec = _filled(stored, _TOP_LEVEL)
    for key, defaults in _SECTIONS.items():
        if isinstance(spec.get(key), dict):
            spec[key] = _filled(spec[key], defaults)
    if spec["metrics"]:
        spec["metrics"] = [_filled(goal, _METRIC) for goal in spec["metrics"]]
    # This warning is the only trace of a `method: auto` that was stored as `grid`.
    if any(warning.startswith("method: auto picked grid") for warning in warnings):
        spec |= {"method": "auto", "auto_picked": "grid"}
    elif spec.get("method") == "auto" and spec["metrics"] and not spec.get("early_terminate"):
        # Under several goals, `auto` stopped no trial.
        spec["early_terminate"] = dict.fromkeys(["min_iter", "max_iter", "s"]) | {
            "type": "none",
            "eta": 3.0,
        }
    elif spec.get("method") == "grid" and "parameters" in spec:
        spec["parameters"] = _with_steps_for_q(spec["parameters"])
    return spec


def _filled(section: Json, defaults: Json) -> Json:
    return section | {key: value for key, value in defaults.items() if key not in section}


def _with_steps_for_q(parameters: Json) -> Json:
    """On a grid, `q` once meant the multiples of q. It now counts from `min`, as it does in W&B.

    Where the two differ, the range is rewritten with the `step` that gives the same values.
    """
    rewritten = dict(parameters)
    for name, entry in parameters.items():
        if "parameters" in entry:
            rewritten[name] = entry | {"parameters": _with_steps_for_q(entry["parameters"])}
        elif entry.get("distribution") in ("uniform", "q_uniform") and entry.get("q"):
            low, high, q = (Fraction(str(entry[key])) for key in ("min", "max", "q"))
            first = math.floor(low / q + Fraction(1, 2)) * q
            last = math.ceil(high / q - Fraction(1, 2)) * q
            if low == high:
                first = last = round(low / q) * q
            if (first, last) != (low, low + (high - low) // q * q):
                number = type(entry["q"])
                rewritten[name] = {key: value for key, value in entry.items() if key != "q"} | {
                    "distribution": "int_uniform" if number is int else "uniform",
                    "min": number(first),
                    "max": number(last),
                    "step": entry["q"],
                }
    return rewritten


def _mark_first_points(
    connection: sa.Connection, trials: sa.Table, sweep_id: str, points: list[Json]
) -> None:
    """The first release ran the points of `try_first` first, but did not mark their trials."""
    query = sa.select(trials.c.number, trials.c.params, trials.c.draw).order_by(trials.c.number)
    query = query.where(trials.c.sweep_id == sweep_id, trials.c.confirms.is_(None))
    rows = connection.execute(query.limit(len(points))).all()
    leading = list(takewhile(lambda trial: not trial.draw.keys() & {"first", "unit"}, rows))
    for index, point in enumerate(points):
        # A point that repeated an earlier one got no trial.
        if leading and _agrees(leading[0].params, point):
            trial = leading.pop(0)
            change = trials.update().filter_by(sweep_id=sweep_id, number=trial.number)
            connection.execute(change.values(draw=trial.draw | {"first": index}))


def _agrees(params: Json, point: Json) -> bool:
    """A parameter that has no effect in a trial is absent from it, and so agrees with any value."""
    values = dict(_by_dotted_name(params))
    return all(values.get(name, value) == value for name, value in point.items())


def _by_dotted_name(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        yield prefix + name, value
        if isinstance(value, dict):
            yield from _by_dotted_name(value, f"{prefix}{name}.")
