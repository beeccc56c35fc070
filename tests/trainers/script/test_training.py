import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import depthsweep
from depthsweep import Context, Diverged, Failed, Interrupted
from depthsweep.trainers.script import process, run
from depthsweep.trainers.script import training as script_training
from tests.trainers.script.scripts import FAMILY, WALKER, alive, assert_ended, pids_in, unpacked


@pytest.fixture
def log():
    return []


@pytest.fixture
def start(tmp_path, monkeypatch, log):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(run, "MAX_EPOCHS", 2000)
    started = []

    def start(body, params=None, seeds=(1,), **granted):
        context = Context(seeds=seeds, metric="val_error", **{"log": log.append} | granted)
        started.append(unpacked(tmp_path, body).start(params or {}, context))
        return started[-1]

    yield start
    for training in started:
        training.close()


def epochs_of(training):
    return [epoch["val_error"][0] for epoch in iter(training.train_epoch, None)]


def saved(training, folder):
    folder.mkdir()
    training.save(folder)
    training.close()
    return folder


@pytest.mark.parametrize(
    ("body", "error", "reason"),
    [
        ("raise ValueError('no such layer')", Failed, "status 1: ValueError: no such layer$"),
        ("print('giving up', end=''); sys.exit(3)", Failed, "status 3: giving up$"),
        ("os.kill(os.getpid(), 9)", Failed, "signal 9 .*out of memory"),
        ("print('loss=1')", Failed, "never reported the metric 'val_error'; it reported loss"),
        ("print('val_error=nan'); time.sleep(600)", Diverged, "val_error=nan"),
        ("print('val_error=1 val_error=2')", Failed, "gives val_error more than one value"),
        ("print('val_error=-inf')", Diverged, "val_error=-inf"),
        ("while True: print('x' * 100_000, end='')", Failed, "flooded"),
        ("while True: print('\\n' * 1000, file=sys.stderr)", Failed, "flooded"),
        ("while True: print('val_error=1\\n' * 1000)", Failed, "more than 2,000 times"),
    ],
)
def test_a_script_that_misbehaves_has_a_reason(start, body, error, reason):
    with pytest.raises(error, match=reason):
        epochs_of(start(body, log=lambda _: None))


def test_the_epochs_before_a_failure_are_kept(start):
    training = start("print('val_error=1\\nval_error=2'); sys.exit(1)")
    assert [training.train_epoch() for _ in "12"] == [{"val_error": [1]}, {"val_error": [2]}]
    with pytest.raises(Failed):
        training.train_epoch()


def test_a_failure_is_not_lost_in_a_resume(start, tmp_path):
    training = start(r"os.write(1, b'val_error=1\nval_error=nan\n')")
    training.train_epoch()
    resumed = start("print('val_error=2')")
    resumed.restore(saved(training, tmp_path / "saved"))
    with pytest.raises(Diverged):
        resumed.train_epoch()


def test_both_streams_and_any_bytes_are_heard(start, log):
    training = start(r"""
        os.write(1, b"\xff\x00 10%\r 99%\r\n")
        os.write(2, b"val_er"); time.sleep(0.05); os.write(2, b"ror=4\r\n")
        os.close(1); os.close(2); time.sleep(0.05)
    """)
    assert epochs_of(training) == [4]
    assert log[1:] == [" 99%", "val_error=4"]


def test_a_print_after_a_bar_and_its_echo_make_one_epoch(start):
    training = start(r"""
        for n in (1, 2):
            for done in (50, 100):
                print(f"\rEpoch {n}: {done}%|##| 2/2 [00:01<00:00, val_error=9]", end="")
            print(f"epoch={n}/2 val error=tensor(0.{n})\nNew best! val_error=0.{n}. Saving")
    """)
    assert epochs_of(training) == [0.1, 0.2]


def test_closing_ends_the_whole_group(start, log):
    training = start(FAMILY.replace('"600"])', '"600"], start_new_session=True)'))
    other = start(FAMILY)
    assert training.train_epoch() == other.train_epoch() == {"val_error": [0]}
    pids = pids_in("\n".join(log))
    assert [alive(pid) for pid in pids] == [True] * 4
    training.close()
    other.close()
    assert_ended(pids)


def test_a_child_left_behind_neither_holds_the_trial_up_nor_lives_on(start, log):
    training = start("print('pids', subprocess.Popen(['sleep', '600']).pid, '\\nval_error=1')")
    assert epochs_of(training) == [1]
    assert_ended(pids_in("\n".join(log)))


def test_the_group_ends_when_its_worker_is_killed(tmp_path):
    unpacked(tmp_path, FAMILY)
    worker = """if True:
        import os
        from depthsweep import Context
        from depthsweep.trainers.script.trainer import ScriptTrainer
        context = Context(seeds=(1,), metric="val_error", scratch=".")
        ScriptTrainer("train.py", None).start({}, context).train_epoch()
        os.kill(os.getpid(), 9)
    """
    environment = os.environ | {"PYTHONPATH": str(Path(depthsweep.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-uc", worker], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    )
    assert done.returncode == -9
    assert_ended(pids_in(done.stdout.decode()))


def test_a_silent_script_gives_way(start):
    training = start("time.sleep(600)", should_stop=lambda: True)
    with pytest.raises(Interrupted):
        training.train_epoch()
    assert not training.resumable


def test_a_checkpoint_is_never_copied_half_written(start, tmp_path):
    body = """
        if state.exists():
            sys.exit(print(f"val_error={len(state.read_text())}"))
        with state.open("w") as file:
            print("a" * 50, file=file, end="", flush=True)
            print("val_error=0")
            time.sleep(0.3)
            file.write("b" * 50)
        time.sleep(600)
    """
    training, resumed = start(body), start(body)
    training.train_epoch()
    resumed.restore(saved(training, tmp_path / "saved"))
    assert epochs_of(resumed) == [100]


def test_a_file_that_is_never_closed_is_left_out(start, tmp_path, monkeypatch, log):
    monkeypatch.setattr(script_training, "WRITE_SECONDS", 0.1)
    training = start("""
        state.write_text("whole")
        held = state.with_name("open").open("w"), state.with_name("appended").open("a")
        print("val_error=0")
        time.sleep(600)
    """)
    training.train_epoch()
    names = {path.name for path in saved(training, tmp_path / "saved").glob("**/checkpoint/*")}
    assert names == {"state", "appended"}
    assert "open is still being written" in log[-1]


def test_a_script_that_has_run_ahead_loses_no_epoch(start, tmp_path):
    params = {"epochs": 30, "sleep": 0.01}
    whole = epochs_of(start(WALKER, params | {"sleep": 0}))
    training, resumed = start(WALKER, params), start(WALKER, params)
    first = training.train_epoch()["val_error"]
    time.sleep(0.1)
    resumed.restore(saved(training, tmp_path / "saved"))
    assert first + epochs_of(resumed) == whole
