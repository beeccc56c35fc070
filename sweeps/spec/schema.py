"""The JSON Schema of what users write, for editors.

`python -m depthsweep.sweeps.spec.schema > docs/spec.schema.json` refreshes the published copy.
"""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.settings import IGNORED, SHORTHAND


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Pydantic would read the fields' docstrings at import, for a tenth of a second."""
        described = super().model_schema(schema)
        for name, text in _field_docstrings(schema["cls"]).items():
            described["properties"][name].setdefault("description", text)
        return described


@cache
def _field_docstrings(model: type) -> dict[str, str]:
    found = {}
    for section in reversed(model.__mro__[: model.__mro__.index(Section)]):
        definition = ast.parse(inspect.getsource(section)).body[0]
        assert isinstance(definition, ast.ClassDef)
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def json_schema() -> dict[str, Any]:
    schema = Spec.model_json_schema(schema_generator=_Untitled)
    definitions, properties = schema["$defs"], schema["properties"]
    for model, keys in IGNORED.items():
        section = definitions.get(model.__name__, schema)["properties"]
        section |= {key: {"description": "Accepted and ignored."} for key in keys}
    definitions["Match"]["properties"]["value"] = {}
    # The shorthands, which the models expand before they validate.
    for name in ("ParameterSpec", "Match"):
        definitions[name]["type"] = ["object", "array", "string", "number", "boolean", "null"]
    for key in SHORTHAND:
        properties[key] = {"anyOf": [properties[key], {"type": "string"}]}
    goals = properties["metrics"]["anyOf"][0]
    goals["items"] = {"anyOf": [goals["items"], {"type": "string"}]}
    for key in ("exclude", "require", "try_first"):
        properties[key] = {"anyOf": [properties[key], properties[key]["items"]]}
    properties["command"]["anyOf"][0]["items"] = {"type": ["string", "number", "boolean"]}
    return {"$schema": _Untitled.schema_dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
