"""What a spec's parts must agree on, with each other and with the trainer."""

import math
import random
from collections.abc import Iterator
from itertools import product

from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.findings import Findings
from depthsweep.sweeps.spec.limits import MAX_COMBINATIONS, MAX_TRIALS
from depthsweep.sweeps.spec.model import ADAPTIVE, AutoSeeds, Confirm, Spec
from depthsweep.sweeps.spec.scalars import show
from depthsweep.sweeps.spec.space import ABSENT, Point, Space, Values
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Params

_CORNERS = 1_024


def check_settings(spec: Spec, data: DataInfo | None, findings: Findings) -> None:
    if spec.stopping and spec.method == "grid":
        findings.warn(("early_terminate",), "pruned trials leave gaps in a grid's curves")
    if (rule := spec.early_terminate) and rule.s and rule.min_iter:
        findings.warn(("early_terminate", "min_iter"), "is ignored beside s, as it is in W&B")
    if spec.warm_start and spec.method not in ADAPTIVE:
        findings.warn(("warm_start",), f"{spec.method} learns nothing from results; use bayes")
    if not spec.is_script and not any(map(findings.failed, ("program", "command"))):
        for key in ("environment", "config", "reseed", "shared"):
            if getattr(spec, key):
                findings.refuse((key,), "is for a script, and there is no program or command")
    if spec.reseed and spec.folds:
        findings.warn(("reseed",), "is ignored beside folds, which must all divide the data alike")
    if spec.patience and spec.method == "grid":
        findings.warn(("patience",), "a grid that ends early has gaps; use method: auto")
    if spec.folds:
        _check_folds(spec, data, findings)
    race = isinstance(spec.seeds, AutoSeeds)
    # A stored spec spells out the default, so only another number shows that it was meant.
    if spec.confirm and spec.confirm.top != Confirm().top and (race or spec.versus):
        whose = (
            "a race's winner, and seeds.top is how many race" if race else "each search's winner"
        )
        findings.warn(("confirm", "top"), f"is ignored; the rerun is of {whose}")
    processes, gpus = spec.resources.processes, spec.resources.gpus
    if processes and not spec.is_script and not findings.failed("command"):
        findings.refuse(
            ("resources", "processes"), "starts a script's ranks, and there is no script"
        )
    elif processes and processes > 1 and gpus != "auto" and 0 < gpus < 1:
        message = "is each rank's, and ranks cannot share a GPU; write 0, whole GPUs or auto"
        findings.refuse(("resources", "gpus"), message)
    has_validation = spec.validation or spec.folds or (data and data.sizes.get("val"))
    if not has_validation and not spec.is_script:
        selecting = {
            f"method: {spec.method}": spec.method != "grid",
            "early_terminate": spec.early_terminate and spec.stopping,
            "metrics": spec.metrics,
            "constraints": spec.constraints,
            "patience": spec.patience,
            "confirm": spec.confirm,
            "versus": spec.versus,
            "seeds: auto": race,
            "metric.target": spec.metric.target is not None,
        }
        if needs := [name for name, used in selecting.items() if used]:
            message = f"0 leaves no validation data, which is needed by {' and '.join(needs)}"
            findings.refuse(("validation",), message)


def _check_folds(spec: Spec, data: DataInfo | None, findings: Findings) -> None:
    assert spec.folds
    if spec.seeds != 1:
        findings.refuse(("seeds",), "cannot go with folds, which are a trial's replicates")
    if spec.confirm:
        if "seeds" in spec.confirm.model_fields_set and spec.confirm.seeds != spec.folds:
            findings.warn(("confirm", "seeds"), "is ignored; a rerun has one seed for each fold")
        spec.confirm.seeds = spec.folds
    if data and not spec.is_script:
        if data.sizes.get("val"):
            findings.warn(("folds",), f"divide the training set, so {data.name}'s val is unused")
        if data.sizes.get("train", spec.folds) < spec.folds:
            findings.refuse(("folds",), f"{data.name} has fewer training images than that")


def check_size(space: Space, findings: Findings) -> int | None:
    """The number of trials; None if only time limits it."""
    spec = space.spec
    if findings.failed("method"):
        return None
    if spec.method == "grid":
        if isinstance(spec.seeds, AutoSeeds) and spec.seeds.top:
            findings.warn(("seeds", "top"), "is ignored; every trial of a grid races")
        for name, dimension in space.varied.items():
            if dimension.size is None:
                message = "a grid cannot cover a real range; add a step, or use method: random"
                findings.refuse(space.field(name), message)
        if any(dimension.size is None for dimension in space.varied.values()):
            return None
        if space.points is None:
            message = f"more than {MAX_COMBINATIONS:,} combinations; use fewer, or method: random"
            findings.refuse(("parameters",), message)
            return None
    size = sum(Draws(space).count())
    trials = min(size, spec.run_cap or math.inf)
    if spec.run_cap and spec.method == "grid" and spec.run_cap < size:
        findings.warn(("run_cap",), f"only {spec.run_cap} of the grid's {size} trials will run")
    if spec.run_cap and spec.method != "grid" and spec.run_cap > size:
        findings.warn(("run_cap",), f"the space has only {size} points; the sweep ends after them")
    if trials <= MAX_TRIALS:
        return int(trials)
    if spec.method == "grid":
        message = f"the grid has {size:,} trials, and a sweep may have {MAX_TRIALS:,}"
        findings.refuse(("parameters",), message)
    elif not (spec.time_budget or findings.failed("run_cap") or findings.failed("time_budget")):
        findings.refuse(("run_cap",), "this search would not end; set run_cap or time_budget")
    return None


def check_trials(space: Space, findings: Findings) -> None:
    """Ask the trainer about every trial, or about the corners of a space too large for that."""
    spec, trainer = space.spec, space.trainer
    points = space.points
    if points is None or len(points) > MAX_TRIALS:
        points = [point for values in _corners(space) if (point := space.point(values))]
    if not points and (drawn := Draws(space).take_next()):  # `require` may leave only a sliver.
        points = [drawn]
    if not points and not space.undefined:
        if not findings.failed("parameters"):
            findings.refuse(("require" if spec.require else "exclude",), "leaves no trial to run")
        return
    trials = [point.params for point in [*points, *_first_points(space, findings)]]
    if spec.confirm and spec.confirm.set:
        trials += _reruns(space, trials, findings)
    for path, why in space.undefined.items():
        findings.refuse(path, why)
    raised: set[tuple[str, bool]] = set()
    for params in trials:
        for objection in trainer.objections(params, space.data):
            if (objection.parameter, objection.fatal) not in raised:
                raised.add((objection.parameter, objection.fatal))
                report = findings.refuse if objection.fatal else findings.warn
                report(space.field(objection.parameter), objection.message)
    if findings.mistakes:
        return
    for name in space.leaves:
        if all(space.read(point.params, name) is ABSENT for point in points):
            findings.warn(space.field(name), "has no effect in any trial")
    if spec.early_terminate and spec.stopping:
        lengths = [trainer.epochs(point.params) for point in points]
        longest = None if None in lengths else max(filter(None, lengths), default=None)
        if longest and not spec.early_terminate.checks_before(longest):
            message = f"no trial can be stopped, as its first check is not before epoch {longest}"
            findings.warn(("early_terminate",), message)


def _reruns(space: Space, trials: list[Params], findings: Findings) -> list[Params]:
    assert space.spec.confirm
    deciding = {name for leaf in space.leaves.values() for name, _ in leaf.when}
    for name in sorted(deciding & space.spec.confirm.set.keys()):
        message = "decides which other parameters a trial has, so a rerun cannot change it"
        findings.refuse(("confirm", "set", name), message)
    reruns = list(map(space.rerun_of, trials))
    if None in reruns and not space.undefined:
        ruled_out = show(space.values_of(trials[reruns.index(None)], space.varied))
        message = f"exclude or require would rule out the rerun of {ruled_out}"
        findings.refuse(("confirm", "set"), message)
    return [params for params in reruns if params is not None]


def _first_points(space: Space, findings: Findings) -> Iterator[Point]:
    draws = Draws(space)
    for index, given in enumerate(space.spec.try_first):
        if (point := draws.first_point(index)) is None:
            findings.refuse(
                ("try_first", index), f"{show(given)} is ruled out by exclude or require"
            )
        else:
            yield point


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
