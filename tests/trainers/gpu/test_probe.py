import pytest

from depthsweep.trainers.gpu.probe import Probed, probe
from tests.support.fake_cuda import fake_driver


@pytest.mark.parametrize(
    ("state", "shared", "found"),
    [
        ("", True, Probed()),
        ("full", True, Probed()),
        ("gone", True, Probed("CUDA error 100: no CUDA-capable device is detected")),
        ("exclusive", False, Probed()),
        ("exclusive taken", True, Probed(cannot_be_shared=True)),
        ("exclusive taken", False, Probed("CUDA error 46: busy or unavailable")),
    ],
)
def test_what_the_driver_says(state, shared, found, tmp_path, monkeypatch):
    for name, value in fake_driver(tmp_path).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "3").write_text(state)
    assert probe("3", shared=shared) == found
    assert probe("2", shared=shared) == Probed()
