"""Seeded random specs: what is accepted can be trained, and the rest raises only `BadInput`."""

import json
import math
import random
from functools import cache

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import Distribution, ParameterSpec
from depthsweep.sweeps.spec.space import Space
from tests.sweeps.spec.planning import plan

ODD = [0, -1, 1, 2, 0.5, 1e-300, 5e-324, 1e99, 10**30, 1e308, True, None, "", "x", "1e3", [], {}]


def random_parameter(rng, declared):
    if declared.kind in ("choice", "bool"):
        return rng.choices(declared.choices or (True, False), k=2)
    pool = [1, 2, 5, 6, 9, 20, 64] if declared.kind == "int" else [0, 1e-4, 0.1, 0.5, 0.9, 1]

    def pick():
        return rng.choice(pool if rng.random() < 0.97 else ODD)

    low, high = sorted(rng.choices(pool, k=2))
    name = rng.choice(Distribution.__args__[2:])
    shape = {"mu": pick(), "sigma": pick()} if "normal" in name else {}
    shape |= {"a": pick(), "b": pick()} if "beta" in name else {}
    shape |= {"q": pick()} if name.startswith("q_") else {}
    return rng.choice(
        [
            pick(),
            [pick(), pick()],
            {"min": low, "max": high},
            {"min": low, "max": high, "step": pick()},
            {"distribution": name, "min": low, "max": high, **shape},
            {"distribution": name, **shape},
        ]
    )


def is_allowed(value, declared):
    if declared.kind == "choice":
        return value in declared.choices
    low = -math.inf if declared.low is None else declared.low
    high = math.inf if declared.high is None else declared.high
    return (
        type(value).__name__ == declared.kind
        and (value > low if declared.low_open else value >= low)
        and (value < high if declared.high_open else value <= high)
    )


def check_accepted_specs(seed, count):
    rng, accepted = random.Random(seed), 0
    declared = {parameter.name: parameter for parameter in Spec().make_trainer().parameters}
    for _ in range(count):
        names = rng.sample(sorted(declared), rng.randint(1, 3))
        parameters = {name: random_parameter(rng, declared[name]) for name in names}
        given = {"dataset": "digits", "method": "random", "run_cap": 9, "parameters": parameters}
        try:
            result = plan(given)
        except BadInput as error:
            assert "cannot check" not in str(error), given
            continue
        accepted += 1
        assert plan(result.spec.to_json()).spec == result.spec, given
        trainer = result.spec.make_trainer()
        # Straight from the space, since a search would skip what the trainer objects to.
        space = Space(result.spec, trainer, result.data)
        for _ in range(30):
            unit = {name: rng.choice([0, 1, rng.random()]) for name in space.varied}
            params = space.resolve(space.values_at(unit))
            assert all(is_allowed(value, declared[name]) for name, value in params.items()), given
            assert not any(o.fatal for o in trainer.objections(params, result.data)), given
    return accepted


def test_any_draw_of_an_accepted_spec_is_valid():
    assert check_accepted_specs(0, 200) > 50


FULL = """\
trainer: anything
method: random
run_cap: 5
time_budget: 1h30m
metric: {name: loss, goal: minimize, target: 0.1}
resources: {cpus: 1, gpus: auto}
early_terminate: {type: hyperband, min_iter: 2, eta: 3}
confirm: {top: 2, seeds: 3}
webhook: "http://localhost:1/a"
parameters:
  a: &a {values: [1, x], probabilities: [0.5, 0.5]}
  b: {distribution: q_log_normal, mu: 0, sigma: 0.2, q: 0.5, when: {a: [1]}}
  c: {parameters: {d: {min: 1, max: 3, step: 2}, e: *a}}
exclude:
  - {a: x, c.d: {min: 2}}
try_first: [{a: 1, b: 1}]
"""
PIECES = [bytes([c]) for c in b"[]{}:,&*!|>'\"%#?-\\\n\t \0\xff09"] + [
    *(b"<<: ", b"---\n", b"%YAML 1.7\n---\n", b"!!int ", b'"\\U', b"\xc2\x85", b"\xef\xbb\xbf")
]


def check_only_bad_input(raw):
    try:
        result = plan(raw, samples=2)
    except BadInput as error:
        assert error.mistakes and "cannot check" not in str(error), raw
        str(error).encode()
    else:
        stored = json.dumps(result.spec.to_json(), allow_nan=False)
        assert json.dumps(plan(stored.encode(), samples=0).spec.to_json()) == stored, raw


def damaged_bytes(rng):
    if rng.random() < 0.2:
        return rng.randbytes(rng.randrange(40))
    raw = bytearray(FULL.encode())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(raw)) if rng.random() < 0.9 else 0
        raw[at : at + rng.randrange(3)] = rng.choice(PIECES)
    return bytes(raw)


@cache
def stored_full():
    return json.dumps(plan(FULL).spec.to_json())


def damaged_values(rng):
    spec = json.loads(stored_full())
    keys = [*Spec.model_fields, *ParameterSpec.model_fields]
    keys = [key for key in keys if key not in ("program", "command")]
    holder = spec[rng.choice(["parameters", "exclude"])] if rng.random() < 0.6 else spec
    while holder:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not isinstance(holder[key], dict | list) or not holder[key] or rng.random() < 0.2:
            if isinstance(holder, dict) and rng.random() < 0.2:
                key = rng.choice(keys)
            holder[key] = rng.choice(ODD)
            break
        holder = holder[key]
    return json.dumps(spec).encode()


@pytest.mark.parametrize("damage", [damaged_bytes, damaged_values])
def test_arbitrary_input_raises_only_bad_input(damage):
    rng = random.Random(0)
    for _ in range(150):
        check_only_bad_input(damage(rng))
