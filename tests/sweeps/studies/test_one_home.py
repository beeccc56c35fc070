"""Only `sweeps/studies/` and the spec's model ask which kind of study a sweep is."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
HOMES = (
    *("sweeps/studies/", "sweeps/spec/model.py", "sweeps/spec/hashing.py"),
    *("sweeps/ledger/migrations/", "service/runtime/ab.py"),
)
"""A migration reads the specs of an earlier release. `ab` writes two variants into its spec."""
KEYS = {"pbt", "versus", "confirm", "variants"}


def classes_of_studies():
    """The sections of a spec that choose a study, and every subclass of `Study`."""
    modules = (ast.parse(path.read_text()) for path in ROOT.glob("sweeps/studies/**/*.py"))
    classes = (node for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    studies = {
        node.name for node in classes if any(ast.unparse(b).endswith("Study") for b in node.bases)
    }
    return studies | {"AutoSeeds", "Confirm", "Pbt", "Versus"}


CLASSES = classes_of_studies()


def is_a_spec(node):
    return "spec" in ast.unparse(node).lower()


def asks_for_the_kind(node):
    match node:
        case ast.Attribute(value=owner, attr=key) | ast.Subscript(owner, ast.Constant(key)):
            return key in KEYS and is_a_spec(owner)
        case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(key), *_]):
            return key in KEYS and is_a_spec(owner)
        case ast.Call(ast.Name("isinstance"), [value, classes]):
            named = {name.id for name in ast.walk(classes) if isinstance(name, ast.Name)}
            return bool(named & CLASSES) or ast.unparse(value).endswith((".seeds", "['seeds']"))
        case ast.Compare() | ast.MatchValue():
            texts = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
            return "pbt" in texts or bool(texts & KEYS and is_a_spec(node))
    return False


def questions_in(source):
    return [node for node in ast.walk(ast.parse(source)) if asks_for_the_kind(node)]


@pytest.mark.parametrize(
    "source",
    [
        "spec.confirm and spec.confirm.set",
        "spec_of(sweep).pbt",
        "sweep.spec.get('versus')",
        "sweep.spec['confirm']",
        "'versus' in sweep.spec",
        "method in ('grid', 'pbt')",
        "isinstance(spec.seeds, int)",
        "isinstance(seeds, AutoSeeds)",
        "isinstance(study, RerunningStudy)",
    ],
)
def test_each_way_to_ask_is_noticed(source):
    assert questions_in(source)


def test_no_template_asks():
    keys = "|".join(KEYS)
    question = re.compile(rf"""spec(\.|\.get\(["']|\[["'])({keys})\b|seeds is |["']pbt["']""")
    paths = [path for folder in ("service", "sweeps") for path in ROOT.glob(f"{folder}/**/*.html")]
    assert paths and question.search("{% if spec.seeds is mapping %}")
    assert not [path.name for path in paths if question.search(path.read_text())]


def test_no_other_module_asks():
    paths = [path for folder in ("service", "sweeps") for path in ROOT.glob(f"{folder}/**/*.py")]
    names = [path.relative_to(ROOT).as_posix() for path in paths]
    assert "sweeps/driver/conductor.py" in names
    assert not [
        f"{name}:{node.lineno}: {ast.unparse(node)}"
        for name in names
        if not name.startswith(HOMES)
        for node in questions_in((ROOT / name).read_text())
    ]
