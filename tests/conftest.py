import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which is not part of the repository."""
    folder = os.environ.get("DEPTHSWEEP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data sets: set DEPTHSWEEP_TEST_DATA to their folder")
    return Path(folder).resolve()
