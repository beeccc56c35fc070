"""Each value reaches the script as it is recorded, or the sweep says that it did not.

tests/frameworks/test_parsers.py has the parsers that are not installed here.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.plan import make_plan
from depthsweep.sweeps.studies.results import effects
from tests.support.swept_project import SweptProject, constants, sweeper, write

CASES = Path(__file__).parents[1] / "cases"
PARSER = "import argparse, json, sys\np = argparse.ArgumentParser(); add = p.add_argument\n"
START = ["${interpreter}", "${program}"]


@pytest.fixture
def swept(rig, tmp_path):
    return sweeper(rig, tmp_path / "project")


@pytest.fixture
def case(rig, tmp_path):
    def run(name, *overrides):
        folder = shutil.copytree(CASES / name, tmp_path / name, dirs_exist_ok=True)
        return SweptProject(rig, folder, overrides)

    return run


@pytest.mark.parametrize(
    ("name", "macro", "effect"),
    [
        ("argparse-type-bool", "${args}", 0.5),
        ("false-flag", "${args}", -0.5),
        ("false-flag", "${args_no_boolean_flags}", -0.5),
        ("false-flag", "${args_negated_flags}", -0.5),
    ],
)
def test_a_false_value_has_its_effect(case, name, macro, effect):
    done = case(name, f"command={json.dumps([*START, macro])}", "seeds=1", "parameters.lr=0.1")
    (on,), (off,) = done.losses()
    assert on - off == pytest.approx(effect, abs=0.05)


def test_an_effect_that_is_the_same_on_all_seeds_is_stated(case):
    done = case("false-flag")
    (effect,) = (e for e in effects(done.sweep, done.trials).effects if e.parameter == "augment")
    assert (effect.a, effect.difference, effect.verdict) == (
        False,
        pytest.approx(0.5),
        "b is better",
    )
    assert re.search(r"is 0\.50* ± \S+ lower with augment=true than with augment=f", done.finding)


def test_a_list_becomes_several_arguments(case):
    assert case("nargs-list").losses() == [[1 / 128], [1 / 96]]


OPTIONS = [
    ("'--on', action='store_true'", "on", True, True),
    ("'--off', action='store_true'", "off", False, False),
    ("'--unset', action='store_true', default=None", "unset", False, None),
    ("'--more', action='append', default=['a']", "more", "b", ["a", "b"]),
    ("'--norm', default='bn', choices=['bn', 'none']", "norm", None, "none"),
    ("'--no-cache', dest='cache', action='store_false'", "cache", False, False),
    ("'--no-tie', dest='tie', action='store_false'", "no_tie", False, True),
    ("'--no-cuda', action='store_true'", "cuda", False, True),
    ("'--shuffle', action='store_false'", "shuffle", True, True),
    ("'--amp', action=argparse.BooleanOptionalAction, default=True", "amp", False, False),
    ("'--bias', type=bool, default=True", "bias", False, False),
    ("'--quoted', type=bool, default=True", "quoted", "false", False),
    ("'--untyped', default=True", "untyped", False, ""),
    ("'--worded', default='true'", "worded", False, "false"),
    ("'--flag01', type=int", "flag01", True, 1),
    ("'--told', type=lambda s: s == 'true'", "told", True, True),
    ("'--sizes', type=int, nargs='+'", "sizes", [3, 4], [3, 4]),
    ("'--one', type=int, nargs='*'", "one", 3, [3]),
    ("'--none', type=int, nargs='*', default=[1]", "none", [], []),
    ("'--range', type=float, nargs=2", "range", [-1e-05, 2], [-1e-05, 2.0]),
    ("'--tag', action='append'", "tag", ["a", "b"], ["a", "b"]),
    ("'--steps', type=lambda s: [int(x) for x in s.split(',')]", "steps", [1, 2], [1, 2]),
    ("'--joined', default='8,8'", "joined", [1, 2], "1,2"),
    ("'--table', type=json.loads", "table", {"a": None}, {"a": None}),
    ("'--clip', type=float", "clip", None, None),
    ("'--shift', type=float", "shift", -1e-05, -1e-05),
    ("'--batch-size', type=int", "batch_size", 32.0, 32),
    ("'--wd', dest='weight_decay', type=float", "weight_decay", 0.1, 0.1),
    ("'-rate', type=float", "rate", -1e-07, -1e-07),
    ("'-k', type=int", "k", 3, 3),
    ("'-v', dest='verbose', action='count'", "verbose", 2, 2),
    ("'--sgd', dest='kind', action='store_const', const='sgd'", "kind", "sgd", "sgd"),
    ("'--exponent', type=lambda s: 10 ** int(s)", "exponent", 2, 100),
    ("'--epochs', type=int", "epoch", 2, 2),
    ("'--net.depth', type=int", "net", {"depth": 2}, 2),
    ("'dataset'", "dataset", "digits", "digits"),
]


@pytest.mark.parametrize("macro", ["${args}", "${args_no_equals}", "${args_no_boolean_flags}"])
def test_each_value_takes_the_form_of_its_option_and_the_command_repeats_it(swept, macro):
    source = PARSER + "".join(f"add({option})\n" for option, *_ in OPTIONS)
    parameters = constants(**{name: sent for _, name, sent, _ in OPTIONS})
    source += "got = list(vars(p.parse_args()).values())"
    done = swept(source, parameters=parameters, command=[*START, macro])
    expected = [parsed for *_, parsed in OPTIONS]
    assert repr(done.got()[0]) == repr(expected) == repr(done.got_by_hand())
    assert done.trials[0].details["command"][:2] == ["${interpreter}", "train.py"]


@pytest.mark.parametrize("order", [["fit", "${args}"], ["${args}", "fit"]])
def test_values_go_to_their_side_of_a_subcommand(swept, order):
    source = f"""{PARSER}add('--sizes', type=int, nargs='+'); add('--lr-top', type=float)
add('--seed', type=int); fit = p.add_subparsers().add_parser('fit')
fit.add_argument('--no-amp', dest='amp', action='store_false')
got = vars(p.parse_args())"""
    params = {"sizes": [1, 2], "lr_top": 0.5, "amp": False}
    done = swept(source, parameters=constants(**params), command=[*START, *order], seeds=2)
    assert done.got()[0] == params | {"seed": done.trials[0].seeds[0]} == done.got_by_hand()


def test_a_list_does_not_swallow_the_word_after_it(swept):
    source = PARSER + "add('data'); add('--sizes', nargs='+'); got = vars(p.parse_args())"
    done = swept(source, parameters=constants(sizes=["a", "b"]), command=[*START, "${args}", "d"])
    assert done.got() == [{"data": "d", "sizes": ["a", "b"]}] == [done.got_by_hand()]


SECOND = "q = argparse.ArgumentParser(); q.add_argument('--lr', type=float)\n"


@pytest.mark.parametrize(
    "source",
    [
        f"_, rest = p.parse_known_args(); {SECOND}got = q.parse_args(rest).lr",
        "add('--lr_decay'); assert not p.parse_known_args()[0].lr_decay\n"
        f"{SECOND}got = q.parse_args().lr",
        "add('--lr', type=float); p.parse_args([]); got = p.parse_args(sys.argv[1:]).lr",
        "add('--lr', type=float); got = p.parse_intermixed_args().lr",
        "got = float(p.parse_known_args()[1][0][5:])",
        "p.parse_known_args(); got = float(sys.argv[1][5:])",
        "argv = sys.argv[1:]; p.parse_known_args(argv); got = float(argv[0][5:])",
        "add('opts', nargs='...'); add('--lr', type=float); got = p.parse_args().lr",
        "import wandb; p.parse_known_args(); got = wandb.init().config.lr",
        "import os; p.parse_known_args(); got = json.loads(os.environ['DEPTHSWEEP_PARAMS'])['lr']",
        "add('--lr', type=float); a = p.parse_args(); got = a.lr; a.lr /= 10",
        "got = float(' '.join(sys.argv).split('=')[-1])",
    ],
)
def test_no_alarm_for_a_value_that_is_taken_another_way(swept, source):
    done = swept(PARSER + source)
    assert done.got() == [0.5] and "unread_parameters" not in done.trials[0].details


@pytest.mark.parametrize(
    ("source", "value", "reason"),
    [
        ("p.parse_known_args()", 0.5, "lr did not arrive: the script's parser has no option --lr"),
        ("p.parse_known_args(sys.argv[1:])", 0.5, "has no option --lr"),
        ("print(' '.join(sys.argv), p.parse_known_args())", 0.5, "has no option --lr"),
        ("import wandb; wandb.init(); p.parse_known_args()", 0.5, "has no option --lr"),
        ("add('--lr_decay'); p.parse_args()", 0.5, "if --lr_decay is meant"),
        ("add('--lr', default=9); p.parse_args([])", 0.5, "was not given it, and has 9"),
        ("add('--lr', type=lambda s: int(float(s))); p.parse_args()", 0.5, "parser has 0 from"),
        ("add('--lr', action='store_true', default=True); p.parse_args()", False, "has True"),
        ("add('--lr', default='cos'); p.parse_args(); dict(reduction='none')", None, "not None"),
        ("add('--lr', default='cos'); add('--b')\np.parse_args().b == 'none'", None, "not None"),
        ("add('--lr', type=int); c = {'lr': 9}\nvars(p.parse_args()).update(c)", 1, "put 9 in its"),
        ("add('--lr', type=list); p.parse_args()", [1, 2], "was sent as [1, 2], but"),
    ],
)
def test_a_dropped_or_changed_value_stops_the_sweep(swept, source, value, reason):
    parameters = {"lr": {"values": [value, 7]}}
    done = swept(f"{PARSER}{source}\nprint('val_loss=1')", parameters=parameters)
    assert reason in done.why_unsound()


@pytest.mark.parametrize("test", ["got == 'none'", "got in ('off', 'null')", "not eval(a.lr)"])
def test_null_is_spelt_as_the_script_tests_for_it(swept, test):
    source = f"{PARSER}add('--lr', default='cos'); a = p.parse_args()\ngot = a.lr\ngot = {test}"
    assert swept(source, parameters=constants(lr=None)).got() == [True]


SETTINGS = {"c.json": '{"train": {"lr": 0.1, "opt": "sgd", "sizes": [1], "amp": false}}'}
WITH_SETTINGS = f"""{PARSER}add('--lr', type=float, default=1); add('--opt', default='x')
add('--sizes', type=int, nargs='+'); add('--amp', action='store_true')
c, a = json.load(open('c.json'))['train'], p.parse_args()
class Trainer:
    def __init__(self, lr, opt): self.lr = lr; self.opt = opt; c['lr'] = lr
"""


@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("for k, v in c.items(): setattr(a, k, v)", {"lr": 0.5}),
        ("vars(a).update(c)\na.lr *= 2", {"lr": 0.5}),
        ("a.lr = c.get('lr', a.lr)", {"lr": 0.5}),
        ("vars(a).update(c)", {"opt": "adam"}),
        ("vars(a).update(c)", {"sizes": [2, 3]}),
        ("vars(a).update(c)", {"amp": True}),
    ],
)
def test_a_file_that_is_laid_over_the_arguments_stops_the_sweep(swept, source, params):
    done = swept(f"{WITH_SETTINGS}{source}\ngot = 1", SETTINGS, parameters=constants(**params))
    assert "in its place" in done.why_unsound() and "`config: c.json`" in done.why_unsound()


@pytest.mark.parametrize(
    "source",
    [
        "a.lr /= 5\na.opt = 'sgd' if a.opt else None\na.sizes = [1]",
        "for k in ['opt']: setattr(a, k, getattr(a, k).lower())",
        "import pathlib; vars(a).update({k: pathlib.Path(a.opt) for k in ['opt']})",
        "d = vars(a)\nfor k in ['lr', 'opt']: d[k] *= 2",
        "own = dict(vars(a)); vars(a).update(c); print(a); vars(a).update(own)",
    ],
)
def test_no_alarm_for_a_value_that_the_script_works_on(swept, source):
    parameters = constants(lr=0.5, opt="SGD", sizes=[2])
    assert swept(f"{WITH_SETTINGS}{source}\ngot = 1", SETTINGS, parameters=parameters).got()


def test_an_option_with_the_name_of_a_setting_gets_the_value_too(swept):
    source = f"""{PARSER}add('--lr', type=float, default=9); add('--amp', action='store_true')
add('--model', choices=['a.pt']); add('--epochs', type=int, default=7)
got = vars(p.parse_args()), json.load(open('c.json'))"""
    params = {"lr": 0.5, "amp": True, "model": "cnn", "epoch": 2}
    files = {"c.json": json.dumps(dict.fromkeys(params))}
    done = swept(source, files, config="c.json", parameters=constants(**params))
    assert done.got() == [({"lr": 0.5, "amp": True, "model": None, "epochs": 7}, params)]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("p.parse_known_args()", "has no option --lr"),
        ("", "has not read lr"),
        ("add('--lr', type=int); vars(p.parse_args()).update({'lr': 9})", "put 9 in its place"),
    ],
)
def test_try_is_not_ready_while_a_value_has_not_arrived(tmp_path, source, problem):
    source = f"{PARSER}{source}\nimport time\nwhile True: print('val_loss=1'); time.sleep(0.1)"
    write(tmp_path / "p", source, parameters={"lr": [1, 2]})
    done = CliRunner().invoke(app, ["try", f"{tmp_path}/p/sweep.yaml", "--home", f"{tmp_path}/h"])
    assert done.exit_code == 1 and "Ready to run" not in done.stdout
    assert problem in " ".join(done.stdout.partition("Not ready: ")[2].split())


@pytest.mark.parametrize(
    ("passes", "reason"), [('"$@" --lr 9', "parser has 9.0 from --lr=0.5"), ("", 'pass "$@" on')]
)
def test_a_shell_script_that_loses_a_value_stops_the_sweep(swept, passes, reason):
    files = {"run.sh": f"{sys.executable} train.py {passes}\n"}
    source = PARSER + "add('--lr', type=float); got = p.parse_args().lr"
    done = swept(source, files, program="run.sh", command=["sh", "${program}", "${args}"])
    assert reason in done.why_unsound()


def test_a_script_that_reads_only_its_file_needs_config(case):
    assert "set `config: c.yaml`" in case("config-file-only").why_unsound()
    done = case("config-file-only", "config=c.yaml")
    assert done.losses() == [[pytest.approx(0.6, abs=0.1)], [pytest.approx(1.2, abs=0.1)]]
    assert (done.folder / "c.yaml").read_text() == "lr: 0.5\n"
    assert done.sweep.best.params == {"lr": 0.6} and "command" not in done.trials[0].details


def test_a_script_with_no_parser_is_pointed_to_config_too(swept):
    source, files = "import json; got = json.load(open('c.json'))", {"c.json": '{"lr": 9}'}
    assert "set `config: c.json`" in swept(source, files).why_unsound()


def test_a_config_that_the_script_never_opens_stops_the_sweep(swept):
    files = {"a.json": '{"lr": 9}', "b.json": '{"lr": 9}'}
    done = swept("got = open('a.json').read()", files, config="b.json")
    assert "never opened b.json" in done.why_unsound()


CLICK = """
    import click
    @click.group()
    @click.option("--top", is_flag=True)
    def main(top): got["top"] = top
    @main.command()
    @click.option("--amp/--no-amp", default=True)
    @click.option("--batch-size", type=int)
    @click.option("--sizes", type=int, multiple=True)
    @click.option("--betas", type=float, nargs=2)
    @click.option("--clip", type=float)
    @click.option("--seed", default=1)
    def fit(**options): got.update(options)
    got = {}
    main(standalone_mode=False)
"""
TYPER = """
    import typer
    app, got = typer.Typer(), {}
    @app.callback()
    def main(top: bool = False): got["top"] = top
    @app.command()
    def fit(batch_size: int, amp: bool = True, sizes: list[int] = [], seed: int = 1,
            betas: tuple[float, float] = (0, 0), clip: float | None = None):
        got.update(locals(), sizes=tuple(sizes))
    app(standalone_mode=False)
"""


@pytest.mark.parametrize("source", [CLICK, TYPER], ids=["click", "typer"])
def test_click_and_typer(swept, source):
    params = {"top": True, "amp": False, "batch_size": 8, "clip": None}
    lists = {"sizes": [1, 2], "betas": [0.9, -0.5]}
    command = [*START, "fit", "${args}"]
    done = swept(source, parameters=constants(**params, **lists), command=command, seeds=2)
    expected = params | {name: tuple(value) for name, value in lists.items()}
    assert done.got() == [expected | {"seed": seed} for seed in done.trials[0].seeds]
    assert done.got_by_hand() == done.got()[0]


def test_click_that_ignores_unknown_options_stops_the_sweep(swept):
    source = """
        import click
        @click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
        def main(): print("val_loss=1")
        main()
    """
    assert "has no option --lr" in swept(source).why_unsound()


def test_model_dir_holds_the_kept_model(case, rig, tmp_path):
    done = case("no-model-dir")
    Storage(rig.settings.storage_url, done.id).read_folder(done.trials[1].model, tmp_path / "kept")
    assert [path.read_text() for path in (tmp_path / "kept").rglob("weights.txt")] == ["0.2"]
    command = ["${interpreter}", "train.py", "--output_dir=${model_dir}", "--lr=0.2"]
    assert done.trials[1].details["command"] == command


def planned(command, **options):
    spec = {"program": "train.py", "metric": "val_loss", "command": command}
    return make_plan(json.dumps(spec).encode(), datasets=None, **options)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([*START, "${arg}"], "did you mean '${args}'"),
        ([*START, "${HOME}"], "${envvar:NAME}"),
        ([*START, "--out=${output_dir}/a"], "$${output_dir} passes it on"),
        (["sh", "-c", "train --out ${modeldir}"], "did you mean '${model_dir}'"),
    ],
)
def test_an_unknown_macro_is_refused_unless_it_was_stored(command, message):
    with pytest.raises(BadInput) as refusal:
        planned(command)
    assert message in str(refusal.value)
    assert planned(command, stored=True).spec.command == command


def test_interpolations_and_a_shells_variables_pass(swept):
    text = 'for arg in "${PWD}"; do exec "$@" "${arg}"; done'
    words = ["a=${b.c}/${now:%H}", "d=$${seed}/$${e}"]
    done = swept("import sys; got = sys.argv[1:3]", command=["sh", "-c", text, "-", *START, *words])
    assert done.got() == [["a=${b.c}/${now:%H}", "d=${seed}/${e}"]]


def test_a_shell_script_with_windows_line_endings_runs(case, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    done = case("crlf-shell-script")
    assert done.losses() == [[pytest.approx(0.1, abs=0.04)], [pytest.approx(0.2, abs=0.04)]]
    assert b"\r\n" in (done.folder / "run.sh").read_bytes()


def test_the_command_holds_no_variables_value(swept):
    done = swept("import sys; got = sys.argv[1]", command=[*START, "--key=${envvar:HOME}"])
    assert done.trials[0].details["command"][2:] == ["--key=${envvar:HOME}"]


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("import wandb; got = wandb.init().config.lr", {}),
        ("got = 1", {"reseed": True}),
        ("got = 1", {"command": [*START, "${args_json_file}"]}),
    ],
)
def test_no_command_is_recorded_where_none_repeats_the_run(swept, source, keys):
    done = swept(source, **keys)
    assert done.got() and "command" not in done.trials[0].details
