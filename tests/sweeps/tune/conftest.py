from functools import partial

import pytest

from tests.support.played_tune import Tune


@pytest.fixture
def play(rig, monkeypatch):
    return partial(Tune, rig, monkeypatch)
