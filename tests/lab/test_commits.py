"""Variants that name a commit, through `run` and `submit`, and the checks of `ab`."""

import json
import shutil
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import pytest

from depthsweep.service.client import ApiError
from depthsweep.service.home.ab_account import Account
from depthsweep.service.runtime import ab
from depthsweep.service.runtime.claiming import claim
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.storage.files import Storage
from tests.lab.test_uploads import git
from tests.service.test_run_folders import to_its_end
from tests.support.backups import back_up, restored
from tests.support.projects import project, wheel, write
from tests.support.script_rig import plan, run, submitted
from tests.support.winners import best, cli, output_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "variants"
SIDES = {"variants": {"before": {"commit": "HEAD"}, "now": {}}, "seeds": 1}
SCRIPT = """
    import os
    from pkg.model import LOSS
    new = sum(map(os.path.exists, ["staged.csv", "untracked.json", "fresh"]))
    print(f"loss={LOSS + 10 * new + 100 * os.path.exists('gone.txt')}")
"""


def committed(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A change")
    return git(folder, "rev-parse", "HEAD").strip()


def edited_in_every_way(folder):
    """The commit gives 101, and the working tree 32."""
    spec = project(folder, SCRIPT, {"pkg/model.py": "LOSS = 1", "gone.txt": ""}, **SIDES)
    commit = committed(folder)
    write(folder, {"pkg/model.py": "LOSS = 7"})
    git(folder, "stash", "-q")
    write(
        folder,
        {"pkg/model.py": "LOSS = 2", "staged.csv": "", "untracked.json": "", "fresh/a.py": ""},
    )
    git(folder, "add", "staged.csv")
    git(folder, "update-index", "--assume-unchanged", "pkg/model.py")
    (folder / "gone.txt").unlink()
    (folder / "train.py").touch()  # `git status` would now refresh the index.
    return spec, commit


def everything_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def losses(trials):
    return [trial.metrics["loss"][0] for trial in trials]


def test_each_side_runs_its_own_code_and_the_repository_is_left_alone(rig, laptop):
    spec, commit = edited_in_every_way(laptop)
    before = everything_in(laptop)
    planned = plan(rig, spec.read_bytes(), laptop)
    trials, _ = run(rig, planned)
    assert losses(trials) == [101, 32] and everything_in(laptop) == before
    assert planned.spec.variants["before"].commit == trials[0].details["commit"] == commit
    assert "commit" not in trials[1].details


def test_an_upload_holds_both_sides_and_is_rerun_and_replayed_whole(lab, laptop):
    spec, commit = edited_in_every_way(laptop)
    before = everything_in(laptop)
    first = lab.run(lab.member().submit(spec))
    assert everything_in(laptop) == before and first.code.from_member
    assert first.spec["variants"]["before"]["commit"] == commit
    shutil.rmtree(laptop / ".git")
    again = lab.run(lab.member().rerun(first.id))
    assert again.code.hash == first.code.hash
    assert losses(lab.rig.trials(first.id)) == losses(lab.rig.trials(again.id)) == [101, 32]
    assert [one.mean for one in lab.member().variants(first.id).variants] == [101, 32]
    assert "loss=101.0" in lab.cli("replay", first.id, "--trial", 0, user="member-a").stdout
    assert "a member's" in lab.cli("replay", first.id, "--trial", 0).stderr


def test_data_is_for_both_and_code_above_the_script_is_the_revisions(rig, laptop):
    script = """
        import sys
        sys.path.insert(0, "..")
        from library import LOSS
        print(f"loss={LOSS + int(open('ignored.txt').read()) + int(open('new.csv').read())}")
    """
    spec = project(inner := laptop / "experiments", script, **SIDES)
    write(laptop, {"library.py": "LOSS = 1", ".gitignore": "ignored.txt"})
    committed(laptop)
    write(
        laptop,
        {"library.py": "LOSS = 2", "experiments/ignored.txt": "10", "experiments/new.csv": "20"},
    )
    assert losses(run(rig, plan(rig, spec.read_bytes(), inner))[0]) == [31, 32]
    (sweep_id,) = (path.name for path in (rig.settings.home / "unpacked").iterdir())
    assert "loss=31.0" in output_of(best(rig, sweep_id)["command"], inner)


def test_a_tuned_variant_keeps_its_commit_and_that_commits_config_in_its_reruns(rig, laptop):
    script = (
        "import json\nc = json.load(open('c.json'))\nprint(f\"loss={c['x'] + c['y'] + c['z']}\")"
    )
    sides = {"before": {"commit": "HEAD", "set": {"z": 100}}, "now": {"set": {"x": 1}}}
    keys = {"config": "c.json", "parameters": {"x": [1, 2]}, "run_cap": 1, "seeds": {"max": 5}}
    keys["method"] = "grid"
    spec = project(laptop, script, {"c.json": '{"x": 0, "y": 10, "z": 0}'}, variants=sides, **keys)
    committed(laptop)
    write(laptop, {"c.json": '{"x": 0, "y": 20, "z": 0}'})
    with submitted(rig, plan(rig, spec.read_bytes(), laptop)) as sweep_id:
        rig.run(sweep_id)
    assert losses(trial for trial in rig.trials(sweep_id) if trial.is_rerun) == [111] * 5 + [21] * 5


def test_each_side_has_its_own_packages(rig, laptop, tmp_path):
    for version in (1.0, 2.0):
        wheel(tmp_path / "index", "dep", version)
    needs = f"--no-index\n--find-links {tmp_path / 'index'}\ndep=="
    script = "import dep\nprint(f'loss={dep.VERSION}')"
    spec = project(laptop, script, {"requirements.txt": needs + "1.0"}, **SIDES)
    committed(laptop)
    write(laptop, {"requirements.txt": needs + "2.0"})
    assert (
        "both sides run with the same packages" in plan(rig, spec.read_bytes(), laptop).warnings[0]
    )
    own = ["environment.requirements=requirements.txt", "seeds=2"]
    trials, _ = run(rig, plan(rig, spec.read_bytes(), laptop, overrides=own))
    assert [trial.metrics["loss"] for trial in trials] == [[1, 1], [2, 2]]


def test_a_commit_that_cannot_be_run_is_refused(lab, laptop):
    spec = project(laptop, "print('loss=1')", **SIDES)

    def refused(why, *overrides):
        with pytest.raises(BadInput, match=why):
            plan(lab.rig, spec.read_bytes(), laptop, overrides=overrides)
        with pytest.raises(ApiError, match=why):
            lab.admin.submit(spec, overrides)

    refused("not a git repository")
    committed(laptop)
    refused("has no revision 'nowhere'", "variants.before.commit=nowhere")
    write(laptop, {"new.py": ""})
    refused(r"at \w{12}, .* has no file 'new.py'", "program=new.py")
    lab.settings.allow_code, lab.settings.programs_dir = False, laptop
    with pytest.raises(ApiError, match="a commit takes a script in a git repository"):
        lab.admin.submit(spec)


def check(rig, folder, *overrides, see_through=None):
    """As `depthsweep ab ab.yaml --against HEAD`, with no cluster."""
    wanted = ab.request(
        rig.settings, (folder / "ab.yaml").read_bytes(), "HEAD", overrides, [folder]
    )
    with ExitStack() as stack:

        def start(planned):
            claimed = stack.enter_context(claim(rig.settings, rig.db, planned, fresh=False))
            place = rig.settings.home / "unpacked" / claimed.sweep_id
            Storage(rig.settings.storage_url, claimed.sweep_id).read_folder(CODE_ARCHIVE, place)
            stack.enter_context(chdir(place))
            return claimed.sweep_id

        return ab.run_check(rig.db, wanted, start, see_through or rig.run)


@pytest.fixture
def example(laptop):
    shutil.copytree(EXAMPLE, laptop, dirs_exist_ok=True)
    committed(laptop)
    return laptop


def edit(folder, old, new):
    (script := folder / "train.py").write_text(script.read_text().replace(old, new))


def test_checks_are_counted_get_fresh_seeds_and_notice_a_retry(rig, example):
    edit(example, '"""Fits', '"""It fits')
    first, retry = check(rig, example), check(rig, example)
    assert (first.verdict, first.runs, first.check) == ("equal", 6, 1)
    assert retry.sentence == (
        "The working tree equals HEAD: they gave the same val_loss on every seed "
        "(check 2 in this project, 0 won so far; attempt 2 at this same change)."
    )
    assert retry.false_win_rate < first.false_win_rate / 2
    assert not {*rig.trials(first.sweep)[0].seeds} & {*rig.trials(retry.sweep)[0].seeds}
    edit(example, "range(STEPS)", "range(STEP)")
    broken = check(rig, example)
    assert (broken.verdict, broken.earlier_verdicts) == ("worse", [])
    assert "NameError" in broken.sentence and broken.runs <= 6


def test_an_interrupted_check_is_continued_and_charged_once(rig, example):
    paused = check(rig, example, see_through=lambda sweep: control.pause(rig.db, sweep, "by hand"))
    assert paused.verdict is None and "continues this check" in paused.sentence

    def die_as_it_ends(sweep_id):
        rig.run(sweep_id)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(rig, example, see_through=die_as_it_ends)
    done = check(rig, example)
    assert (done.verdict, done.check, done.sweep) == ("equal", 1, paused.sweep)


def test_a_pinned_seed_gives_no_verdict(rig, example):
    edit(example, "random.seed(args.seed)", "random.seed(42)")
    committed(example)
    edit(example, "STEPS = 20", "STEPS = 200")
    found = check(rig, example)
    assert found.verdict == "undecided" and "pins its seed" in found.sentence
    edit(example, "range(STEPS)", "range(STEP)")
    broken = check(rig, example)
    assert broken.verdict == "worse" and "NameError" in broken.sentence


def test_checks_at_once_each_have_a_place_and_a_damaged_account_is_not_forgotten(tmp_path):
    one, other = Account(tmp_path, "project"), Account(tmp_path, "project")
    with one.opened("change", "request") as first, other.opened("change", "request") as second:
        other.record(second, "b", "better")
        one.record(first, "a", "worse")
    assert second.false_win_rate < first.false_win_rate / 2 and first.seed != second.seed
    assert [(c.number, c.verdict) for c in one.checks()] == [(1, "worse"), (2, "better")]
    for content, why in ((json.dumps({"format": 2}), "a newer depthsweep"), ("{", "is damaged")):
        (tmp_path / "ab" / "project.json").write_text(content)
        with pytest.raises(Conflict, match=why), one.opened("change", "request"):
            pass


def test_a_backup_keeps_the_account(rig, tmp_path):
    with Account(rig.settings.home, "project").opened("change", "request") as made:
        back_up(rig.settings, tmp_path / "copy.zip")
    with closing(restored(tmp_path / "copy.zip").db):
        assert Account(tmp_path / "copy", "project").checks() == [made]


def test_ab_refuses_what_it_cannot_compare_before_it_starts_anything(rig, example):
    for spec, why in (("ablation.yaml", "makes its own two variants"), ("quickstart", "a script")):
        done = cli(rig, "ab", spec, "--against", "HEAD")
        assert done.exit_code == 2 and why in done.stderr


def test_a_revision_imports_its_own_code_by_an_absolute_path(rig, laptop):
    script = f"import sys\nsys.path.insert(0, '{laptop}/lib')\nimport model"
    spec = project(laptop, script, {"lib/model.py": "print('loss=1')"}, **SIDES)
    committed(laptop)
    write(laptop, {"lib/model.py": "print('loss=2')"})
    assert losses(run(rig, plan(rig, spec.read_bytes(), laptop))[0]) == [1, 2]


def test_a_revision_cannot_import_from_a_folder_that_is_newer(rig, laptop, monkeypatch):
    script = "try: from fast import LOSS\nexcept ImportError: LOSS = 1\nprint(f'loss={LOSS}')"
    spec = project(laptop, script, **SIDES)
    committed(laptop)
    write(laptop, {"src/fast.py": "LOSS = 2"})
    monkeypatch.setenv("PYTHONPATH", str(laptop / "src"))
    assert losses(run(rig, plan(rig, spec.read_bytes(), laptop))[0]) == [1, 2]


def test_a_revision_that_reads_the_working_trees_file_stops_the_sweep(rig, laptop):
    spec = project(laptop, f"print(open('{laptop}/a.json').read())", {"a.json": "loss=1"}, **SIDES)
    committed(laptop)
    write(laptop, {"a.json": "loss=2"})
    before, *_ = rig.trials(to_its_end(rig, plan(rig, spec.read_bytes(), laptop)))
    assert before.state == "failed" and "a.json by its absolute path" in before.reason


def test_a_revision_lacks_what_was_built_from_other_source(rig, laptop):
    script = "import os\nprint(f\"loss={int(os.path.exists('fast.so'))}\")"
    files = {"fast.c": "1", "fast.so": "", ".gitignore": "*.so"}
    spec = project(laptop, script, files, **SIDES)
    committed(laptop)
    assert plan(rig, spec.read_bytes(), laptop).warnings == []
    write(laptop, {"fast.c": "2"})
    planned = plan(rig, spec.read_bytes(), laptop)
    assert "without fast.so" in planned.warnings[0] and losses(run(rig, planned)[0]) == [0, 1]


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_script_that_asks_git_leaves_the_index_alone(rig, laptop, tmp_path, is_linked):
    asks = "git status" if is_linked else "git describe --always --dirty"
    project(laptop, f"import os\nprint(f\"loss={{os.system('{asks}')}}\")", **SIDES)
    committed(laptop)
    if is_linked:
        git(laptop, "worktree", "add", "-q", str(tmp_path / "linked"))
    folder, before = tmp_path / "linked" if is_linked else laptop, everything_in(laptop)
    trials, _ = run(rig, plan(rig, (folder / "sweep.yaml").read_bytes(), folder))
    assert losses(trials) == [0, 0] and everything_in(laptop) == before


def test_an_interrupted_check_is_not_continued_for_other_edits(rig, example):
    write(example, {"settings.json": "1"})
    paused = check(rig, example, see_through=lambda sweep: control.pause(rig.db, sweep, "by hand"))
    write(example, {"settings.json": "2"})
    done = check(rig, example)
    assert done.check == 2 and done.sweep != paused.sweep
    assert "may not reach" in done.caveats[0]


def test_a_revision_that_crashes_gives_no_verdict(rig, example):
    edit(example, "range(STEPS)", "range(STEP)")
    committed(example)
    edit(example, "range(STEP)", "range(STEPS)")
    found = check(rig, example)
    assert found.verdict is None and "HEAD failed" in found.sentence
