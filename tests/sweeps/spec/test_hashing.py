"""A spec keeps the digest that 36efc95 gave it, so `run` and idempotency keys find its sweep."""

import hashlib
import json

import pytest

from depthsweep.sweeps.spec.hashing import hashed_form
from tests.sweeps.spec.planning import plan

SCRIPT = "program: train.py\nparameters: {x: [1, 2], y: null, epochs: 8}\nmetric: loss\n"
SEARCH = "program: train.py\nparameters: {x: {min: 0.0, max: 1.0}, epochs: 8}\n"
# Each hash is of what that release's `Spec.to_json` gave.
RELEASED = {
    SCRIPT: "8526e7f8de5c5470",
    SCRIPT + "method: auto\nseeds: auto\nconfirm: {seeds: 4}": "2585d4c5bf8d4da6",
    SCRIPT + "versus: x\nresources: {processes: 2}\nenvironment: {}": "7a43693fcb7af748",
    SCRIPT + "folds: 3\nearly_terminate: median\nenvironment: {secrets: [KEY]}": "30abb3167bba9bf9",
    SEARCH + "method: pbt\nmetric: {name: loss, summary: best}": "8b023cf5474a6e30",
    SEARCH + "method: auto\nrun_cap: 9\nmetrics: [loss, size]\nconstraints: {t: {max: 5}}": (
        "ea30d93761df1a4d"
    ),
    SEARCH
    + "method: bayes\nrun_cap: 9\nwarm_start: [a1, {table: 'x,val_error'}]": "2cd2d6b2cd2cd1ed",
}


@pytest.mark.parametrize(("spec", "released"), RELEASED.items())
def test_a_spec_hashes_as_it_did(spec, released):
    text = json.dumps(hashed_form(plan(spec).spec), sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == released


@pytest.mark.parametrize(
    "change", ["reseed: true", "shared: [data]", "resources: {one_node: true}"]
)
def test_a_later_key_counts_once_it_is_used(change):
    assert hashed_form(plan(SCRIPT + change).spec) != hashed_form(plan(SCRIPT).spec)
