"""Checks that the parts of a spec agree with each other and with the trainer."""

import math
import random
from collections.abc import Callable, Iterator
from itertools import product

from depthsweep.sweeps.spec.defaults import DEFAULTS_INDEX, varied
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_COMBINATIONS, MAX_TRIALS
from depthsweep.sweeps.spec.model import ADAPTIVE, Spec
from depthsweep.sweeps.spec.scalars import show
from depthsweep.sweeps.spec.space import ABSENT, Point, Space, Values
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Params

_CORNERS = 1_024


def check_settings(spec: Spec, data: DataInfo | None, diagnostics: Diagnostics) -> None:
    if spec.stopping and spec.method == "grid":
        diagnostics.warn(("early_terminate",), "pruned trials leave gaps in a grid's curves")
    if (rule := spec.early_terminate) and rule.s and rule.min_iter:
        diagnostics.warn(("early_terminate", "min_iter"), "is ignored beside s, as it is in W&B")
    if spec.warm_start and spec.method not in ADAPTIVE:
        diagnostics.warn(("warm_start",), f"{spec.method} learns nothing from results; use bayes")
    if not spec.is_script and not any(map(diagnostics.failed, ("program", "command"))):
        for key in ("environment", "config", "reseed", "shared"):
            if getattr(spec, key):
                diagnostics.refuse((key,), "is for a script, and there is no program or command")
    if spec.reseed and spec.folds:
        diagnostics.warn(
            ("reseed",), "is ignored beside folds, which must all divide the data alike"
        )
    if spec.patience and spec.method == "grid":
        diagnostics.warn(("patience",), "a grid that ends early has gaps; use method: auto")
    if spec.folds:
        _check_folds(spec, data, diagnostics)
    elif spec.early_terminate and spec.early_terminate.type == "folds":
        diagnostics.refuse(
            ("early_terminate",), "type: folds needs folds; write, for example, folds: 5"
        )
    processes, gpus = spec.resources.processes, spec.resources.gpus
    if processes and not spec.is_script and not diagnostics.failed("command"):
        diagnostics.refuse(
            ("resources", "processes"), "starts a script's ranks, and there is no script"
        )
    elif processes and processes > 1 and gpus != "auto" and 0 < gpus < 1:
        message = "is each rank's, and ranks cannot share a GPU; write 0, whole GPUs or auto"
        diagnostics.refuse(("resources", "gpus"), message)


def _check_folds(spec: Spec, data: DataInfo | None, diagnostics: Diagnostics) -> None:
    assert spec.folds
    if data and not spec.is_script:
        if data.sizes.get("val"):
            diagnostics.warn(("folds",), f"divide the training set, so {data.name}'s val is unused")
        if data.sizes.get("train", spec.folds) < spec.folds:
            diagnostics.refuse(("folds",), f"{data.name} has fewer training images than that")


def check_size(space: Space, diagnostics: Diagnostics) -> int | None:
    """Return the number of trials, or None if only time limits it."""
    spec = space.spec
    if diagnostics.failed("method"):
        return None
    remedy = "use method: auto" if "method" in spec.model_fields_set else "set run_cap for a search"
    if spec.search_method == "grid":
        for name, dimension in space.varied.items():
            if dimension.size is None:
                message = f"a grid cannot cover a real range; add a step, or {remedy}"
                diagnostics.refuse(space.field(name), message)
        if any(dimension.size is None for dimension in space.varied.values()):
            return None
        if space.points is None:
            message = f"more than {MAX_COMBINATIONS:,} combinations; use fewer, or {remedy}"
            diagnostics.refuse(("parameters",), message)
            return None
    size = sum(Draws(space).count())
    trials = min(size, spec.run_cap or math.inf)
    if spec.run_cap and spec.search_method == "grid" and spec.run_cap < size:
        diagnostics.warn(("run_cap",), f"only {spec.run_cap} of the grid's {size} trials will run")
    if spec.run_cap and spec.search_method != "grid" and spec.run_cap > size:
        diagnostics.warn(
            ("run_cap",), f"the space has only {size} points; the sweep ends after them"
        )
    if trials <= MAX_TRIALS:
        return int(trials)
    if spec.search_method == "grid":
        message = f"the grid has {size:,} trials, and a sweep may have {MAX_TRIALS:,}"
        diagnostics.refuse(("parameters",), message)
    elif not (
        spec.time_budget or diagnostics.failed("run_cap") or diagnostics.failed("time_budget")
    ):
        diagnostics.refuse(("run_cap",), "this search would not end; set run_cap or time_budget")
    return None


def check_trials(
    space: Space, diagnostics: Diagnostics, derived: Callable[[list[Params]], list[Params]]
) -> None:
    """Ask the trainer about every trial, or about the corners of a space too large for that.

    `derived` gives the further trials that the search's own may lead to.
    """
    spec, trainer = space.spec, space.trainer
    points = space.points
    if points is None or len(points) > MAX_TRIALS:
        points = [point for values in _corners(space) if (point := space.point(values))]
    if not points and (drawn := Draws(space).take_next()):  # `require` may leave only a sliver.
        points = [drawn]
    if not points and not space.undefined:
        if not diagnostics.failed("parameters"):
            diagnostics.refuse(
                ("require" if spec.require else "exclude",), "leaves no trial to run"
            )
        return
    trials = [point.params for point in [*points, *_first_points(space, diagnostics)]]
    trials += derived(trials)
    for path, why in space.undefined.items():
        diagnostics.refuse(path, why)
    raised: set[tuple[str, bool]] = set()
    for params in trials:
        for objection in trainer.objections(params, space.data):
            if (objection.parameter, objection.fatal) not in raised:
                raised.add((objection.parameter, objection.fatal))
                report = diagnostics.refuse if objection.fatal else diagnostics.warn
                report(space.field(objection.parameter), objection.message)
    if diagnostics.mistakes:
        return
    for name in space.leaves:
        if all(space.read(point.params, name) is ABSENT for point in points):
            diagnostics.warn(space.field(name), "has no effect in any trial")
    if spec.early_terminate and spec.stopping:
        lengths = [trainer.epochs(point.params) for point in points]
        longest = None if None in lengths else max(filter(None, lengths), default=None)
        if longest and not spec.early_terminate.checks_before(longest):
            message = f"no trial can be stopped, as its first check is not before epoch {longest}"
            diagnostics.warn(("early_terminate",), message)


def _first_points(space: Space, diagnostics: Diagnostics) -> Iterator[Point]:
    draws = Draws(space)
    for index, given in enumerate(space.spec.try_first):
        if (point := draws.first_point(index)) is None:
            diagnostics.refuse(
                ("try_first", index), f"{show(given)} is ruled out by exclude or require"
            )
        else:
            yield point
    is_written = any(entry.has_default for _, entry, _ in varied(space.spec.parameters))
    if DEFAULTS_INDEX not in space.spec.first_points():
        if is_written:
            why = "default is not used, since it would tune the alternatives unequally"
            diagnostics.warn(("parameters",), why)
    elif is_written and (point := draws.first_point(DEFAULTS_INDEX)):
        yield point
    elif is_written:
        why = "the defaults are ruled out by exclude or require, so they are not tried"
        diagnostics.warn(("parameters",), why)


def _corners(space: Space) -> Iterator[Values]:
    ends = {name: dimension.ends() for name, dimension in space.varied.items()}
    rng = random.Random(0)
    # A condition cuts the space, and so makes corners of its own.
    rules = [item for rule in space.spec.exclude for item in rule.items()]
    for name, match in rules + [item for axis in space.axes.values() for item in axis.when]:
        if dimension := space.varied.get(name):
            for value in match.values or (match.min, match.max):
                if dimension.position(value) is not None and value not in ends[name]:
                    ends[name].append(value)
    if math.prod(map(len, ends.values())) <= _CORNERS:
        yield from (dict(zip(ends, corner, strict=True)) for corner in product(*ends.values()))
    else:
        for index in range(max(map(len, ends.values()))):
            yield {name: values[index % len(values)] for name, values in ends.items()}
        for _ in range(_CORNERS):
            yield {name: rng.choice(values) for name, values in ends.items()}
    for _ in range(200):
        yield space.values_at({name: rng.random() for name in space.varied})
