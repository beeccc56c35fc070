import pytest

from tests.sweeps.spec.planning import Anything, install


@pytest.fixture(autouse=True)
def _trainer_of_anything(monkeypatch):
    install(monkeypatch, anything=Anything())
