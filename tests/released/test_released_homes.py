"""A home that a release wrote opens whole at another path, and its paused sweeps go on."""

import hashlib
import json
import re

import httpx
import pytest

from tests.released.homes import RELEASE, unpack
from tests.support.checks import assert_mirrored, assert_undisturbed, mlflow_runs, tags_of
from tests.support.stack import Stack


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def opened(request, tmp_path_factory):
    """The service, the release's answers, and this version's answers from before any resume."""
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    home, recorded = unpack(tmp_path_factory.mktemp("released"), url)
    with Stack(home, database_url=url, cpus=4, gpus=0) as stack:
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
        "logs": [get(f"{path}/logs").text for path in paths],
        "models": {path: hashlib.sha256(get(f"{path}/model").content).hexdigest() for path in kept},
        "mlflow_runs": sorted(runs),
    }


def allow_intended_changes(name, old, new):
    """The only answers that may differ from the release's. Each is checked, then taken out."""
    if name == "cancelled while adding seeds":
        # The release's spec claimed 4 seeds, though the trials have 2.
        assert new["sweep"]["spec"]["seeds"] in (2, old["sweep"]["spec"].pop("seeds"))
    if name == "paused while adding seeds":
        # Trials 1 and 2 wait for a third seed. They may show as complete with the two they have.
        for number in (1, 2):
            was, now = old["trials"][number], new["trials"][number]
            state, seeds = was.pop("state"), was.pop("seeds")
            assert (now["state"], now["seeds"]) in [("complete", seeds[:2]), (state, seeds)]
            for epoch in (*old["histories"][number], *new["histories"][number]):
                epoch["metrics"] = {key: m["values"][:2] for key, m in epoch["metrics"].items()}
                del epoch["seconds"]
        # These follow from the trials' states.
        del old["ranking"], old["sweep"]["counts"], old["sweep"]["seconds_left"]


def assert_kept(old, new, path):
    """Every recorded field still has its value. New fields may appear."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and old.keys() <= new.keys(), path
        for key in old:
            assert_kept(old[key], new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    elif path.endswith(".mlflow_url"):  # Its port is the service's.
        assert new.partition("#")[2] == old.partition("#")[2], path
    elif isinstance(old, float):
        tolerance = 1e-3 if path.endswith((".seconds", ".seconds_left")) else 1e-9
        assert new == pytest.approx(old, rel=tolerance), path
    else:
        assert new == old, path


def test_every_recorded_answer_stands(opened):
    stack, recorded, now = opened
    assert [sweep.name for sweep in stack.client.sweeps()] == list(recorded["sweeps"])
    for name, old in recorded["sweeps"].items():
        allow_intended_changes(name, old, now[name])
        assert_kept(old, now[name], name)
    assert_kept(recorded["datasets"], stack.http.get("/datasets").json()["items"], "datasets")


def test_the_kept_model_predicts_as_it_did(opened):
    stack, recorded, now = opened
    done = stack.cli("predict", now["sresnet"]["sweep"]["id"], RELEASE / "column.png", "--json")
    assert done.returncode == 0, done.stderr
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


def test_paused_sweeps_go_on_from_their_checkpoints_to_undisturbed_numbers(opened):
    stack, recorded, now = opened
    client = stack.client
    ids = {name: now[name]["sweep"]["id"] for name in now if name.startswith("paused")}
    for sweep_id in ids.values():
        client.resume(sweep_id)
    for sweep_id in ids.values():
        stack.finish(sweep_id)

    def added_to_log(name, number):
        return client.logs(ids[name], number).removeprefix(now[name]["logs"][number])

    for name, number in [
        ("paused toy", 0),
        ("paused while adding seeds", 1),
        ("paused sresnet", 0),
    ]:
        assert re.search("from the checkpoint of epoch [1-9]", added_to_log(name, number)), name
    for number, starts in enumerate([["3", "0"], ["3"]]):  # Paused in the first seed; the second.
        assert re.findall(r"starting after (\d)", added_to_log("paused script", number)) == starts

    for name in ("paused toy", "paused while adding seeds"):
        assert {len(trial.seeds) for trial in assert_undisturbed(stack, ids[name])} == {3}
        assert_mirrored(stack, ids[name])
    # The release ran the same specs undisturbed. The network's sums differ a little between CPUs.
    for name, metric, tolerance in [("script", "val_error", 0), ("sresnet", "val_loss", 1e-2)]:
        twin, resumed = recorded["sweeps"][name], answers(stack, ids[f"paused {name}"])
        records = [
            [*found["trials"], *(epoch for history in found["histories"] for epoch in history)]
            for found in (twin, resumed)
        ]
        for old, new in zip(*records, strict=True):
            # A script's history had only its first seed's values.
            expected, got = old["metrics"][metric]["values"], new["metrics"][metric]["values"]
            assert got[: len(expected)] == pytest.approx(expected, rel=tolerance), name
