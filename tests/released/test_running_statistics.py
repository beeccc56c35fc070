"""A released sweep's networks are judged as the release judged them."""

import re
from contextlib import closing

import pytest

from depthsweep.sweeps.driver.warm_start import priors
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.search.optuna_search import OptunaSearch
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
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


@pytest.mark.parametrize(("running_statistics", "ranked_apart"), [(False, True), (True, False)])
def test_a_warm_start_ranks_only_scores_of_one_kind_together(
    tmp_path, running_statistics, ranked_apart
):
    home, recorded = unpack(tmp_path)
    rig, stored = Rig(home), recorded["sweeps"]["sresnet"]["sweep"]
    parameters = stored["spec"]["parameters"] | {"lr": {"min": 0.001, "max": 0.1}}
    search = {"method": "bayes", "run_cap": 3, "warm_start": stored["id"]}
    spec = Spec.model_validate(search | {"dataset": "strokes", "parameters": parameters})
    with closing(rig.db):
        space = Space(spec, spec.make_trainer(), reading.sweep(rig.db, stored["id"]).data)
        earlier = priors(rig.db, space, running_statistics=running_statistics)
    ((_, source),) = OptunaSearch(space, Draws(space, []), earlier, [])._earlier
    assert bool(source) == ranked_apart
