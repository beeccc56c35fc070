"""Plans for the spec and search tests, against the built-in trainer and one that takes anything."""

import json
import textwrap

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.studies.plan import make_plan
from depthsweep.trainers import registry
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.interface import Trainer

DIGITS = DataInfo(
    name="digits",
    shape=[1, 8, 8],
    classes=list("0123456789"),
    sizes={"train": 1437, "test": 360},
    fingerprint="f" * 16,
)


class Anything(Trainer):
    def start(self, params, context):
        raise AssertionError("planning must not train")


def install(monkeypatch, **trainers):
    find, names = registry.find_trainer, registry.trainer_names()
    monkeypatch.setattr(registry, "find_trainer", lambda name: trainers.get(name) or find(name))
    monkeypatch.setattr(registry, "trainer_names", lambda: [*names, *trainers])


def datasets(name):
    if name != "digits":
        raise DataError(f"no data set is named {name}")
    return DIGITS


def plan(spec, *overrides, samples=5):
    if isinstance(spec, dict):
        spec = json.dumps(spec)
    raw = spec if isinstance(spec, bytes) else textwrap.dedent(spec).lstrip("\n").encode()
    return make_plan(raw, datasets=datasets, overrides=overrides, samples=samples)


def mistakes(spec, *overrides):
    with pytest.raises(BadInput) as caught:
        plan(spec, *overrides)
    return list(caught.value.mistakes)


def mistake(spec, *overrides):
    (only,) = mistakes(spec, *overrides)
    return only


def built_in(parameters="", more=""):
    return f"dataset: digits\nparameters: {{{parameters}}}\n{more}"


def anything(parameters="", more=""):
    return f"trainer: anything\nmetric: loss\nparameters: {{{parameters}}}\n{more}"


def drawn(spec, name, count=1000):
    return [params[name] for params in plan(spec, samples=count).samples]


RANDOM = "method: random\nrun_cap: 1000\n"
