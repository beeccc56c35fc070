"""Lanes that are kept from trial to trial, on a CPU whose graphs freeze what real ones do."""

import random

import pytest
import torch

from depthsweep.trainers.interface import Diverged, Fold
from depthsweep.trainers.loop import devices, graph, spare_lanes
from depthsweep.trainers.loop.lane import STATISTICS, STEP, Lane
from tests.trainers.loop import odd_networks as odd
from tests.trainers.loop.recorded_graphs import record
from tests.trainers.toys import Perceptron, history, packed, started, to_the_end, toy_data

DATA = toy_data(fingerprint="spare lanes")
FIRST = {"seeds": (7,), "p_s": 1.0, "p_h": 0.0, "weight_decay": 0.0, "epochs": 1}
NEXT = {"p_s": 0.6, "p_h": 0.3, "weight_decay": 0.2, "lr": 0.02, "schedule": "cosine", "epochs": 2}


@pytest.fixture(autouse=True)
def captured(monkeypatch):
    """The lanes whose step was captured."""
    lanes = []

    def capture(lane, works):
        lanes.extend([lane] * works.count(STEP))
        return record(lane, works)

    monkeypatch.setattr(devices, "lane_limit", lambda _: 16)
    monkeypatch.setattr(devices, "keeps_lanes", lambda _: True)
    monkeypatch.setattr(graph, "capture_for", lambda _: capture)
    monkeypatch.setattr(spare_lanes, "IDLE_SECONDS", 3600)
    monkeypatch.setattr(devices, "release_all", lambda: None)
    monkeypatch.setattr(devices, "granted", lambda _: [torch.device("cpu")])
    yield lanes
    spare_lanes.release_if_idle()


def options_with(**options):
    return {"data": DATA} | options | {"context": {"gpus": 1} | options.get("context", {})}


def run(**options):
    return history(**options_with(**options))


def eagerly(**options):
    """In a new lane, and with no graph."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "capture_for", lambda _: None)
        return run(**options)


def is_open(lane):
    return bool(lane.replays)


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"optimizer": "sgd", "eval_shortcuts": "expected", "augment": True},
        {"optimizer": "adam", "conv_bn": True, "log_gradients": True},
    ],
)
def test_a_reused_lane_equals_a_fresh_one_to_the_last_bit(shape, captured):
    fresh = run(**shape | NEXT)
    spare_lanes.release_if_idle()
    run(**shape | FIRST)
    assert run(**shape | NEXT) == run(**shape | NEXT) == fresh == eagerly(**shape | NEXT)
    assert len(captured) == 2
    assert {"train", "test"} <= captured[1].replays.keys()


@pytest.mark.parametrize("name", ["p_s", "p_h", "weight_decay"])
def test_each_number_reaches_a_reused_lane(name, captured):
    assert run(**FIRST) != run(**FIRST | {name: NEXT[name]})
    assert len(captured) == 1


def test_a_lane_that_averages_serves_any_share_but_not_a_trial_without(captured):
    options = NEXT | {"conv_bn": True, "weight_averaging": 0.2}
    run(**FIRST, conv_bn=True, weight_averaging=1.0)
    assert run(**options) == run(**options) == eagerly(**options)
    assert len(captured) == 1 and STATISTICS in captured[0].replays
    without = options | {"weight_averaging": 0.0}
    assert run(**without) == eagerly(**without)
    assert len(captured) == 2


def test_a_graph_tells_the_same_test_mistakes():
    def mistakes():
        with started(**options_with(**NEXT)) as training:
            to_the_end(training)
            return training.details()["test_mistakes"]

    fresh = mistakes()
    run(**FIRST)
    assert mistakes() == fresh


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_numbers_in_tensors_train_as_plain_numbers_do(optimizer, monkeypatch):
    options = NEXT | {"optimizer": optimizer, "p_h": 0.0, "eval_shortcuts": "expected"}
    # With one step, the masks of dropout come after all other draws.
    options |= {"epochs": 1, "batch_size": 64}
    in_tensors = run(**options)[-1]
    monkeypatch.setattr(devices, "keeps_lanes", lambda _: False)
    assert in_tensors["train_loss"] == pytest.approx(eagerly(**options)[-1]["train_loss"], rel=1e-5)


def test_a_lane_that_diverged_serves_the_next_trial(captured):
    options = {"optimizer": "sgd", "conv_bn": True}
    with pytest.raises(Diverged):
        run(lr=1e30, weight_decay=1e30, **options)
    assert run(**options) == eagerly(**options)
    assert len(captured) == 1


def test_a_lane_that_failed_in_mid_epoch_is_not_kept(captured, monkeypatch):
    run(**FIRST)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Lane, "evaluate", lambda *_: 1 / 0)
        run(**NEXT)
    assert not is_open(captured[0])
    assert run(**NEXT) == eagerly(**NEXT)


def test_a_trial_resumes_in_lanes_that_others_have_used(captured, tmp_path):
    options = options_with(**NEXT, seeds=(1, 2))
    with started(**options) as first:
        before = [first.train_epoch()]
        first.save(tmp_path)
    run(**FIRST)
    with started(**options) as second:
        second.restore(tmp_path)
        assert before + to_the_end(second) == eagerly(**options)
    assert len(captured) == 2


def test_packed_trials_pass_their_lanes_on(captured):
    trials = [
        {"seeds": (n,), "p_s": 1 - n / 20, "p_h": n / 20, "width": 3 + n % 2, "epochs": 1 + n % 3}
        for n in range(10)
    ]
    assert packed(trials, at_once=3, **options_with()) == [eagerly(**trial) for trial in trials]
    assert len(captured) <= 6


@pytest.mark.parametrize(
    "change",
    [
        {"depth": 9},
        {"batch_size": 8},
        {"momentum": 0.5},
        {"label_smoothing": 0.3},
        {"augment": True},
        {"weight_averaging": 0.3},
        {"eval_shortcuts": "expected"},
        {"context": {"validation": 0.3}},
        {"context": {"fold": Fold(1, 3)}},
        {"data": toy_data(train=50, fingerprint="other images")},
        {"data": toy_data(train=50)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_shape_gets_another_lane(change, captured):
    options = {"optimizer": "sgd", "epochs": 1}
    run(**options)
    assert run(**options | change) == eagerly(**options | change)
    assert len(captured) == 2


def with_local_class(params):
    class Local(torch.nn.Module):
        def forward(self, x):
            return x * params["lr"]

    return Local()


@pytest.mark.parametrize(
    ("trainer", "lanes"),
    [
        (Perceptron(), 1),
        (odd.Behind(lambda _: odd.Centred(in_place=False)), 1),
        (odd.Behind(lambda params: odd.Scaled(params["lr"])), 2),
        (odd.Behind(lambda _: odd.Scaled(random.random())), 2),
        (odd.Behind(lambda _: odd.Scaled(torch.rand(6))), 2),
        (odd.Behind(with_local_class), 2),
    ],
)
def test_a_plug_in_gets_a_spare_lane_only_if_its_network_is_the_same(trainer, lanes, captured):
    run(trainer=trainer, seeds=(7,), lr=0.5)
    options = {"trainer": trainer, "lr": 0.01, "weight_decay": 0.1}
    assert run(**options) == eagerly(**options)
    assert len(captured) == lanes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: odd.SometimesHalved("Python's random"), "draws from Python's random"),
        (lambda _: odd.SometimesHalved("numpy.random"), "draws from numpy.random"),
        (lambda _: odd.DrawingLater(), "changes `network.0.steps`"),
        (lambda _: odd.WithOwnGenerator(), "changes `network.0.generator`"),
    ],
)
def test_what_a_graph_would_freeze_is_never_captured(make, cause, captured):
    with started(**options_with(trainer=odd.Behind(make))) as training:
        assert to_the_end(training) == eagerly(trainer=odd.Behind(make))
        assert training.details()["execution"].startswith(f"eager, because the network {cause}")
    assert not captured


@pytest.mark.parametrize(
    ("once", "execution"),
    [(True, "CUDA graph"), (False, "eager, because the network changes `network.0.mean`")],
)
def test_a_tensor_in_a_plain_attribute_may_be_set_only_once(once, execution):
    with started(**options_with(trainer=odd.Behind(lambda _: odd.Remembering(once)))) as training:
        training.train_epoch()
        assert training.details()["execution"].startswith(execution)


def test_each_trial_says_that_its_network_is_not_deterministic(captured):
    trainer = odd.Behind(lambda _: odd.Gathering())
    for _ in range(2):
        lines = []
        with started((1, 2), **options_with(trainer=trainer, context={"log": lines.append})) as one:
            one.train_epoch()
            assert one.details()["nondeterministic_operations"] == ["index_select"]
        assert len(lines) == 1 and "uses index_select" in lines[0]
    assert len(captured) == 2
    assert not torch.are_deterministic_algorithms_enabled()


def test_spare_lanes_make_way_when_memory_runs_out(captured, monkeypatch):
    expected, allocate = eagerly(seeds=(1, 2), width=5), Lane._allocate
    run(**FIRST)

    def fitting_only_without_the_spare(*args):
        if is_open(captured[0]):
            raise torch.OutOfMemoryError("CUDA out of memory")
        allocate(*args)

    monkeypatch.setattr(Lane, "_allocate", fitting_only_without_the_spare)
    with started(**options_with(seeds=(1, 2), width=5)) as training:
        assert to_the_end(training) == expected
        assert training.details()["replicates_at_once"] == 2


@pytest.mark.parametrize(
    ("crowded", "gpus", "stays"), [(False, 1, True), (True, 1, False), (False, 0.5, False)]
)
def test_a_new_shape_displaces_spares_where_memory_is_short_or_shared(
    crowded, gpus, stays, captured, monkeypatch
):
    monkeypatch.setattr(devices, "is_crowded", lambda _: crowded)
    for width in 4, 4, 5:
        run(width=width, epochs=1, context={"gpus": gpus})
    assert list(map(is_open, captured)) == [stays, True]


def test_the_oldest_spare_goes_first(captured, monkeypatch):
    monkeypatch.setattr(spare_lanes, "LANES_PER_GPU", 2)
    for width in 3, 4, 3, 5:
        run(width=width, epochs=1)
    assert list(map(is_open, captured)) == [True, False, True]


def test_only_an_idle_worker_lets_its_spares_go(captured, monkeypatch):
    monkeypatch.setattr(spare_lanes, "IDLE_SECONDS", 0)
    with started(**options_with(width=5)):
        run(**FIRST)
        spare_lanes._idle_timer.join()
        assert is_open(captured[0])
    spare_lanes._idle_timer.join()
    assert not is_open(captured[0])
