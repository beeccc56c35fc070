"""The replay on public tables, and the page that reports it."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.tables import record, summary, table
from benchmarks.tables.ours import Ours
from benchmarks.tables.replay import replay


@pytest.fixture
def tables(real_data, monkeypatch):
    monkeypatch.setenv("DEPTHSWEEP_DATA_DIR", str(real_data))
    if not table.path_of(table.NAMES[0]).exists():
        pytest.skip("needs the tables of recorded runs")


def test_the_page_has_the_recorded_results():
    assert summary.markdown() in (Path(__file__).parents[2] / "docs/performance.md").read_text()


@pytest.mark.parametrize("method", record.METHODS)
def test_every_method_is_recorded_on_all_seeds(method):
    assert summary.regrets(method).shape[2] == record.SEEDS


def test_a_result_is_matched_only_once_it_stays_matched():
    theirs = np.full((2, 1, 1, 10), 0.5)
    ours = np.array([[9, 0, 9, 0, 0, 0, 0, 0, 0, 0], [0] * 9 + [9]]).reshape(theirs.shape)
    assert summary.budget_to_match(ours, theirs) == [0.4, np.inf]


def test_a_recorded_run_comes_out_again(tables):
    played = table.load("arl_sac_ant")
    found = replay(played, Ours(played, 3, method="random"), 8, 3)
    assert found == pytest.approx(record.read("random")["arl_sac_ant", 8, 3], rel=1e-3)


def test_a_search_under_a_size_limit_finds_one_of_the_best(tables):
    assert np.median([summary.share_ahead_under_a_limit(seed) for seed in range(3)]) < 0.005
