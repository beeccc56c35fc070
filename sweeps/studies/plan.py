"""Turns a submitted file into the plan of a sweep, or reports every mistake in it."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from graphlib import CycleError

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec import (
    checks,
    earlier_trials,
    goal_checks,
    methods,
    torchrun,
)
from depthsweep.sweeps.spec.diagnostics import Diagnostics, spelling, suggest
from depthsweep.sweeps.spec.document import decode, parse, walk
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_NODES, MAX_SAMPLES, MAX_SPEC_BYTES
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.overrides import apply_override
from depthsweep.sweeps.spec.settings import read_settings
from depthsweep.sweeps.spec.space import Derived, Space, make_leaves
from depthsweep.sweeps.spec.space_reader import SpaceReader
from depthsweep.sweeps.studies import combinations
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_for
from depthsweep.trainers import registry
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.interface import Params, Trainer
from depthsweep.trainers.script import command as macros


@dataclass(frozen=True)
class SweepPlan:
    spec: Spec
    data: DataInfo | None
    trials: int | None
    """The number of trials, or None if only time limits it."""
    warnings: list[str]
    samples: list[Params]
    """The first trials of a grid or a random search; random draws for the other methods."""
    _: KW_ONLY
    as_grid: Spec | None = None
    """The spec as a grid, if it got `auto` for want of a `method`. It once meant that grid."""


def make_plan(
    raw: bytes,
    *,
    datasets: Callable[[str], DataInfo],
    overrides: Sequence[str] = (),
    samples: int = 5,
    stored: bool = False,
) -> SweepPlan:
    """Read and check a YAML or JSON spec. Raises `BadInput` with all its mistakes.

    `datasets` describes a data set or raises `DataError`. `overrides` are `KEY=VALUE` strings.
    `stored` is true for an existing sweep that is being changed, which keeps its command as it is.
    """
    document = parse(decode(raw))
    if not isinstance(document.value, dict):
        what = "is empty" if document.value is None else "is not a mapping of keys to values"
        raise BadInput(Mistake("", f"the spec {what}; it starts like `dataset: digits`"))
    for override in overrides:
        apply_override(document, override)
    diagnostics = Diagnostics(document)
    spec, given_space = read_settings(diagnostics)
    if diagnostics.failed("version"):  # a newer format's keys are not mistakes
        raise BadInput(*(m for m in diagnostics.mistakes if m.field == "version"))
    if why := study_for(spec).why_not(Capability.TRAINING):
        raise BadInput(Mistake("", why))
    if not stored or spec.method != "auto":
        spec.auto_picked = None
    if not stored:
        spec.found_defaults = None
        torchrun.adopt(spec, diagnostics)
        for mistake in macros.unknown_macros(spec.command or ()):
            diagnostics.refuse(("command",), mistake)
    trainer = _find_trainer(spec, diagnostics)
    data = _find_data(spec, trainer, datasets, diagnostics)
    SpaceReader(trainer, diagnostics).read(spec, given_space)
    goal_checks.check(spec, trainer, diagnostics)
    methods.check_sampler(spec, diagnostics)
    study_for(spec).check(diagnostics)
    combinations.check(spec, data, diagnostics)
    checks.check_settings(spec, data, diagnostics)
    trials, drawn = None, list[Params]()
    if trainer:
        try:
            space = Space(spec, trainer, data)
            if why := _why_auto_by_default(space, diagnostics):
                with_auto = [*overrides, "method=auto"]
                planned = make_plan(raw, datasets=datasets, overrides=with_auto, samples=samples)
                warning = f"method: not given, so it is auto, since {why}"
                return replace(planned, warnings=[warning, *planned.warnings], as_grid=spec)
            if stored:
                methods.leave_an_outgrown_grid(space)
            elif study_for(spec).auto_may_pick_grid:
                methods.prefer_a_grid(space, diagnostics)
            trials, drawn = _check_and_sample(space, samples, diagnostics)
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            name = error.args[1][0]
            key = "expression" if isinstance(make_leaves(spec)[name], Derived) else "when"
            diagnostics.refuse(("parameters", name, key), f"runs in a circle: {circle}")
        except BadInput:
            raise
        except Exception as error:  # a plug-in's code may raise anything
            diagnostics.refuse(("parameters",), f"the trainer cannot check these: {error!r}")
    diagnostics.raise_if_any()
    _check_stored_size(spec)
    return SweepPlan(Spec.from_json(spec.to_json()), data, trials, diagnostics.warnings, drawn)


def _why_auto_by_default(space: Space, diagnostics: Diagnostics) -> str | None:
    spec = space.spec
    if "method" in spec.model_fields_set or diagnostics.failed("method"):
        return None
    if not (spec.run_cap or spec.time_budget):  # Then `auto` would not end either.
        return None
    if not (spec.is_script or spec.has_validation(space.data)):  # Nothing could guide `auto`.
        return None
    # The arms of a spec with mistakes may be unknown.
    size = methods.grid_size(space) if diagnostics.mistakes else study_for(spec).grid_size(space)
    return methods.why_no_grid(spec, size)


def _find_trainer(spec: Spec, diagnostics: Diagnostics) -> Trainer | None:
    if any(map(diagnostics.failed, ("trainer", "program", "command"))):
        return None
    if spec.is_script:
        field = "program" if spec.command is None else "command"
        if "trainer" in spec.model_fields_set:
            diagnostics.refuse(("trainer",), f"cannot go with {field}; keep one")
    else:
        field, names = "trainer", registry.trainer_names()
        if (name := spelling(spec.trainer, names)) is None:
            diagnostics.refuse((field,), f"unknown trainer; {suggest(spec.trainer, names)}")
            return None
        spec.trainer = name
    try:
        return spec.make_trainer()
    except Exception as error:  # a plug-in's code may raise anything
        diagnostics.refuse((field,), first_line(error))
        return None


def _find_data(
    spec: Spec,
    trainer: Trainer | None,
    datasets: Callable[[str], DataInfo],
    diagnostics: Diagnostics,
) -> DataInfo | None:
    if spec.dataset is None:
        if trainer and trainer.needs_data and not diagnostics.failed("dataset"):
            diagnostics.refuse(("dataset",), "is needed; write, for example, dataset: digits")
        return None
    errors = []
    for name in dict.fromkeys((spec.dataset, spec.dataset.lower())):
        try:
            data = datasets(name)
        except DataError as error:
            errors.append(str(error))
        else:
            spec.dataset = data.name
            return data
    diagnostics.refuse(("dataset",), errors[0])
    return None


def _check_and_sample(
    space: Space, samples: int, diagnostics: Diagnostics
) -> tuple[int | None, list[Params]]:
    study = study_for(space.spec)
    trials = study.size(space, diagnostics)
    checks.check_trials(
        space, diagnostics, lambda searched: study.derived_trials(space, searched, diagnostics)
    )
    earlier_trials.check_tables(space, diagnostics)
    count = 0 if diagnostics.mistakes else min(samples, MAX_SAMPLES, trials or MAX_SAMPLES)
    return trials, first_trials(space, count)


def first_trials(space: Space, count: int) -> list[Params]:
    drawn: list[Params] = []
    draws = Draws(space)
    while len(drawn) < count:
        first = draws.take_first()
        if (point := first[1] if first else draws.take_next()) is None:
            break
        drawn.append(deepcopy(point.params))
    return drawn


def _check_stored_size(spec: Spec) -> None:
    """Refuse a spec whose stored form, which spells out everything, could not be read again."""
    stored = spec.to_json()
    if len(json.dumps(stored)) > MAX_SPEC_BYTES or len(list(walk(stored))) > MAX_NODES:
        limit = f"{MAX_SPEC_BYTES // 1024} KiB or {MAX_NODES:,} keys and values"
        raise BadInput(Mistake("", f"written out in full, the spec has more than {limit}"))
