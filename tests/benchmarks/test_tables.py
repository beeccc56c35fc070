"""The replay on public tables, and the page that reports it."""

from itertools import product

import numpy as np
import pytest

from benchmarks.tables import made_up, record, summary, table
from benchmarks.tables.ours import Ours
from benchmarks.tables.replay import replay


@pytest.fixture
def tables(real_data, monkeypatch):
    monkeypatch.setenv("DEPTHSWEEP_DATA_DIR", str(real_data))
    if not table.path_of(table.NAMES[0]).exists():
        pytest.skip("needs the tables of recorded runs")


def test_the_page_has_the_recorded_results():
    assert summary.page() == summary.PAGE.read_text()


@pytest.mark.parametrize("method", record.METHODS)
def test_every_method_is_recorded_at_every_seed(method):
    entry = record.METHODS[method]
    for cap, names in ((None, entry.timed), (record.CAP, entry.capped)):
        wanted = product(names, record.WORKERS, range(record.SEEDS))
        assert record.read(method, cap).keys() == set(wanted)


def test_a_result_is_matched_only_once_it_stays_matched():
    theirs = np.full((1, 1, 10), 0.5)
    ours = np.array([[9, 0, 9, 0, 0, 0, 0, 0, 0, 0], [0] * 9 + [9]]).reshape(2, *theirs.shape)
    assert [summary.budget_to_match(runs, theirs) for runs in ours] == [0.4, np.inf]


@pytest.mark.parametrize("method", ["auto", "optuna-tpe"])
def test_a_trial_that_diverges_is_never_the_pick(method, monkeypatch):
    def train(self, config, used, seed):
        """The first trial leads until its last epoch. The others end at their number."""
        curve = np.full(10, float(len(used))) if used else np.array([-1.0] * 9 + [np.nan])
        return table.Training(len(used), curve, regret=len(used))

    monkeypatch.setattr(made_up.Basin, "train", train)
    assert record.play(method, "basin", workers=1, seed=0, cap=10)[1:] == [1] * 9


@pytest.mark.parametrize("kind", ["basin", "conditional", "twenty"])
def test_auto_is_far_ahead_of_random_search_on_each_kind(kind):
    auto, random = (
        np.mean([record.play(method, kind, 1, seed, record.CAP)[-1] for seed in range(4)])
        for method in ("auto", "random")
    )
    assert auto < 0.7 * random


def test_a_recorded_run_comes_out_again(tables):
    played = table.load("arl_sac_ant")
    found = replay(played, Ours(played, 3, method="random"), 8, 3)
    assert found == pytest.approx(record.read("random")["arl_sac_ant", 8, 3], rel=1e-3)


def test_a_search_under_a_size_limit_finds_one_of_the_best(tables):
    assert np.median([summary.share_ahead_under_a_limit(seed) for seed in range(3)]) < 0.005
