"""Controlling and sharing, through the client, on a real cluster of four slots."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from depthsweep.service.client import ApiError
from depthsweep.service.presentation import schemas
from tests.support.checks import assert_mirrored, assert_undisturbed, mlflow_runs
from tests.support.stack import eventually, toy_spec

ENDLESS = {"epochs": 100_000, "sleep": 0.2}


def running(count):
    return lambda sweep: sweep.counts["running"] == count


def cpus_used(service):
    return sum(node.cpus_used for node in service.client.cluster().nodes)


def trained(service, sweep_id, epochs):
    return lambda _: any(t.epochs_done >= epochs for t in service.client.trials(sweep_id))


def test_pause_resume_extend_and_delete(service):
    client = service.client
    top = {"method": "random", "run_cap": 1, "name": "a\u2028b"}
    sweep = client.submit(toy_spec(x={"min": 0.0, "max": 1.0}, epochs=20, sleep=0.2, top=top))
    service.until(sweep.id, trained(service, sweep.id, 1))
    assert client.pause(sweep.id).state == "pausing"
    service.finish(sweep.id, "paused")
    eventually(lambda: cpus_used(service) == 0, "the resources to come free")
    reached = client.trial(sweep.id, 0).epochs_done

    client.resume(sweep.id)
    events = list(client.events(sweep.id))
    assert events[-1].state == "finished"
    assert len({event.epochs_done for event in events if isinstance(event, schemas.Trial)}) > 1
    assert f"checkpoint of epoch {reached}\n" in client.logs(sweep.id, 0)
    service.mirrored(sweep.id)

    extended = service.cli("extend", sweep.id, "--run-cap", 2, "--seeds", 2, "--json")
    assert json.loads(extended.stdout)["state"] in ("queued", "running")
    watched = service.cli("watch", sweep.id)
    assert watched.returncode == 0
    assert "Ranking by val_error" in watched.stdout
    assert [len(trial.seeds) for trial in assert_undisturbed(service, sweep.id)] == [2, 2]
    assert_mirrored(service, sweep.id)

    run_id = client.sweep(sweep.id).mlflow_run_id
    client.delete(sweep.id)
    assert service.http.get(f"/sweeps/{sweep.id}").status_code == 404

    def stage():
        return service.mlflow("GET", "runs/get", params={"run_id": run_id})["run"]["info"]

    eventually(lambda: stage()["lifecycle_stage"] == "deleted", "MLflow's runs to be deleted")
    assert list(service.home.glob(f"*/{sweep.id}")) == []


def test_sweeps_share_a_full_cluster_by_priority(service):
    client = service.client
    first = client.submit(toy_spec(x=[0, 1, 2, 3], **ENDLESS))
    service.until(first.id, running(4))
    second = client.submit(toy_spec(x=[0, 1, 2, 3], **ENDLESS, top={"priority": 3}))
    try:
        service.until(second.id, running(3))
        assert client.sweep(first.id).counts["running"] == 1
        displaced = list(client.trials(first.id, ["pending"]))
        assert len(displaced) == 3

        whole = client.submit(toy_spec(top={"resources": {"cpus": 4}}))
        waiting = service.until(whole.id, lambda sweep: sweep.reason)
        assert (waiting.state, "other sweeps" in waiting.reason) == ("queued", True)
        client.cancel(whole.id)

        client.extend(second.id, max_concurrent=2)
        service.until(first.id, running(2))
        back = next(t for t in displaced if client.trial(first.id, t.number).state == "running")
        resumed = f"epoch {back.epochs_done + 1}:"
        log = eventually(lambda: resumed in (text := client.logs(first.id, back.number)) and text)
        assert log.count("epoch 1:") == 1
    finally:
        for sweep in (first, second):
            assert client.cancel(sweep.id).counts["running"] == 0
    eventually(lambda: cpus_used(service) == 0, "the resources to come free")
    checkpoints = service.home / "sweeps" / first.id / "checkpoints"
    eventually(lambda: not checkpoints.exists(), "the checkpoints to be removed")
    assert_mirrored(service, first.id)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_workers_of_one_thread_are_forked_but_draw_their_own_numbers(service):
    def workers(count, cpus):
        spec = toy_spec(x=list(range(count)), **ENDLESS, top={"resources": {"cpus": cpus}})
        sweeps.append(service.client.submit(spec).id)

        def details():
            found = [t.details for t in service.client.trials(sweeps[-1]) if t.epochs_done]
            return len(found) == count and found

        return eventually(details, "the first epochs")

    sweeps = []
    try:
        narrow, wide = workers(2, cpus=1), workers(1, cpus=2)
        [server] = service.processes("tune.fork_server")
        assert {one["pid"] for one in narrow} == {child.pid for child in server.children()}
        assert Path(f"/proc/{narrow[0]['pid']}/oom_score_adj").read_text() == "1000\n"
        assert narrow[0]["unseeded"] != narrow[1]["unseeded"]
        given = service.env.get("OMP_NUM_THREADS")
        assert [one["threads"] for one in narrow + wide] == ([given] * 3 if given else list("112"))
    finally:
        for sweep_id in sweeps:
            service.client.cancel(sweep_id)
    eventually(lambda: not server.children(), "the workers to end")


def test_a_request_that_no_node_can_meet_is_refused_with_the_sizes(service):
    with pytest.raises(ApiError, match="4 CPUs and 0 GPUs") as refusal:
        service.client.submit(toy_spec(top={"resources": {"gpus": 1}}))
    assert (refusal.value.status, refusal.value.problem.errors[0].field) == (422, "resources")


def test_faulty_trials_fail_alone_and_only_they_are_retried(service):
    client = service.client
    faults = ["none", "raise", "nan", "memory", "hang"]
    sweep = service.run(toy_spec(fault=faults, top={"trial_timeout": 3, "max_concurrent": 2}))
    trials = {trial.params["fault"]: trial for trial in client.trials(sweep.id)}
    states = [trials[fault].state for fault in faults]
    assert states == ["complete", "failed", "diverged", "failed", "failed"]
    assert "out of memory" in trials["memory"].reason
    assert "trial_timeout" in client.logs(sweep.id, trials["hang"].number)
    assert "Traceback" in service.cli("logs", sweep.id, trials["raise"].number).stdout
    assert_mirrored(service, sweep.id)

    service.mended.touch()
    try:
        assert client.retry(sweep.id).counts["pending"] == 3
        assert service.finish(sweep.id).counts["complete"] == 4
    finally:
        service.mended.unlink()
    assert client.logs(sweep.id, trials["none"].number).count("starting on") == 1
    assert_mirrored(service, sweep.id)


def test_a_sweep_whose_first_trials_all_fail_stops_early_and_says_why(service):
    spec = toy_spec(x=list(range(50)), fault="raise", top={"max_concurrent": 1})
    sweep = service.finish(service.client.submit(spec).id, "failed")
    assert "the toy broke" in sweep.reason
    assert sweep.counts["failed"] == sum(sweep.counts.values()) < 10


def test_a_half_written_checkpoint_gives_way_to_the_one_before(service):
    client = service.client
    sweep = client.submit(toy_spec(epochs=30, sleep=0.2))

    def train_and_pause():
        done = sum(trial.epochs_done for trial in client.trials(sweep.id))
        eventually(lambda: any(t.epochs_done > done for t in client.trials(sweep.id)), "an epoch")
        client.pause(sweep.id)
        service.finish(sweep.id, "paused")

    train_and_pause()
    client.resume(sweep.id)
    train_and_pause()
    older, newest = sorted((service.home / "sweeps" / sweep.id / "checkpoints").rglob("*.zip"))
    newest.write_bytes(newest.read_bytes()[: newest.stat().st_size // 2])
    client.resume(sweep.id)
    service.finish(sweep.id)
    assert_undisturbed(service, sweep.id)
    log = client.logs(sweep.id, 0)
    assert newest.name in log
    assert log.count(f"checkpoint of epoch {int(older.stem)}\n") == 2


def test_a_sweep_with_no_result_answers_everywhere_and_calls_its_webhook(service):
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        hook = f"http://127.0.0.1:{receiver.server_port}/hook-secret"
        top = {"webhook": hook, "max_concurrent": 1}
        sweep = service.run(toy_spec(x=[0, 1], fault="nan", top=top))
        eventually(lambda: calls, "the webhook")
        receiver.shutdown()
    assert [(call["id"], call["state"], call["best"]) for call in calls] == [
        (sweep.id, "finished", None)
    ]
    seen = [json.dumps(mlflow_runs(service, service.mirrored(sweep.id)))]
    for path in ("", "/trials", "/curves", "/ranking", "/importance", "/report", "/events"):
        answer = service.http.get(f"/sweeps/{sweep.id}{path}")
        assert answer.status_code == 200, path
        seen.append(answer.text)
    assert service.http.get(f"/sweeps/{sweep.id}/compare?a=0&b=1").status_code == 409

    written = [service.log, *(service.home / "logs").iterdir()]
    written += [path for path in (service.home / "results").rglob("*") if path.is_file()]
    everything = "".join(seen) + "".join(path.read_text(errors="replace") for path in written)
    for secret in ("hook-secret", service.token, (service.home / "ray-token").read_text()):
        assert secret not in everything


def test_the_operator_sees_the_cluster_and_its_metrics(service):
    assert [(node.cpus, node.gpus) for node in service.client.cluster().nodes] == [(4, 0)]
    assert "depthsweep_cpus 4.0" in service.http.get("/metrics").text
    lines = [line for line in service.log.read_text().splitlines() if line.startswith("{")]
    assert {"time", "level", "message"} <= json.loads(lines[0]).keys()


def test_every_port_is_on_loopback(service):
    listening = {
        (connection.laddr.ip.removeprefix("::ffff:"), process.name())
        for process in service.processes()
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening
    assert [entry for entry in listening if entry[0] not in ("127.0.0.1", "::1")] == []


def test_mlflow_refuses_other_sites_pages(service):
    def status(**headers):
        url = f"{service.mlflow_url}/ajax-api/2.0/mlflow/experiments/search"
        return httpx.post(url, json={"max_results": 1}, headers=headers, timeout=120).status_code

    site = f"http://127.0.0.1:{service.mlflow_port}"
    assert httpx.get(site).status_code == 401
    assert status() == status(Origin=site) == 200
    assert status(Host="other.test") == status(Origin="http://other.test") == 403
