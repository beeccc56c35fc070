"""A home that a release wrote opens whole at another path, and its paused sweeps go on."""

import hashlib
import json
import re
import shutil

import httpx
import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.sweeps.mirror.store import missing_artifacts, relocate
from tests.released.homes import RELEASE, assert_kept, contents, unpack
from tests.support.checks import assert_mirrored, assert_undisturbed, mlflow_runs, tags_of
from tests.support.stack import Stack, eventually

FROM_CHECKPOINT = "from the checkpoint of epoch [1-9]"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def opened(request, tmp_path_factory):
    """A copy's service, the release's answers, and this version's from before any resume."""
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    original, recorded = unpack(tmp_path_factory.mktemp("released"), url)
    relocate(original)
    copy = shutil.copytree(original, original.with_name("a cöpy, 100%"))
    with Stack(copy, database_url=url, cpus=4, gpus=0) as stack:
        sweeps = recorded["sweeps"]
        yield (
            stack,
            recorded,
            {name: answers(stack, sweeps[name]["sweep"]["id"]) for name in sweeps},
        )


def answers(stack, sweep_id):
    def get(path):
        return stack.http.get(f"/sweeps/{sweep_id}{path}").raise_for_status()

    runs = mlflow_runs(stack, stack.mirrored(sweep_id))
    trials = get("/trials").json()["items"]
    paths = [f"/trials/{trial['number']}" for trial in trials]
    kept = [path for path, trial in zip(paths, trials, strict=True) if trial["has_model"]]
    return {
        "sweep": get("").json(),
        "trials": trials,
        "histories": [get(f"{path}/history").json()["items"] for path in paths],
        "ranking": get("/ranking").json(),
        "logs": [without_headings(get(f"{path}/logs").text) for path in paths],
        "models": {path: hashlib.sha256(get(f"{path}/model").content).hexdigest() for path in kept},
        "mlflow_runs": sorted(runs),
    }


def without_headings(log):
    """The release put a trial's jobs' logs one after another, with nothing between."""
    return re.sub(r"(?m)^==> replicate .* <==\n", "", log)


def allow_intended_changes(name, old, new):
    """The only answers that may differ from the release's. Each is checked, then taken out."""
    # The release showed a complete trial's reason below its log too, which does not hold it.
    old["logs"] = [re.sub("complete: its added seeds .*\n", "", log) for log in old["logs"]]
    # The finding is prose, and says more now. It names the same parameters as the best.
    for setting in re.findall(r"^Trial \d+( \(.*?\))", old["ranking"].pop("finding")):
        assert setting in new["ranking"]["finding"] or name == "paused while adding seeds"
    if name == "seeds added":
        # The release's test did not allow for the look that was taken before they were added.
        for was, now in zip(
            old["ranking"]["ranking"][1:], new["ranking"]["ranking"][1:], strict=True
        ):
            assert now["p_value"] >= was.pop("p_value")
    if name == "script":
        # The release called the same gap on both seeds a tie. It is now not judged.
        was, now = old["ranking"]["ranking"][1], new["ranking"]["ranking"][1]
        assert (was.pop("tied"), now["tied"], now["p_value"]) == (True, None, None)
        del was["p_value"]
    if name == "cancelled while adding seeds":
        # The release's spec claimed 4 seeds, though the trials have 2.
        assert new["sweep"]["spec"]["seeds"] == 2 != old["sweep"]["spec"].pop("seeds")
    if name == "paused while adding seeds":
        # Trials 1 and 2 wait for a third seed. They now show as complete with the two they have.
        for number in (1, 2):
            was, now = old["trials"][number], new["trials"][number]
            assert (was.pop("state"), now["state"]) == ("pending", "complete")
            assert now["seeds"] == was.pop("seeds")[:2]
            for epoch in (*old["histories"][number], *new["histories"][number]):
                epoch["metrics"] = {key: m["values"][:2] for key, m in epoch["metrics"].items()}
                del epoch["seconds"]
        # These follow from the trials' states.
        assert (old["sweep"].pop("best")["number"], new["sweep"]["best"]["number"]) == (0, 1)
        del old["ranking"], old["sweep"]["counts"], old["sweep"]["seconds_left"]


def test_every_recorded_answer_stands(opened):
    stack, recorded, now = opened
    assert [sweep.name for sweep in stack.client.sweeps()] == list(recorded["sweeps"])
    for name, old in recorded["sweeps"].items():
        allow_intended_changes(name, old, now[name])
        assert_kept(old, now[name], name)
    assert_kept(recorded["datasets"], stack.http.get("/datasets").json()["items"], "datasets")


def test_its_sweeps_and_data_sets_are_the_admins(opened):
    stack, recorded, _ = opened
    assert [sweep.name for sweep in stack.client.sweeps(owner="admin")] == list(recorded["sweeps"])
    assert {one["owner"] for one in stack.http.get("/datasets").json()["items"]} == {"admin"}
    assert [user.name for user in stack.client.users()] == ["admin"]


def test_the_kept_model_predicts_as_it_did(opened):
    stack, recorded, now = opened
    arguments = ["predict", now["sresnet"]["sweep"]["id"], str(RELEASE / "column.png"), "--json"]
    settings = {name: value for name, value in stack.env.items() if name.startswith("DEPTHSWEEP_")}
    done = CliRunner().invoke(app, arguments, env=settings)
    assert done.exit_code == 0, done.output
    (answer,), expected = json.loads(done.stdout), recorded["prediction"]
    assert answer["label"] == expected["label"]
    assert answer["probability"] == pytest.approx(expected["probability"], rel=1e-4)


def test_mlflow_serves_the_artifacts(opened):
    stack, _, now = opened
    for sweep in stack.client.sweeps(state=["finished", "cancelled"]):
        query = {"run_uuid": stack.mirrored(sweep.id).mlflow_run_id, "path": "spec.json"}
        answer = httpx.get(f"{stack.mlflow_url}/get-artifact", params=query, timeout=60)
        assert answer.json()["name"] == sweep.name
    sweep = stack.client.sweep(now["sresnet"]["sweep"]["id"])
    model = tags_of(mlflow_runs(stack, sweep)[sweep.mlflow_run_id])["model_uri"].split("/")[-1]
    url = f"{stack.mlflow_url}/ajax-api/2.0/mlflow/logged-models/{model}/artifacts/files"
    assert model in httpx.get(url, params={"artifact_file_path": "MLmodel"}, timeout=60).text


def resumed(opened, *names):
    """Runs these sweeps to their end. Returns what each trial added to its log."""
    stack, _, now = opened
    ids = {name: now[name]["sweep"]["id"] for name in names}
    for sweep_id in ids.values():
        stack.client.resume(sweep_id)
    for sweep_id in ids.values():
        stack.finish(sweep_id)
    return [
        [
            without_headings(stack.client.logs(ids[name], n)).removeprefix(old)
            for n, old in enumerate(now[name]["logs"])
        ]
        for name in names
    ]


def test_paused_sweeps_go_on_from_their_checkpoints_to_undisturbed_numbers(opened):
    stack, _, now = opened
    names = "paused toy", "paused while adding seeds"
    toy, adding = resumed(opened, *names)
    assert re.search(FROM_CHECKPOINT, toy[0]) and re.search(FROM_CHECKPOINT, adding[1])
    for sweep_id in (now[name]["sweep"]["id"] for name in names):
        assert {len(trial.seeds) for trial in assert_undisturbed(stack, sweep_id)} == {3}
        assert_mirrored(stack, sweep_id)


# These take long, and their checkpoints are the same on either database.
@pytest.mark.parametrize("opened", ["sqlite"], indirect=True)
def test_a_paused_script_and_a_paused_network_do_too(opened):
    stack, recorded, now = opened
    script, network = resumed(opened, "paused script", "paused sresnet")
    assert re.search(FROM_CHECKPOINT, network[0])
    # One trial was paused in its first seed, and one in its second. Seeds may run in any order.
    starts = [sorted(re.findall(r"starting after (\d)", log)) for log in script]
    assert starts == [["0", "3"], ["3"]]
    # The release ran the same specs undisturbed. The network's sums differ a little between CPUs.
    for name, metric, tolerance in [("script", "val_error", 0), ("sresnet", "val_loss", 1e-2)]:
        twin, ended = recorded["sweeps"][name], answers(stack, now[f"paused {name}"]["sweep"]["id"])
        records = [
            [*found["trials"], *(epoch for history in found["histories"] for epoch in history)]
            for found in (twin, ended)
        ]
        for old, new in zip(*records, strict=True):
            # A script's history had only its first seed's values.
            expected, got = old["metrics"][metric]["values"], new["metrics"][metric]["values"]
            assert got[: len(expected)] == pytest.approx(expected, rel=tolerance), name


def test_deleting_a_sweep_in_the_copy_leaves_the_originals_files(opened):
    stack, _, now = opened
    original, sweep_id = stack.home.with_name("home"), now["sresnet"]["sweep"]["id"]
    before = contents(original)
    stack.client.delete(sweep_id)
    eventually(lambda: not any(stack.home.glob(f"mlartifacts/{sweep_id}/*")), "its artifacts to go")
    assert contents(original) == before
    assert missing_artifacts(original) == []
