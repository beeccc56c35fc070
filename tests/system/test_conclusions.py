"""Conclusions as a client and MLflow get them."""

import httpx
import pytest

from depthsweep.service.client import ApiError
from depthsweep.sweeps.report.wording import finding_as_markdown
from tests.support.checks import assert_mirrored, tags_of
from tests.support.stack import toy_spec


def test_effects_reach_the_api_and_mlflow_whose_newest_curves_sort_first(service):
    sweep = service.run(toy_spec(x=[0.0, 1.0], epochs=1, top={"seeds": 3}))
    (effect,) = service.client.effects(sweep.id).effects
    assert (effect.parameter, effect.a, effect.b, effect.verdict) == ("x", 0, 1, "a is better")
    assert effect.ci95[0] < -1 < effect.ci95[1]
    with pytest.raises(ApiError, match="has no `versus`"):
        service.client.versus(sweep.id)
    service.mirrored(sweep.id)
    service.client.extend(sweep.id, seeds=4)
    sweep = service.mirrored(service.finish(sweep.id).id)
    summary = assert_mirrored(service, sweep.id)[sweep.mlflow_run_id]
    assert tags_of(summary)["finding"] == service.client.ranking(sweep.id).finding
    described = finding_as_markdown(service.client.finding(sweep.id))
    assert described in tags_of(summary)["mlflow.note.content"]
    assert " lower with x=0 than with x=1." in tags_of(summary)["finding"]
    assert sorted(tags_of(summary, "metrics")) == ["998_round_2/error_vs_x", "error_vs_x"]
    query = {"run_id": sweep.mlflow_run_id, "path": "effects.tex"}
    assert "a is better" in httpx.get(f"{service.mlflow_url}/get-artifact", params=query).text


def test_versus_and_a_race_run_on_the_cluster_and_show_in_the_dashboard(service):
    top = {"method": "random", "run_cap": 2, "versus": {"parameter": "epochs", "repeats": 3}}
    tuned = service.client.submit(
        toy_spec(x={"min": 0.2, "max": 0.4}, epochs=[1, 2], top=top | {"confirm": {"seeds": 2}})
    )
    raced = service.run(toy_spec(x=[0.3, 2.0], epochs=1, top={"seeds": "auto"}))
    found = service.client.versus(service.finish(tuned.id).id, "val_error")
    assert [(group.value, group.n) for group in found.groups] == [(1, 3), (2, 3)]
    assert found.differences[0].verdict == "b is better"
    assert raced.best.confirms == 0
    shown = (tuned, "", "Tuned equally"), (raced, "/table", "has its confirmed result")
    for sweep, part, words in shown:
        assert words in service.http.get(f"/ui/sweeps/{sweep.id}{part}").raise_for_status().text
        assert_mirrored(service, sweep.id)
    assert service.http.get(f"/sweeps/{tuned.id}/export/budget").content[1:4] == b"PNG"
