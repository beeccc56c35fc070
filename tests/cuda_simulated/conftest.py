import os

import pytest

from tests.cuda_simulated import simulator


def pytest_configure(config):
    config.addinivalue_line("markers", "breaks_a_rule: breaks a rule of CUDA's on purpose")


@pytest.fixture(autouse=True)
def events(request):
    """Gives the events of one kind in any process since the test began.

    A broken rule fails the test, even if the error that followed was caught.
    """
    if simulator.LIBRARY not in os.environ.get("LD_PRELOAD", ""):
        pytest.exit("run these tests with `make test-cuda-simulated`")
    folder = os.environ["FAKE_GPUS"]
    earlier = len(simulator.journal(folder))

    def of_kind(kind):
        return [event for event in simulator.journal(folder)[earlier:] if event.kind == kind]

    yield of_kind
    assert bool(of_kind("broken rule")) == ("breaks_a_rule" in request.keywords), of_kind(
        "broken rule"
    )
