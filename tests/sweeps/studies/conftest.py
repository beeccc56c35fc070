import pytest

from tests.support.calling import Calling
from tests.sweeps.spec.planning import install
from tests.sweeps.studies.known_problem import epoch_of


@pytest.fixture
def trainer(monkeypatch):
    """Installs a function as the trainer `calling`. It starts as the known problem."""

    def use(function):
        install(monkeypatch, calling=Calling(function))

    use(epoch_of)
    return use
