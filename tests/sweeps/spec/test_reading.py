"""Files as people save them give the clean file's result, or a message that names the cause."""

import json

import pytest

from tests.sweeps.spec.planning import anything, built_in, drawn, mistake, mistakes, plan

CLEAN = """\
name: Größe
dataset: digits
method: random
run_cap: 4
metric: {name: val_loss, goal: minimize}
parameters:
  arch: [sresnet, resnet]
  lr: {distribution: log_uniform_values, min: 1e-6, max: 1e-2}
  weight_decay: 1e-3
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_endings(encoding, ending):
    assert plan(CLEAN.replace("\n", ending).encode(encoding)) == plan(CLEAN)


def test_text_pasted_from_a_web_page():
    assert plan(CLEAN.replace(" ", "\N{NO-BREAK SPACE}")) == plan(CLEAN)


def test_an_empty_name_is_no_name():
    assert plan(CLEAN, "name=''").spec.name is None


def test_letter_case_of_keys_and_names():
    assert plan(CLEAN.upper().replace("GRÖSSE", "Größe")) == plan(CLEAN)
    assert plan(CLEAN.replace("run_cap", "runCap").replace("t_d", "t-d")) == plan(CLEAN)


def test_a_free_trainer_keeps_the_case_of_its_names():
    assert plan(anything("LR: Fast, lr: 2")).samples == [{"LR": "Fast", "lr": 2}]


@pytest.mark.parametrize("style", [{"indent": "\t"}, {"separators": (",", ":")}])
def test_json(style):
    spec = plan(CLEAN, "description=a/b 🙂").spec
    assert plan(json.dumps(spec.to_json(), **style).encode()).spec == spec
    assert spec.description == "a/b 🙂"


def test_exponents_are_numbers():
    parameters = plan(CLEAN).spec.parameters
    assert (parameters["weight_decay"].value, parameters["lr"].min) == (0.001, 0.000001)
    assert drawn(anything("x: [1e-3, 1E3, 1_000, 0x10, '1e-3']"), "x") == [
        *(0.001, 1000.0, 1000, 16, "1e-3")
    ]


def test_text_that_yaml_loaders_convert_stays_text():
    spec = anything("1.10: [2026-01-01, 1_0, 0b1, 12e45678, =, ! 12]")
    texts = ["2026-01-01", "1_0", "0b1", "12e45678", "=", "12"]
    assert [params["1.10"] for params in plan(spec, samples=6).samples] == texts


def test_a_wrong_alias_is_reported_at_its_own_line():
    found = mistake("name: &n deep\ndataset: digits\nparameters:\n  depth:\n  - 8\n  - *n")
    assert (found.field, found.line) == ("parameters.depth", 6)


def test_quoted_numbers_are_numbers_where_one_is_due():
    quoted = plan(built_in("lr: '1e-3', depth: {min: '6', max: '8.0'}", "seeds: '2'"))
    assert quoted == plan(built_in("lr: 1e-3, depth: {min: 6, max: 8}", "seeds: 2"))


@pytest.mark.parametrize("text", ["1.10", "007", "12e45678", "1e3", "true", "2026-01-01"])
def test_text_stays_as_typed(text):
    spec = plan(built_in(more=f"Name: {text}\nwarm_start: {text}")).spec
    assert spec.name == spec.warm_start == text
    assert plan(built_in(), f"name={text}").spec.name == text


@pytest.mark.parametrize(
    "text",
    [
        "seeds: 2\ndataset: digits\nseeds: 3",
        '{"seeds": 2,\n"dataset": "digits",\n"seeds": 3}',
        "seeds: 2\ndataset: digits\nSeeds: 3",
        "Seeds: 2\ndataset: digits\nseeds: 3",
    ],
)
def test_a_key_given_twice_names_both_lines(text):
    found = mistake(text)
    assert (found.field, found.line) == ("seeds", 3)
    assert "lines 1 and 3" in found.message


def test_anchors_and_merges():
    spec = """
        trainer: anything
        parameters:
          a: &range {min: 1, max: 2}
          b: {<<: *range, max: 3}
          c: *range
    """
    assert plan(spec).trials == 2 * 3 * 2
    assert plan(spec, "parameters.a.max=4").trials == 4 * 3 * 2


def test_the_first_of_two_merge_keys_wins():
    spec = anything("a: &a {min: 1, max: 2}, b: &b {min: 0, max: 9}, c: {<<: *a, <<: *b}")
    assert plan(spec).trials == 2 * 10 * 2


def test_all_mistakes_come_at_once_with_lines_and_suggestions():
    found = mistakes("""
        dataset: digitz
        method: bays
        sedes: 3
        metric: {name: test_error, goal: maximum}
        parameters:
          deph: [10, 20]
          arch:
            - resnet
            - plane
          p_s: {min: 0.9, max: 0.1}
          batch_size: 1
          lr: {low: 0.1, max: 1}
    """)
    expected = [
        ("dataset", 1, "digitz"),
        ("method", 2, "did you mean 'bayes'?"),
        ("sedes", 3, "did you mean 'seeds'?"),
        ("metric.goal", 4, "did you mean 'maximize'?"),
        ("metric.name", 4, "select on test data"),
        ("parameters.deph", 6, "did you mean 'depth'?"),
        ("parameters.arch", 9, "did you mean 'plain'?"),
        ("parameters.p_s", 10, "write min: 0.1, max: 0.9"),
        ("parameters.batch_size", 11, "batch normalisation"),
        ("parameters.lr.low", 12, "did you mean 'min'?"),
    ]
    assert [(m.field, m.line) for m in found] == [(field, line) for field, line, _ in expected]
    for one, (_, _, words) in zip(found, expected, strict=True):
        assert words in one.message


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("# nothing\n", "is empty", None),
        ("```yaml\ndataset: digits\n```", "backticks", 1),
        ("dataset: digits\n// note\nseeds: 2", "comments with #", 3),
        ("sweep.yaml", "not a mapping", None),
        ("dataset: digits\nparameters:\n\tlr: 1", "not tabs", 3),
        ("dataset: digits\nname: [a\nseeds: 2", "from line 2", 3),
        ("dataset: digits\n---\ndataset: usps", "second document", 2),
        ("dataset: digits\nname: é".encode("cp1252"), "save it as UTF-8", 2),
        ("dataset: digits\nname: \x01", "control character", 2),
        ('dataset: digits\nname: "\\0"', "NUL", 2),
        ('dataset: digits\nname: "\\ud83d"', "surrogate", 2),
        ("dataset: !!python/name:os.name ''", "not supported", 1),
        ("a: &a [*a]", "no finished &a", 1),
        (anything("x: .nan"), "not a finite number", 3),
        (anything("x: [0,001, 0.1]"), "decimals with a point", 3),
        ("dataset: digits\nparameters:\n  lr: 0,003", "decimals with a point", 3),
        ("trainer: anything\nparameters:\n  x:\n", "indentation", 3),
        (built_in("depth:10"), "space after the colon", 2),
        (built_in(more="version: 2\nnovelty: 1"), "upgrade", 3),
    ],
)
def test_unreadable_files_name_the_cause(text, words, line):
    found = mistake(text)
    assert words in found.message
    assert found.line == line


def test_overrides():
    changes = ["SEEDS=3", "parameters.arch=[plain]", "parameters.lr.max=0.1", "resources.gpus=0.5"]
    spec = plan(CLEAN, *changes, "parameters.depth=20", "metric=null", "time_budget=1h").spec
    assert (spec.seeds, spec.resources.gpus, spec.time_budget) == (3, 0.5, 3600)
    assert (spec.parameters["lr"].min, spec.parameters["lr"].max) == (1e-6, 0.1)
    assert (spec.parameters["arch"].values, spec.parameters["depth"].value) == (["plain"], 20)
    assert spec.metric.name == "val_error"


def test_overrides_reach_nested_and_dotted_names():
    spec = anything("opt: {parameters: {lr: 1, beta: 2}}, a.b: 3")
    assert plan(spec, "parameters.opt.lr=5", "parameters.a.b=6").samples == [
        {"opt": {"lr": 5, "beta": 2}, "a.b": 6}
    ]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seeds", "KEY=VALUE"),
        ("run_cap=0", "1"),
        ("parameters.arch=[a", "not valid YAML"),
        ("parameters.arch.min=1", "not a mapping"),
        ("parameters.weight_decay=0.1,0.2", "[brackets]"),
        ("lr=0.1", "parameters.lr"),
    ],
)
def test_a_wrong_override_blames_no_line_of_the_file(override, words):
    found = mistake(CLEAN, override)
    assert words in found.message
    assert (found.field, found.line) == (override.partition("=")[0], None)


def block(text):
    return f"trainer: anything\nmetric: loss\nparameters:\n  a: {text}\n"


@pytest.mark.parametrize(
    "text", ["{values: [(1,2),(3,4)]}", "[(1, 2, 3)]", "[Conv(3,3), none]", "{value: [(1,2)]}"]
)
def test_tuples_that_yaml_cuts_up_are_refused(text):
    found = mistakes(block(text))[0]
    assert (found.field, found.line) == ("parameters.a", 4)
    assert "cut off at a comma" in found.message


@pytest.mark.parametrize(
    "text",
    [
        "1e-3, 1e-4",
        "16 32",
        "[16 32]",
        "-1;1",
        "adam, sgd",
        "\n    -0.1\n    -0.2",
        "\n    -a\n    -b",
    ],
)
def test_a_list_that_became_one_text_draws_a_warning(text):
    (warning,) = plan(block(text)).warnings
    assert "lists in [brackets]" in warning


@pytest.mark.parametrize(
    "text", ['"16 32"', '["(1,2)", "(3"]', "(1,2)", "[[1, 2]]", "-0.1", "a cat", "1.2.3", "--x --y"]
)
def test_what_is_plainly_meant_draws_none(text):
    assert plan(block(text)).warnings == []
