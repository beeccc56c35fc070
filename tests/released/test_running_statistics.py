"""A released sweep's networks are judged as the release judged them."""

import re
from contextlib import closing

import pytest

from tests.released.homes import unpack
from tests.support.rig import Rig
from tests.support.winners import cli


def test_a_stored_networks_run_is_replayed_with_its_running_statistics(tmp_path):
    home, recorded = unpack(tmp_path)
    rig, stored = Rig(home), recorded["sweeps"]["sresnet"]
    with closing(rig.db):
        told = cli(rig, "replay", stored["sweep"]["id"], "--trial", 0).output
    losses = [float(loss) for loss in re.findall(r"epoch \d+:.* val_loss (\S+)", told)]
    expected = [epoch["metrics"]["val_loss"]["values"][0] for epoch in stored["histories"][0]]
    assert losses == pytest.approx(expected, rel=1e-2)  # The sums differ a little between CPUs.
