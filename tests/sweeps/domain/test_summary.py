import pytest
from scipy import stats

from depthsweep.sweeps.domain.summary import summarize


def test_interval_is_students():
    values = [2.59, 2.39, 2.54]
    summary = summarize(values)
    assert (summary.n, summary.values) == (3, values)
    assert (summary.mean, summary.sd) == pytest.approx((2.506667, 0.104083), abs=1e-6)
    assert summary.ci95 == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_one_value_has_no_spread():
    summary = summarize([3.0])
    assert (summary.mean, summary.sd, summary.ci95) == (3.0, None, None)


def test_equal_values_have_exactly_no_spread():
    summary = summarize([0.1] * 3)
    assert (summary.mean, summary.sd, summary.ci95) == (0.1, 0.0, (0.1, 0.1))


def test_huge_values_never_give_infinity():
    summary = summarize([1.7e308, 1.1e308])
    assert (summary.mean, summary.ci95) == (pytest.approx(1.4e308), None)


def test_the_table_of_quantiles_is_scipys_and_goes_on_past_its_end():
    for n in range(2, 30):
        values = [float(k) for k in range(n)]
        expected = stats.t.interval(0.95, n - 1, (n - 1) / 2, stats.sem(values))
        assert summarize(values).ci95 == pytest.approx(expected, rel=1e-9)
