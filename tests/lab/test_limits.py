import pytest

from tests.support.projects import project

HOGS = {
    "memory": "held = b'x' * 2**29",
    "memory of a child": "os.wait() if os.fork() else (held := b'x' * 2**29)",
    "disk in one file": "open('out.bin', 'wb').write(bytes(2**26))",
    "disk in many files": "[os.write(tempfile.mkstemp()[0], bytes(2**20)) for _ in range(30)]",
}


@pytest.mark.parametrize("kind", HOGS)
def test_a_trial_past_a_limit_ends_alone_with_the_reason(lab, laptop, monkeypatch, kind):
    monkeypatch.setenv("DEPTHSWEEP_TRIAL_MEMORY_GIB", "0.25")
    monkeypatch.setenv("DEPTHSWEEP_TRIAL_DISK_GIB", "0.02")
    script = f"""
        import os, sys, tempfile, time
        if "--x=1" in sys.argv:
            {HOGS[kind]}
            time.sleep(99)
        print("loss=1")
    """
    sweep = lab.run(lab.member().submit(project(laptop, script, parameters={"x": [1, 2, 3]})))
    hog, *others = lab.admin.trials(sweep.id)
    assert [trial.state for trial in (hog, *others)] == ["failed", "complete", "complete"]
    assert f"GiB of {kind.split()[0]}, past this node's limit" in hog.reason


def test_pages_that_forked_workers_share_count_once(lab, laptop, monkeypatch):
    monkeypatch.setenv("DEPTHSWEEP_TRIAL_MEMORY_GIB", "0.25")
    script = """
        import os, time
        held, first = b"x" * 2**27, os.getpid()
        os.fork(), os.fork()
        time.sleep(2)
        if os.getpid() == first:
            print("loss=1")
    """
    assert lab.loss(lab.member().submit(project(laptop, script))) == 1
