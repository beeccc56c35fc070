"""A sweep is moved by backups while it runs: from SQLite to PostgreSQL, and back."""

from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.stack import Stack, toy_spec


def cli(stack, command, file):
    settings = {name: value for name, value in stack.env.items() if name.startswith("DEPTHSWEEP_")}
    result = CliRunner().invoke(app, [command, str(file)], env=settings)
    assert (result.exit_code, result.stderr) == (0, ""), result.exception


def back_up_after_a_trial(stack, sweep_id, file):
    done = stack.client.sweep(sweep_id).counts["complete"]
    stack.until(sweep_id, lambda s: s.counts["complete"] > done or s.state.ended)
    cli(stack, "backup", file)


def test_a_running_sweep_goes_on_from_a_backup(tmp_path, postgres):
    settings = {"cpus": 2, "gpus": 0, "checkpoint_seconds": 0}
    outside = {"database_url": postgres.new_database(), "storage": tmp_path / "storage"}
    first, last = Stack(tmp_path / "first", **settings), Stack(tmp_path / "last", **settings)
    middle = Stack(tmp_path / "middle", **settings, **outside)
    # Each trial is better than the last, so kept models are replaced all the time.
    values = [round(3 - 0.1 * step, 1) for step in range(8)]
    spec = toy_spec(x=values, epochs=6, sleep=0.1, top={"seeds": 2, "keep_models": 1})

    with first:
        sweep_id = first.client.submit(spec).id
        back_up_after_a_trial(first, sweep_id, tmp_path / "first.zip")
    cli(middle, "restore", tmp_path / "first.zip")
    with middle:
        back_up_after_a_trial(middle, sweep_id, tmp_path / "middle.zip")
        # This needs PostgreSQL's sequence to be past the restored rows.
        newer = middle.client.submit(toy_spec(x=0.1)).id
        assert [sweep.id for sweep in middle.client.sweeps()] == [newer, sweep_id]
    cli(last, "restore", tmp_path / "middle.zip")
    with last:
        best = last.finish(sweep_id).best
        assert len(assert_undisturbed(last, sweep_id)) == len(values)
        assert_mirrored(last, sweep_id)
        assert last.http.get(f"/sweeps/{sweep_id}/trials/{best.number}/model").content[:2] == b"PK"
