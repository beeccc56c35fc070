import pytest

from tests.support.browser import ended_search, served


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with served(tmp_path_factory.mktemp("idle")) as found:
        yield found


@pytest.fixture(scope="module")
def searched(idle):
    return ended_search(idle[1])
