"""Steps reach the storage by themselves, and a job's starts join into one history."""

import numpy as np
import pytest

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage import steps
from depthsweep.sweeps.storage.bounded_cache import BoundedCache
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import StepReader
from depthsweep.sweeps.storage.steps import StepLog
from tests.support.stack import eventually

# As commit 36efc95 wrote them, for a job that was started again after its second step.
RELEASED = [
    b'{"format": 1, "points": {"loss": [[1, 0.5], [2, 0.25], [3, 9.0]], "lr": [[1, 0.1]]}}',
    b'{"format": 1, "points": {"loss": [[3, 0.125], [4, 0.0625]]}}',
]


@pytest.fixture
def storage(tmp_path):
    return Storage(str(tmp_path), "sweep")


def start(storage, epochs, value, *, after=None, job="0"):
    """One start of a job, with a list of steps for each epoch. The last epoch does not end."""
    log = StepLog(storage, job)
    log.begin(after or 0, resumes=after is not None)
    for number, of_epoch in enumerate(epochs, after or 0):
        log.end_epoch(number)
        for step in of_epoch:
            log.add(step, {"loss": value})
    log.flush()


def history(storage, job="0"):
    return StepReader().read(storage, job)


def pairs(found):
    series = found.series("loss")
    return list(zip(series.steps, series.values, strict=True))


def test_the_last_value_before_a_quiet_spell_is_written_with_no_further_call(storage, monkeypatch):
    monkeypatch.setattr(steps, "_FLUSH_SECONDS", 0.01)
    log = StepLog(storage, "0")
    for step in (1, 2):
        log.add(step, {"loss": 0.5, "norm": float("nan")})
        eventually(lambda: history(storage).names and pairs(history(storage))[-1][0] == step)  # noqa: B023
    assert history(storage).names == ["loss"]


def test_the_released_format_is_read_and_can_be_gone_on_from(storage):
    for number, content in enumerate(RELEASED):
        storage.write(f"steps/0/{number:06}.json", content)
    old = history(storage)
    assert pairs(old) == [(1, 0.5), (2, 0.25), (3, 0.125), (4, 0.0625)]
    assert np.isnan(old.series("lr").seconds).all() and old.seconds(running_at=1e12) == 0
    start(storage, [[4, 5]], 7, after=1)
    assert pairs(history(storage)) == [(1, 0.5), (2, 0.25), (3, 0.125), (4, 7), (5, 7)]


def test_a_newer_format_is_refused_and_drafts_and_emptied_files_are_passed_over(storage):
    start(storage, [[1]], 1)
    storage.write("steps/0/000000.json.0a1b2c3d.part", RELEASED[0])
    storage.write("steps/0/000001.json", b"")
    assert pairs(history(storage)) == [(1, 1)]
    storage.write("steps/0/000002.json", b'{"format": 3}')
    with pytest.raises(StorageError, match="newer depthsweep"):
        history(storage)


@pytest.mark.parametrize(
    ("first", "after", "second", "expected"),
    [
        ([[1, 2], [3, 4, 5]], 1, [[3]], [1, 1, 2]),
        ([[1, 2], [3, 4, 5]], None, [[1]], [2]),
        ([[1, 2], [1, 2], [1]], 2, [[1, 2]], [1, 1, 1, 1, 2, 2]),
        ([[1, 2], [3, 4]], 2, [[1, 2]], [1, 1, 1, 1, 2, 2]),
    ],
    ids=["resumed", "started over", "counts within each epoch", "counts within each start"],
)
def test_a_new_start_replaces_only_the_work_that_was_lost(storage, first, after, second, expected):
    start(storage, first, 1)
    start(storage, second, 2, after=after)
    assert pairs(history(storage)) == list(enumerate(expected, 1))


def test_time_runs_on_over_starts_and_leaves_out_the_pause(storage, monkeypatch):
    now = 0.0
    monkeypatch.setattr(steps.clock, "now", lambda: now)
    for step in (1, 2):
        log = StepLog(storage, "0")
        log.begin(0, resumes=step > 1)
        now += 5
        log.add(step, {"loss": 1})
        log.flush()
        now += 1000
    found = history(storage)
    assert found.series("loss").seconds.tolist() == [5, 10]
    assert found.seconds(running_at=found.series("loss").times[-1] + 3) == pytest.approx(13)


def test_a_fork_begins_with_its_parents_steps_up_to_the_fork(storage):
    start(storage, [[1, 2]], 1)
    start(storage, [[3, 4]], 2, after=1)
    start(storage, [[3]], 3, after=1, job="1")
    assert pairs(history(storage).forked(1, history(storage, "1"))) == [(1, 1), (2, 1), (3, 3)]


def test_an_epoch_lies_at_its_own_step_or_else_at_the_last_one_before_it(storage):
    start(storage, [[1, 2], [3, 4, 5], []], 1)
    epochs = np.array([1.0, 2.0, 3.0])
    np.testing.assert_equal(history(storage).steps_of_epochs(epochs), [2, 5, np.nan])
    log = StepLog(storage, "1")
    for epoch in (1, 2):
        log.end_epoch(epoch, 100 * epoch)
    log.flush()
    np.testing.assert_equal(history(storage, "1").steps_of_epochs(epochs), [100, 200, np.nan])


def test_a_lone_value_places_no_epoch(storage):
    start(storage, [[1], [], []], 1)
    assert np.isnan(history(storage).steps_of_epochs(np.array([1.0, 2.0]))).all()


def test_only_a_batch_that_has_changed_is_read_again(storage, monkeypatch):
    log, reader, read = StepLog(storage, "0"), StepReader(values=100_000), []
    for step in range(12_000):
        log.add(step, {"loss": step})
    log.flush()
    reader.read(storage, "0")
    monkeypatch.setattr(storage, "read", lambda f: read.append(f) or Storage.read(storage, f))
    reader.read(storage, "0")
    log.add(12_000, {"loss": 12_000})
    log.flush()
    assert reader.read(storage, "0").series("loss").values.tolist() == list(range(12_001))
    assert read == ["steps/0/000002.json"]


def test_the_cache_drops_what_was_used_longest_ago():
    cache = BoundedCache(10)
    for key in "abab":
        cache.put(key, key, 5)
    cache.get("a")
    cache.put("c", "c", 5)
    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]
