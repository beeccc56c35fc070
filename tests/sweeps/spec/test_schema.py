"""The published schema and the manual agree with the code."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.schema import json_schema
from tests.sweeps.spec.planning import plan
from tests.sweeps.spec.test_properties import FULL

DOCS = Path(__file__).parents[3] / "docs"
MANUAL = (DOCS / "spec.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
def validator():
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.Draft202012Validator.check_schema(json_schema())
    return jsonschema.Draft202012Validator(json_schema())


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "spec.schema.json").read_text())
    refresh = "python -m depthsweep.sweeps.spec.schema > docs/spec.schema.json"
    assert published == json_schema(), f"run: {refresh}"


def test_the_manuals_examples_plan_as_it_says():
    assert [plan(text, "dataset=digits").trials for text in EXAMPLES] == [18, 40]


def test_the_manual_names_every_key():
    assert [key for key in Spec.model_fields if not re.search(f"`{key}[`.]", MANUAL)] == []


def test_the_schema_accepts_what_users_write_and_what_is_stored(validator):
    for text in [*EXAMPLES, FULL, "{project: p, metric: val_loss, exclude: {depth: 9}}"]:
        validator.validate(YAML(typ="safe", pure=True).load(text))
        validator.validate(plan(text, "dataset=digits").spec.to_json())


@pytest.mark.parametrize(
    "wrong",
    [
        {"sedes": 2},
        {"seeds": 0},
        {"method": "bays"},
        {"metric": {"goal": "maximum"}},
        {"parameters": {"lr": {"low": 1}}},
    ],
)
def test_the_schema_flags_mistakes(validator, wrong):
    assert not validator.is_valid(wrong)
