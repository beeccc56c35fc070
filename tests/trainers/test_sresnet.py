import subprocess
import sys
from dataclasses import replace

import pytest

from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.sresnet import SResNetTrainer
from tests.trainers.toys import history, toy_data

TRAINER = SResNetTrainer()


def info(*shape):
    return replace(toy_data().info, shape=list(shape))


def test_checking_a_spec_does_not_import_torch():
    code = (
        "import sys; from depthsweep.trainers.sresnet import SResNetTrainer as T;"
        "T().objections(T().resolve({}, None), None); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", code]) == 0


@pytest.mark.parametrize(("side", "sizes"), [(8, (2, 300)), (16, (2, 300)), (28, (3, 500))])
def test_sizes_default_by_image_size(side, sizes):
    params = TRAINER.resolve({}, info(1, side, side))
    assert (params["kernel"], params["fc_units"]) == sizes
    assert None not in params.values()
    assert TRAINER.resolve({"kernel": 5}, info(1, side, side))["kernel"] == 5


@pytest.mark.parametrize(
    ("given", "absent"),
    [
        ({}, {"survival"}),
        ({"optimizer": "adamw", "momentum": 0.5}, {"survival", "momentum"}),
        ({"arch": "resnet", "p_s": 0.3}, {"survival", "p_s", "eval_shortcuts"}),
        ({"arch": "stochastic_depth"}, {"p_s", "eval_shortcuts"}),
        ({"arch": "plain"}, {"survival", "p_s", "eval_shortcuts", "block", "shortcut"}),
        ({"widen": 1.01}, {"survival", "shortcut"}),
        ({"depth": 11}, {"survival", "pools"}),
        ({"depth": 7}, {"survival", "pools", "widen", "shortcut"}),
        ({"depth": 6}, {"survival", "pools", "widen", "shortcut", "p_s", "eval_shortcuts"}),
        (
            {"depth": 5},
            {"survival", "pools", "widen", "shortcut", "p_s", "eval_shortcuts"}
            | {"block", "log_gradients"},
        ),
    ],
)
def test_what_has_no_effect_is_dropped(given, absent):
    params = TRAINER.resolve({"optimizer": "sgd", "widen": 2} | given, None)
    assert {p.name for p in TRAINER.parameters} - params.keys() == absent | {"weight_averaging"}
    assert TRAINER.resolve(params, None) == params


@pytest.mark.parametrize(
    ("given", "shape", "expected"),
    [
        ({"p_s": 0.2, "batch_size": 2}, (1, 4, 4), []),
        ({"batch_size": 1}, (1, 8, 8), [("batch_size", True)]),
        ({}, (1, 3, 8), [("arch", True)]),
        ({"width": 4000}, (1, 8, 8), [("width", True)]),
        ({"fc_units": 10**400}, (1, 8, 8), [("fc_units", True)]),
        ({"kernel": 500}, (1, 8, 8), [("kernel", True)]),
        ({"p_s": 0.1}, (1, 8, 8), [("p_s", False)]),
        ({"p_s": 0.1, "eval_shortcuts": "expected"}, (1, 8, 8), []),
        ({"p_s": 0.1, "arch": "resnet"}, (1, 8, 8), []),
    ],
)
def test_objections(given, shape, expected):
    found = TRAINER.objections(TRAINER.resolve(given, info(*shape)), info(*shape))
    assert [(objection.parameter, objection.fatal) for objection in found] == expected


@pytest.mark.parametrize("name", ["depth", "width", "epochs"])
def test_cost_grows_with_the_work(name):
    data = info(1, 16, 16)
    costs = [TRAINER.cost(TRAINER.resolve({name: n}, data), data) for n in (10, 20, 54)]
    assert costs[0] < costs[1] < costs[2]


def test_the_defaults_learn_usps(real_data, tmp_path):
    store = DataStore(tmp_path, real_data)
    data = store.load(store.fetch("usps").fingerprint)
    defaults = TRAINER.resolve({}, data.info)
    assert (defaults["depth"], defaults["epochs"]) == (14, 10)
    assert history(data=data, **defaults)[-1]["test_error"][0] < 4
