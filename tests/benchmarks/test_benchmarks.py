"""The benchmarks' arithmetic and their recorded data. Nothing here is timed."""

import itertools
from pkgutil import resolve_name

import pytest

from benchmarks import __main__ as runner
from benchmarks import accuracy, curves, search
from benchmarks.results import Options, Row, ratios, spread
from benchmarks.sides import Timing

POINTS = list(itertools.product(*curves.GRID.values()))
EPOCHS = curves.FIXED["epochs"]


def test_ratios_are_taken_round_by_round():
    assert ratios([2, 30, 400], [1, 10, 400]) == "2× (1 to 3, n=3)"
    assert spread([1234.5], " ms") == "1,234 ms (one run)"


def test_cost_per_trial_leaves_out_the_start():
    ends = [0.0, 5.0, *(10 + 0.25 * k for k in range(18))]
    assert Timing(seconds=0, first_epoch=0, epochs=20, ends=ends).per_trial == 0.25


def test_every_benchmark_exists():
    for function, *_ in runner.BENCHMARKS.values():
        assert callable(resolve_name(f"benchmarks.{function}"))


def test_no_test_error_is_read_off_random_images(monkeypatch):
    monkeypatch.delenv("DEPTHSWEEP_DATA_DIR", raising=False)
    (row,) = accuracy.against_textbook(Options(rounds=1, cores=1, smoke=False))
    assert row.ours.startswith("not measured")


def test_a_failure_is_shown_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(runner, "_pin", lambda cores: cores)
    monkeypatch.setattr(runner, "data", lambda options: 1 / 0)
    monkeypatch.setattr(runner, "ledger", lambda options: [Row("rounds", str(options.rounds))])
    assert runner.main(["data", "ledger", "--rounds", "7"]) == 1
    out, err = capsys.readouterr()
    assert "| failed |" in out and "| rounds | 7 |" in out
    assert "ZeroDivisionError" in err and "Failed: data" in err


@pytest.mark.parametrize("arguments", [["nothing"], ["--rounds=0"], ["--cores=0"]])
def test_bad_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        runner.main(arguments)


def test_the_recording_covers_the_grid():
    recorded = curves.read()
    assert list(recorded) == POINTS
    assert {len(curve) for curve in recorded.values()} == {EPOCHS}


def test_ties_do_not_widen_the_best_share():
    recorded = {(k,): [float(min(k, 3))] for k in range(100)}
    assert search.good_points(recorded) == {(0,), (1,), (2,)}


def test_random_search_pays_for_whole_trials():
    recorded = {point: [float(rank)] * EPOCHS for rank, point in enumerate(POINTS)}
    spent, found = search.epochs_to_find(recorded, method="random")
    assert found and spent % EPOCHS == 0


def test_a_good_point_that_is_stopped_early_is_not_found():
    recorded = {point: [50.0] * EPOCHS for point in POINTS} | {POINTS[7]: [90.0] * 11 + [1.0]}
    spent, found = search.epochs_to_find(
        recorded, method="random", early_terminate=search.HYPERBAND
    )
    assert (spent, found) == ((len(POINTS) - 1) * EPOCHS + 1, False)
