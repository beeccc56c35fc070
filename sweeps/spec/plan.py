"""From a submitted file to the plan of a sweep, or to every mistake in it."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from graphlib import CycleError

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec import (
    checks,
    earlier_trials,
    goal_checks,
    methods,
    pbt,
    torchrun,
    versus,
)
from depthsweep.sweeps.spec.document import decode, parse, walk
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.findings import Findings, spelling, suggest
from depthsweep.sweeps.spec.limits import MAX_NODES, MAX_SAMPLES, MAX_SPEC_BYTES
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.overrides import apply_override
from depthsweep.sweeps.spec.settings import read_settings
from depthsweep.sweeps.spec.space import Derived, Space, make_leaves
from depthsweep.sweeps.spec.space_reader import SpaceReader
from depthsweep.trainers import registry
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.interface import Params, Trainer
from depthsweep.trainers.script import command as macros


@dataclass(frozen=True)
class Plan:
    spec: Spec
    data: DataInfo | None
    trials: int | None
    """None when only time limits them."""
    warnings: list[str]
    samples: list[Params]
    """The first trials of a grid or a random search; random draws for the other methods."""


def make_plan(
    raw: bytes,
    *,
    datasets: Callable[[str], DataInfo],
    overrides: Sequence[str] = (),
    samples: int = 5,
    stored: bool = False,
) -> Plan:
    """Read and check a YAML or JSON spec. Raises `BadInput` with all its mistakes.

    `datasets` describes a data set or raises `DataError`. `overrides` are `KEY=VALUE` strings.
    `stored` is for the spec of a sweep that is being changed.
    """
    document = parse(decode(raw))
    if not isinstance(document.value, dict):
        what = "is empty" if document.value is None else "is not a mapping of keys to values"
        raise BadInput(Mistake("", f"the spec {what}; it starts like `dataset: digits`"))
    for override in overrides:
        apply_override(document, override)
    findings = Findings(document)
    spec, given_space = read_settings(findings)
    if findings.failed("version"):  # a newer format's keys are not mistakes
        raise BadInput(*(m for m in findings.mistakes if m.field == "version"))
    if not stored:
        torchrun.adopt(spec, findings)
        for mistake in macros.unknown_macros(spec.command or ()):
            findings.refuse(("command",), mistake)
    trainer = _find_trainer(spec, findings)
    data = _find_data(spec, trainer, datasets, findings)
    SpaceReader(trainer, findings, stored).read(spec, given_space)
    goal_checks.check(spec, trainer, findings)
    methods.check_sampler(spec, findings)
    pbt.check_settings(spec, findings)
    checks.check_settings(spec, data, findings)
    trials, drawn = None, list[Params]()
    if trainer:
        try:
            space = Space(spec, trainer, data)
            if not stored:
                methods.prefer_a_grid(space, findings)
            trials, drawn = _check_and_sample(space, samples, findings)
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            name = error.args[1][0]
            key = "expression" if isinstance(make_leaves(spec)[name], Derived) else "when"
            findings.refuse(("parameters", name, key), f"runs in a circle: {circle}")
        except BadInput:
            raise
        except Exception as error:  # a plug-in's code may raise anything
            findings.refuse(("parameters",), f"the trainer cannot check these: {error!r}")
    findings.raise_if_any()
    _check_stored_size(spec)
    return Plan(Spec.from_json(spec.to_json()), data, trials, findings.warnings, drawn)


def _find_trainer(spec: Spec, findings: Findings) -> Trainer | None:
    if any(map(findings.failed, ("trainer", "program", "command"))):
        return None
    if spec.is_script:
        field = "program" if spec.command is None else "command"
        if "trainer" in spec.model_fields_set:
            findings.refuse(("trainer",), f"cannot go with {field}; keep one")
    else:
        field, names = "trainer", registry.trainer_names()
        if (name := spelling(spec.trainer, names)) is None:
            findings.refuse((field,), f"unknown trainer; {suggest(spec.trainer, names)}")
            return None
        spec.trainer = name
    try:
        return spec.make_trainer()
    except Exception as error:  # a plug-in's code may raise anything
        findings.refuse((field,), first_line(error))
        return None


def _find_data(
    spec: Spec, trainer: Trainer | None, datasets: Callable[[str], DataInfo], findings: Findings
) -> DataInfo | None:
    if spec.dataset is None:
        if trainer and trainer.needs_data and not findings.failed("dataset"):
            findings.refuse(("dataset",), "is needed; write, for example, dataset: digits")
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
    findings.refuse(("dataset",), errors[0])
    return None


def _check_and_sample(
    space: Space, samples: int, findings: Findings
) -> tuple[int | None, list[Params]]:
    spec = space.spec
    trials = (pbt if spec.pbt else versus if spec.versus else checks).check_size(space, findings)
    checks.check_trials(space, findings)
    earlier_trials.check_tables(space, findings)
    drawn: list[Params] = []
    draws = Draws(space)
    while not findings.mistakes and len(drawn) < min(samples, MAX_SAMPLES, trials or MAX_SAMPLES):
        first = draws.take_first()
        if (point := first[1] if first else draws.take_next()) is None:
            break
        drawn.append(deepcopy(point.params))
    return trials, drawn


def _check_stored_size(spec: Spec) -> None:
    """What is stored must be accepted again, though it spells out shorthands and defaults."""
    stored = spec.to_json()
    if len(json.dumps(stored)) > MAX_SPEC_BYTES or len(list(walk(stored))) > MAX_NODES:
        limit = f"{MAX_SPEC_BYTES // 1024} KiB or {MAX_NODES:,} keys and values"
        raise BadInput(Mistake("", f"written out in full, the spec has more than {limit}"))
