"""Each run works in a folder of its own, and gives the number that it would give by hand."""

import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from depthsweep.service.submission import snapshot
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.driver_writer import Dismissed
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.script.folder import kept_files, layout, run_folder
from tests.support.projects import write
from tests.support.rig import files
from tests.support.script_rig import log_of, plan, submitted
from tests.trainers.script.scripts import write_script

CASES = Path(__file__).parents[1] / "cases"
SPEC = {"program": "train.py", "metric": "loss", "parameters": {"x": [1, 2]}}
GETS_X = "x = int(dict(word.split('=') for word in sys.argv[1:])['--x'])\n"


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "work" / "project").mkdir(parents=True)
    return folder.resolve()


@pytest.fixture
def nothing_is_copied(monkeypatch):
    """As if every file but the source were large, and every folder too."""
    monkeypatch.setattr(snapshot, "MAX_DATA_FILE_BYTES", -1)
    monkeypatch.setattr(run_folder, "COPY_BYTES", -1)
    monkeypatch.setattr(layout, "MAX_ENTRIES", 0)


def script(project, body):
    write_script(project / "train.py", body)
    text = (project / "train.py").read_text()
    (project / "train.py").write_text(text.replace("seed = ", GETS_X + "seed = ", 1))


def sweep(rig, project, body=None, slots=2, meanwhile=lambda: None, **keys):
    if body:
        script(project, body)
    planned = plan(rig, SPEC | keys if body else (project / "sweep.yaml").read_bytes(), project)
    meanwhile()
    return to_its_end(rig, planned, slots)


def to_its_end(rig, planned, slots=2):
    with submitted(rig, planned) as sweep_id:
        driver = rig.driver(sweep_id, slots)
        with suppress(Dismissed):
            driver.finish()
        driver.die()
    return sweep_id


def results(rig, sweep_id, metric="loss"):
    assert {t.reason for t in rig.trials(sweep_id)} == {None}
    return [trial.metrics[metric][0] for trial in rig.trials(sweep_id)]


def found(rig, sweep_id):
    return finding(rig.sweep(sweep_id), rig.trials(sweep_id))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def written(rig, sweep_id, trial):
    file = outputs.open_archive(Storage(rig.settings.storage_url, sweep_id), JobId(trial, 0))
    if file is None:
        return None
    with file, zipfile.ZipFile(file) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist() if name[-1] != "/"}


def case(project, name):
    shutil.copytree(CASES / name, project, dirs_exist_ok=True)
    text = (project / "train.py").read_text()
    (project / "train.py").write_text(text.replace("time.sleep(1)", "time.sleep(0.05)"))


@pytest.mark.parametrize(
    ("name", "by_hand"),
    [
        ("shared-best-file", [0.9415, 0.0033]),
        ("shared-working-folder", [0.11765, 0.53144, 0.94148]),
        ("config-edited", [1.1, 1.2]),
    ],
)
def test_runs_meet_neither_each_other_nor_the_users_files(rig, project, name, by_hand):
    case(project, name)
    before = contents(project)
    sweep_id = sweep(rig, project)
    assert results(rig, sweep_id, "val_loss") == by_hand
    assert contents(project) == before


def test_what_is_saved_beside_the_script_is_kept(rig, project):
    case(project, "beside-script")
    sweep_id = sweep(rig, project)
    assert written(rig, sweep_id, 0) == {"saved/weights-0.1.txt": "0.1"}
    assert written(rig, sweep_id, 1) == {"saved/weights-0.2.txt": "0.2"}


WRITERS = {
    "open": "Path(name).write_text(str(x))",
    "append": "open(name, 'a').write(str(x)); Path(name).write_text(Path(name).read_text()[2:])",
    "rename": "Path('new').write_text(str(x)); os.replace('new', name)",
    "remove": "os.remove(name); Path(name).write_text(str(x))",
    "chdir": "os.chdir(Path(name).parent); Path(name := Path(name).name).write_text(str(x))",
    "resolve": "Path(name).resolve().write_text(str(x))",
    "up from a link": "open(f'runs/../{name}', 'w').write(str(x))",
    "rmtree": "shutil.rmtree('runs/a'); os.mkdir('runs/a'); open(name, 'w').write(str(x))",
}


@pytest.mark.parametrize("way", WRITERS)
def test_a_large_file_from_a_run_by_hand_is_not_written_over(rig, project, nothing_is_copied, way):
    write(project, {"runs/a/model": "99", "runs/b/model": "99", "model": "99", "../model": "99"})
    names = ["model", "../model", "runs/a/model"][-1 if way == "rmtree" else 0 :]
    body = f"""
        import shutil
        total, start = 0, os.getcwd()
        for name in {names}:
            {WRITERS[way]}
            total += int(Path(name).read_text())
            os.chdir(start)
        print(f"loss={{total / {len(names)}}}")
    """
    script(project, body)
    before = contents(project.parent)
    assert results(rig, to_its_end(rig, plan(rig, SPEC, project))) == [1, 2]
    assert contents(project.parent) == before


def test_libraries_that_write_in_compiled_code_get_a_file_of_their_own(
    rig, project, nothing_is_copied
):
    left = dict.fromkeys(("model.pt", "out/model.safetensors", "model.h5"), "by hand")
    write(project, left)
    body = """
        import h5py, torch
        from safetensors.torch import load_file, save_file
        torch.save(x, "model.pt")
        save_file({"w": torch.tensor(x)}, "out/model.safetensors")
        with h5py.File("model.h5", "w") as file:
            file["w"] = x
        total = torch.load("model.pt") + load_file("out/model.safetensors")["w"].item()
        print(f"loss={total + h5py.File('model.h5')['w'][()]}")
    """
    assert results(rig, sweep(rig, project, body, parameters={"x": [2]})) == [6]
    assert {name: (project / name).read_text() for name in left} == left


SHELL_WRITES = "os.system(f'echo {x} > runs/model'); print(f'loss={open(\"runs/model\").read()}')"


def test_another_program_writes_to_the_runs_own_copy(rig, project, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_DATA_FILE_BYTES", -1)
    write(project, {"runs/model": "99"})
    assert results(rig, sweep(rig, project, SHELL_WRITES)) == [1, 2]
    assert (project / "runs/model").read_text() == "99"


def test_a_write_through_a_link_is_noticed(rig, project, nothing_is_copied):
    write(project, {"runs/model": "99"})
    sweep_id = sweep(rig, project, "os.system('echo 1 > runs/model'); print(f'loss={x}')")
    assert rig.sweep(sweep_id).state == "failed"
    assert not rig.sweep(sweep_id).counts["complete"]
    assert f"{project}/runs/model changed" in found(rig, sweep_id)
    assert "shared: [runs]" in found(rig, sweep_id)


@pytest.mark.parametrize("makes_folder", [True, False])
def test_another_program_writes_beside_the_project(rig, project, makes_folder):
    write(project, {"../out/model": "99"})
    body = f"""
        {makes_folder} and os.makedirs("../out", exist_ok=True)
        os.system(f"echo {{x}} > ../out/model")
        print(f"loss={{open('../out/model').read()}}")
    """
    sweep_id = sweep(rig, project, body)
    if makes_folder:
        assert (results(rig, sweep_id), (project / "../out/model").read_text()) == ([1, 2], "99")
    else:
        assert rig.sweep(sweep_id).state == "failed"
        assert f"{project.parent}/out/model" in rig.sweep(sweep_id).reason


@pytest.mark.parametrize("find", ["find data", "find .", "find -L data", "find data/"])
def test_find_does_not_pass_over_large_data_in_silence(rig, project, nothing_is_copied, find):
    write(project, {"data/a/1.png": "", "data/2.png": ""})
    body = f"""
        count = subprocess.getoutput("{find} -name '*.png' | wc -l")
        print(f"loss={{x * int(count)}}")
    """
    sweep_id = sweep(rig, project, body)
    if find in ("find data", "find ."):
        assert "write `find -L` in train.py:" in found(rig, sweep_id)
    else:
        assert results(rig, sweep_id) == [2, 4]


def test_a_log_that_grows_behind_a_link_stops_nothing(rig, project, nothing_is_copied):
    write(project, {"logs/old.log": ""})
    body = f"os.system('echo a >> {project}/logs/new.log'); print(f'loss={{x}}')"
    assert results(rig, sweep(rig, project, body)) == [1, 2]


def test_a_large_database_that_is_only_read_is_no_output(rig, project, nothing_is_copied):
    with closing(sqlite3.connect(project / "rows.db")) as database:
        database.executescript("create table t(v); insert into t values (5)")
    body = """
        import sqlite3
        print(f"loss={x * sqlite3.connect('rows.db').execute('select v from t').fetchone()[0]}")
    """
    sweep_id = sweep(rig, project, body)
    assert (results(rig, sweep_id), written(rig, sweep_id, 0)) == ([5, 10], None)


def test_the_projects_times_and_links_are_as_by_hand(rig, project):
    write(project, {"runs/10": "10", "runs/9": "9"})
    os.utime(project / "runs/9", (1000, 1000))
    (project / "latest").symlink_to("runs/9")
    body = """
        newest = max(Path("runs").iterdir(), key=os.path.getmtime).name
        Path("runs/9").write_text(str(x))
        print(f"loss={int(newest) + int(open('latest').read())}")
    """
    assert results(rig, sweep(rig, project, body)) == [11, 12]


def test_walks_go_through_shared_folders_and_those_beside_the_project(rig, project):
    write(project, {"data/raw/a/1.png": "", "../images/a/2.png": "", "../images/b/3.png": ""})
    body = """
        os.makedirs("../images/processed")
        walked = [name for _, _, names in os.walk("../images") for name in names]
        print(f"loss={x * len([*walked, *Path('data').rglob('*.png')])}")
    """
    assert results(rig, sweep(rig, project, body, shared=["data/raw"])) == [3, 6]


def test_a_package_that_an_editable_install_finds_is_the_runs_own(rig, project):
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, path=None, target=None):
                if name == "lib":
                    return importlib.util.spec_from_file_location(name, "{project}/src/lib.py")
        sys.meta_path.append(Finder)
    """
    site = write(project.parent.parent / "site", {"finder.py": finder})
    write(project, {"src/lib.py": "VALUE = 1"})
    startup = f"import sys; sys.path.append({str(site)!r}); import finder, sitecustomize"
    script(project, "import lib; print(f'loss={x * lib.VALUE}')")
    command = ["${interpreter}", "-S", "-c", f"{startup}; exec(open('train.py').read())", "${args}"]
    planned = plan(rig, SPEC | {"command": command}, project)
    write(project, {"src/lib.py": "VALUE = 7"})
    assert results(rig, to_its_end(rig, planned)) == [1, 2]


def test_a_large_folder_is_linked_and_walked_as_by_hand(rig, project, nothing_is_copied):
    write(project, {"data/a/1.txt": "1", "data/b/c/2.txt": "2", "../corpus/3.txt": "3"})
    body = """
        is_linked = os.readlink("data").endswith("/data")
        Path("data/index").write_text("")
        walked = [name for _, _, names in os.walk("data") for name in names if name != "index"]
        total = sum(int(path.read_text()) for path in Path().rglob("*.txt"))
        above = int(open("../corpus/3.txt").read())
        print(f"loss={is_linked + 10 * len(walked) + 100 * total + 1000 * above}")
    """
    assert results(rig, sweep(rig, project, body)) == [3321, 3321]
    assert not (project / "data/index").exists()


def test_a_folder_of_very_many_files_is_neither_refused_nor_copied(rig, project, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 5)
    write(project, {f"images/{k // 4}/{k}.yaml": "" for k in range(40)} | {"settings.json": "{}"})
    write(project, {"models/deep/net.py": ""})
    script(project, "")
    assert set(plan(rig, SPEC, project).code.files) == {
        "train.py",
        "settings.json",
        "models/deep/net.py",
    }


def test_a_file_that_appears_after_submission_is_not_seen(rig, project):
    body = "print(f'loss={x + 10 * os.path.exists(\"last.pt\")}')"
    sweep_id = sweep(rig, project, body, meanwhile=lambda: write(project, {"last.pt": "1"}))
    assert results(rig, sweep_id) == [1, 2]


@pytest.mark.parametrize("is_large", [False, True])
def test_data_that_changes_after_submission_stops_the_sweep(rig, project, request, is_large):
    if is_large:
        request.getfixturevalue("nothing_is_copied")
    write(project, {".data/rows": "1", ".unread": "1"})

    def edit():
        for name in (".data/rows", ".unread"):
            (project / name).write_text("2")
            os.utime(project / name, ns=(now := time.time_ns(), now))

    body = "print(f'loss={open(\".data/rows\").read()}')"
    sweep_id = sweep(rig, project, body, meanwhile=lambda: (time.sleep(0.02), edit()))
    assert f"read {project}/.data/rows, which has changed since" in rig.sweep(sweep_id).reason


def test_a_project_on_the_python_path_is_imported_as_submitted(rig, project, monkeypatch):
    write(project, {"src/lib.py": "VALUE = 1"})
    monkeypatch.setenv("PYTHONPATH", str(project / "src"))
    body = "import lib; print(f'loss={x * lib.VALUE}')"
    sweep_id = sweep(
        rig, project, body, meanwhile=lambda: write(project, {"src/lib.py": "VALUE = 7"})
    )
    assert results(rig, sweep_id) == [1, 2]


RESUMES_FROM = """
    last = Path({path!r})
    w = int(last.read_text()) if last.exists() else 0
    last.write_text(str(w + x))
    print(f"loss={{w + x}}")
"""


@pytest.mark.parametrize("folder", ["elsewhere", "data"])
def test_a_run_that_reads_anothers_file_by_an_absolute_path_stops_the_sweep(
    rig, project, tmp_path, folder
):
    path = str(tmp_path.resolve() / folder / "last")
    Path(path).parent.mkdir()
    sweep_id = sweep(rig, project, RESUMES_FROM.format(path=path), slots=1)
    assert [trial.state for trial in rig.trials(sweep_id)] == ["complete", "failed"]
    assert found(rig, sweep_id).startswith(
        f"There is no winner: in trial 1, the script read {path}"
    )
    assert "which trial 0 (seed " in found(rig, sweep_id)
    assert f"shared: [{Path(path).parent}]" in rig.sweep(sweep_id).reason

    on_purpose = {"shared": [str(Path(path).parent)], "slots": 1}
    Path(path).unlink()
    assert results(rig, sweep(rig, project, RESUMES_FROM.format(path=path), **on_purpose)) == [1, 3]


def test_an_absolute_path_cannot_change_the_project(rig, project):
    write(project, {"model": "5"})
    sweep_id = sweep(rig, project, RESUMES_FROM.format(path=str(project / "model")))
    assert f"tried to write {project}/model by its absolute path" in found(rig, sweep_id)
    assert (project / "model").read_text() == "5"


def test_outside_files_that_feed_no_run_stop_nothing(rig, project, tmp_path):
    (elsewhere := tmp_path.resolve() / "elsewhere" / "datasets").mkdir(parents=True)
    body = f"""
        import tempfile
        data, elsewhere = Path({str(elsewhere / "rows")!r}), Path({str(elsewhere.parent)!r})
        data.exists() or data.write_text("10")
        print(x, file=open(elsewhere / "log", "a"))
        (elsewhere / "newest").write_text(str(x))
        with tempfile.NamedTemporaryFile("w") as file:
            print(x, file=file, flush=True)
            print(f"loss={{int(data.read_text()) + int(open(file.name).read())}}")
    """
    sweep_id = sweep(rig, project, body, slots=1)
    assert results(rig, sweep_id) == [11, 12]
    assert f"each other's {elsewhere.parent}/newest, so" in found(rig, sweep_id)


def test_the_finding_names_a_checkpoint_that_a_run_by_hand_left(rig, project):
    write(project, {"last": "5"})
    sweep_id = sweep(rig, project, RESUMES_FROM.format(path="last"))
    assert results(rig, sweep_id) == [6, 7]
    assert "Runs read last, which the project had" in found(rig, sweep_id)


DOWNLOADS = """
    import urllib.request
    if not os.path.exists("data/rows"):
        print(x, file=open({counter!r}, "a"))
        os.makedirs("data", exist_ok=True)
        with open("data/rows", "wb") as file:
            time.sleep(0.2)
            file.write(urllib.request.urlopen("data:," + {rows}).read())
    print(f"loss={{x + int(open('data/rows').read())}}")
"""


@pytest.mark.parametrize("exists", [False, True])
def test_a_shared_folder_is_filled_once(rig, project, tmp_path, exists):
    if exists:
        (project / "data").mkdir()
    body = DOWNLOADS.format(counter=str(counter := tmp_path / "downloads"), rows="'10'")
    sweep_id = sweep(rig, project, body, shared=["data"], parameters={"x": [1, 2, 3]})
    assert results(rig, sweep_id) == [11, 12, 13]
    assert counter.read_text() == "1\n"
    assert (project / "data/rows").read_text() == "10"
    assert written(rig, sweep_id, 0) is None


def test_a_download_is_not_repeated_for_each_run_by_default(rig, project, tmp_path):
    body = DOWNLOADS.format(counter=str(counter := tmp_path / "downloads"), rows="'10'")
    sweep_id = sweep(rig, project, body, slots=1, parameters={"x": [4, 3, 2, 1]})
    assert results(rig, sweep_id) == [14, 13, 12, 11]
    assert counter.read_text() == "4\n3\n"
    assert [written(rig, sweep_id, trial) for trial in (1, 2, 3)] == [{}, None, None]
    assert not (project / "data").exists()


def test_data_that_depends_on_a_parameter_is_not_passed_on(rig, project, tmp_path):
    body = DOWNLOADS.format(counter=str(tmp_path / "downloads"), rows="str(params['size'])")
    first = [{"x": 3, "size": 10}, {"x": 4, "size": 10}]
    space = {"x": [1, 2], "size": [10, 20]}
    sweep_id = sweep(rig, project, body, slots=1, parameters=space, try_first=first)
    trials = rig.trials(sweep_id)
    assert results(rig, sweep_id) == [t.params["x"] + t.params["size"] for t in trials]


def test_a_cache_that_two_runs_happen_to_make_alike_is_not_passed_on(rig, project):
    body = """
        if not os.path.exists("cache/words"):
            os.mkdir("cache"), Path("cache/words").write_text(str(min(x, 100)))
        print(f"loss={open('cache/words').read()}")
    """
    sweep_id = sweep(rig, project, body, slots=1, parameters={"x": [1000, 500, 10]})
    assert results(rig, sweep_id) == [100, 100, 10]


@pytest.mark.parametrize("name", [".", "./", "..", "data/..", "/"])
def test_the_whole_project_cannot_be_shared(rig, project, name):
    script(project, "")
    with pytest.raises(BadInput, match="holds the whole project"):
        plan(rig, SPEC | {"shared": [name]}, project)


PAUSABLE = """
    last = Path("checkpoints/last.json")
    os.makedirs("checkpoints", exist_ok={may_exist})
    done, w = json.loads(last.read_text()) if {loads} and last.exists() else (0, 0)
    print("starting after", done)
    for epoch in range({first}, 7):
        w += x
        last.write_text(json.dumps([epoch, w]))
        print(epoch, file=open("history", "a"))
        print({label}f"loss={{w}} rows={{len(open('history').readlines())}}")
        while epoch == 3 and not os.path.exists({gate!r}):
            time.sleep(0.01)
"""


@pytest.mark.parametrize("how", ["pause", "crash"])
@pytest.mark.parametrize(
    ("habits", "resumes"),
    [
        ({}, True),
        ({"label": ""}, True),
        ({"first": "1"}, False),
        ({"loads": False}, False),
        ({"loads": False, "label": ""}, False),
        ({"may_exist": False}, False),
    ],
)
def test_a_restart_gives_the_number_of_an_unbroken_run(
    rig, project, tmp_path, how, habits, resumes
):
    usual = {"may_exist": True, "loads": True, "first": "done + 1", "label": "f'epoch={epoch}', "}
    script(project, PAUSABLE.format(gate=str(tmp_path / "gate"), **usual | habits))
    with submitted(rig, plan(rig, SPEC | {"parameters": {"x": [1]}}, project)) as sweep_id:
        driver = rig.driver(sweep_id)
        while not rig.trials(sweep_id) or rig.trials(sweep_id)[0].epochs_done < 3:
            driver.round()
        if how == "pause":
            control.pause(rig.db, sweep_id, now=True)
            driver.finish()
            control.resume(rig.db, sweep_id)
        else:
            driver.die()
        (tmp_path / "gate").touch()
        rig.run(sweep_id)
    (trial,) = rig.trials(sweep_id)
    assert (trial.metrics, trial.epochs_done) == ({"loss": [6], "rows": [6]}, 6)
    log = log_of(rig, sweep_id)
    assert ("starts over in a clean folder" not in log) == resumes
    assert (log.count("starting after 0") == 1) == resumes
    assert ("numbers no epochs" in found(rig, sweep_id)) == (habits == {"label": ""})


def test_a_script_that_counts_from_zero_starts_over_after_its_first_epoch(rig, project, tmp_path):
    habits = {"may_exist": True, "loads": True, "first": "0", "label": "f'epoch={epoch}', "}
    body = PAUSABLE.format(gate=str(tmp_path / "gate"), **habits).replace("== 3", "== 0")
    script(project, body)
    with submitted(rig, plan(rig, SPEC | {"parameters": {"x": [1]}}, project)) as sweep_id:
        driver = rig.driver(sweep_id)
        driver.signal = lambda job: Signal.STOP if files(rig, sweep_id, "checkpoints") else None
        driver.rounds(1).die()
        (tmp_path / "gate").touch()
        rig.run(sweep_id)
    assert results(rig, sweep_id) == [7]


def test_links_removals_and_times_outlive_a_pause(rig, project):
    write(project, {"stale": "1"})
    body = """
        if not os.path.exists("latest"):
            os.remove("stale"), os.makedirs("empty/inner"), Path("epoch-1").write_text("1")
            os.utime("epoch-1", (1000, 1000)), os.symlink("epoch-1", "latest")
            print("epoch=1 loss=1"), time.sleep(600)
        assert (os.readlink("latest"), os.stat("latest").st_mtime) == ("epoch-1", 1000)
        assert os.listdir("empty") == ["inner"] and not os.path.exists("stale")
        print(f"epoch=2 loss={open('latest').read()}")
    """
    script(project, body)
    with submitted(rig, plan(rig, SPEC | {"parameters": {"x": [1]}}, project)) as sweep_id:
        rig.driver(sweep_id).rounds(1).die()
        rig.run(sweep_id)
    assert (results(rig, sweep_id), rig.trials(sweep_id)[0].epochs_done) == ([1], 2)


@pytest.mark.parametrize("moves", [False, True])
def test_paths_and_open_tables_outlive_a_crash(rig, project, tmp_path, monkeypatch, moves):
    body = f"""
        best, last = Path("runs/data_aug/best").resolve(), Path("last")
        if not last.exists():
            best.parent.mkdir(parents=True), best.write_text("1"), last.write_text(str(best))
            print("1", file=(table := open("history.csv", "w")), flush=True)
            print("epoch=1 loss=9\\nepoch=2 loss=9")
            while not os.path.exists({str(tmp_path / "gate")!r}):
                time.sleep(0.01)
        total = int(open(last.read_text()).read()) + int(open("history.csv").read())
        print(f"epoch=3 loss={{total}}")
    """
    script(project, body)
    with submitted(rig, plan(rig, SPEC | {"parameters": {"x": [1]}}, project)) as sweep_id:
        rig.driver(sweep_id).rounds(1).die()
        (tmp_path / "gate").touch()
        if moves:
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        rig.run(sweep_id)
    assert results(rig, sweep_id) == [2]
    assert ("starts over" in log_of(rig, sweep_id)) == moves


PBT = {"method": "pbt", "pbt": {"population": 4, "every": 2}, "metric": "loss"}
GENERATIONS = """
    last = Path("last.json")
    done, w = json.loads(last.read_text()) if last.exists() else (0, 0)
    for epoch in range({first}, params["epochs"] + 1):
        w += 1
        print({label}f"loss={{params['rate'] / w}} trained={{w}}")
        last.write_text(json.dumps([epoch, w]))
"""


@pytest.mark.parametrize("label", ["f'epoch={epoch}', ", ""])
@pytest.mark.parametrize("first", ["done + 1", "1"])
def test_pbt_forks_a_scripts_own_folder_and_counts_its_epochs(rig, project, first, label):
    body = GENERATIONS.format(first=first, label=label)
    write_script(project / "train.py", body)
    spec = {"program": "train.py", "parameters": {"rate": {"min": 0.1, "max": 1.0}, "epochs": 6}}
    ended = rig.sweep(sweep_id := to_its_end(rig, plan(rig, spec | PBT, project)))
    complete = [t.metrics["trained"] for t in rig.trials(sweep_id) if t.state == "complete"]
    if first == "1":
        assert (ended.state, complete) == ("failed", [])
        assert "does not train the epochs that are recorded" in ended.reason
    else:
        assert complete == [[6]] * 4


def test_pbt_epochs_recounted(rig, project):
    case(project, "pbt-epochs-recounted")
    assert "reported epoch 1 again, after it had reached 2" in found(rig, sweep(rig, project))


def test_outputs_are_kept_for_the_best_and_for_a_failure(rig, project):
    body = """
        Path("out").mkdir(), Path("out/best").write_text(str(x)), Path("../above").write_text("")
        print(f"loss={x}"), sys.exit(x == 5)
    """
    sweep_id = sweep(rig, project, body, keep_models=2, parameters={"x": [3, 5, 1, 4, 2]})
    kept = [(written(rig, sweep_id, trial) or {}).get("out/best") for trial in range(5)]
    assert kept == [None, "5", "1", None, "2"]
    dropped = outputs.read(Storage(rig.settings.storage_url, sweep_id), JobId(0, 0))
    assert (dropped.files, dropped.is_kept) == ({"__parent__/above": 0, "out/best": 1}, False)


def test_outputs_that_cannot_be_kept_are_named(rig, project, monkeypatch):
    monkeypatch.setattr(kept_files, "MAX_BYTES", 10)
    body = """
        for age, name in enumerate(["new", "old"]):
            Path(name).write_text("123456"), os.utime(name, (100 - age, 100 - age))
        open(b"caf\\xe9", "w").close()
        print(f"loss={x}")
    """
    sweep_id = sweep(rig, project, body)
    listed = outputs.read(Storage(rig.settings.storage_url, sweep_id), JobId(0, 0))
    assert listed.files == {"new": 6}
    assert listed.left_out == {"old": kept_files.LIMIT, "caf\ufffd": "its name is not UTF-8 text"}
    assert "1 of the files that it wrote are not kept" in log_of(rig, sweep_id)
