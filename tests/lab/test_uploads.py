import io
import json
import os
import shutil
import stat
import subprocess
import sys
import time
import zipfile
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from depthsweep.service.client import ApiError
from depthsweep.service.client.project import gather
from depthsweep.service.submission import archive, uploads
from tests.support.projects import project, write
from tests.support.stack import environment

SCRIPT = "from pkg.model import LOSS\nprint(f'loss={LOSS}')\n"
MODEL = {"pkg/model.py": "from . import base\nLOSS = base.LOSS\n", "pkg/base.py": "LOSS = 1\n"}


def git(folder, *words):
    named = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
    return subprocess.run(named, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_the_laptops_script_runs_though_the_service_has_one_of_that_name(lab, laptop, tmp_path):
    lab.settings.programs_dir = write(tmp_path / "programs", {"train.py": "print('loss=99')"})
    project(laptop, SCRIPT, MODEL)
    first, again = (lab.cli("submit", "sweep.yaml", "--json") for _ in range(2))
    assert "Uploading 4 files" in first.stderr
    assert "has this code already" in again.stderr and "Uploading" not in again.stderr
    shutil.rmtree(laptop / "pkg")
    assert lab.loss(lab.admin.sweep(json.loads(first.stdout)["id"])) == 1


def test_without_upload_a_script_that_differs_from_the_services_is_refused(lab, laptop, tmp_path):
    lab.settings.allow_code = False
    lab.settings.programs_dir = project(
        tmp_path / "programs", SCRIPT, MODEL | {"other.py": ""}
    ).parent
    spec = project(laptop, SCRIPT, MODEL | {"other.py": "unrelated = 1"}, name="mine")
    (laptop / "train.py").write_bytes(SCRIPT.replace("\n", "\r\n").encode())
    assert lab.loss(lab.admin.submit(spec)) == 1
    for name in ("pkg/base.py", "train.py"):
        (laptop / name).write_text("LOSS = 2\n")
        done = lab.cli("submit", "sweep.yaml")
        assert done.exit_code == 2 and f"copy of {name} differs from yours" in done.stderr
        with pytest.raises(ApiError, match="differs from yours"):
            lab.admin.submit(spec)
    (laptop / "train.py").unlink()
    assert "the service runs its own" in lab.cli("submit", "sweep.yaml").stderr
    assert len(list(lab.admin.sweeps())) == 2


def test_without_the_switch_no_code_is_taken_and_no_variable_reaches_a_program(lab, tmp_path):
    files = {"train.py": archive.File(b"")}
    path = f"/uploads/{archive.hash_of(files)}"
    assert lab.http("admin").put(path, content=archive.pack(files)).status_code == 204
    lab.settings.allow_code = False
    assert lab.http("admin").put(path, content=archive.pack(files)).status_code == 403
    spec = {"program": "train.py", "metric": "loss"}
    assert lab.http("admin").post(f"/sweeps?code={path[-64:]}", json=spec).status_code == 403
    lab.settings.programs_dir = write(tmp_path / "programs", {"train.py": ""})
    for asked in ({"python": "/bin/sh"}, {"variables": {"LD_PRELOAD": "x"}}, {"secrets": ["X"]}):
        with pytest.raises(ApiError, match="DEPTHSWEEP_ALLOW_CODE"):
            lab.admin.submit(spec | {"environment": asked})


def test_the_exact_code_comes_back_and_is_rerun_with_its_commit(lab, laptop, tmp_path):
    files = MODEL | {"run.sh": "#!/bin/sh\nexec python train.py", "données/é.txt": "x"}
    spec = project(laptop, SCRIPT, files, command=["./run.sh"])
    (laptop / "run.sh").chmod(0o755)
    git(laptop, "init"), git(laptop, "add", "."), git(laptop, "commit", "-m", "first")
    clean, sent = lab.member().submit(spec), gather(laptop).files
    assert (clean.code.commit, clean.code.dirty) == (
        git(laptop, "rev-parse", "HEAD").strip(),
        False,
    )
    (laptop / "pkg/base.py").write_text("LOSS = 2\n")
    dirty = lab.member().submit(spec)
    assert (dirty.code.dirty, dirty.code.hash == clean.code.hash) == (True, False)
    shutil.rmtree(lab.settings.home / "uploads")
    assert lab.cli("code", clean.id, "-o", tmp_path / "back").exit_code == 0
    assert gather(tmp_path / "back").files == sent
    assert "exists already" in lab.cli("code", clean.id, "-o", tmp_path / "back").stderr
    again = lab.member("member-b").rerun(clean.id, ["seeds=2"])
    assert (again.code, again.owner, again.spec["seeds"]) == (clean.code, "member-b", 2)
    assert (lab.loss(again), lab.loss(dirty)) == (1, 2)


@pytest.mark.parametrize("in_a_repository", [False, True])
def test_what_is_ignored_secret_or_outside_is_not_sent(laptop, tmp_path, in_a_repository):
    sent = [".gitignore", ".python-version", "a/.gitignore", "a/keep.log", "train.py", "z/data/x"]
    secret = [".env", "a/.env.local", "id_rsa", "a/server.pem", ".aws/config"]
    ignored = [
        "data/big.npy",
        "run.log",
        "a/own.txt",
        "venv/pyvenv.cfg",
        "venv/x.py",
        "a/__pycache__/x",
    ]
    write(laptop, dict.fromkeys([*sent, *secret, *ignored], "x"))
    (laptop / ".gitignore").write_bytes(b"\xef\xbb\xbf/data/\r\n*.log\r\n")
    (laptop / "a/.gitignore").write_text("!keep.log\nown.txt\n")
    links = {"alias.py": "train.py", "out": tmp_path, "plain": ".env", "a/loop": "..", "gone": "no"}
    for name, target in links.items():
        (laptop / name).symlink_to(target)
    if in_a_repository:
        git(laptop, "init")
    found = gather(laptop)
    assert sorted(found.files) == sorted([*sent, "alias.py"])
    told = {line.split("'")[1] for line in found.left_out}
    assert told == {*secret[:-1], ".aws", "out", "plain", "a/loop"}


def test_data_that_git_ignores_gets_a_notice_and_can_be_sent(lab, laptop):
    script = "import glob\nprint(f\"loss={len(glob.glob('data/*.txt'))}\")"
    data = {"data/a.txt": "", "data/b.txt": "", "data/id_rsa": "", "notes.log": ""}
    project(laptop, script, data | {".gitignore": "data/\n*.log"})
    told = lab.cli("submit", "sweep.yaml").stderr
    assert "warning: code: the project names 'data/'" in told and "`--include data/`" in told
    assert "Not sent, as git ignores them: 'notes.log'." in told
    sent = lab.cli("submit", "sweep.yaml", "--include", "data/", "--json")
    assert "warning" not in sent.stderr and "'data/id_rsa' may hold a secret" in sent.stderr
    assert lab.loss(lab.admin.sweep(json.loads(sent.stdout)["id"])) == 2
    assert list(gather(laptop, ["data/b.txt"]).files)[-1] == "data/b.txt"
    for wrong in ("dta", "..", "data/id_rsa"):
        assert f"{wrong!r}" in lab.cli("submit", "sweep.yaml", "--include", wrong).stderr


def test_a_repositorys_gitignore_above_the_project_counts(laptop):
    write(laptop, {".gitignore": "*.ckpt", "inner/train.py": "", "inner/last.ckpt": ""})
    git(laptop, "init")
    assert list(gather(laptop / "inner").files) == ["train.py"]


@pytest.mark.parametrize("in_a_repository", [False, True])
@pytest.mark.parametrize(
    ("rules", "sent", "ignored"),
    [
        ({".gitignore": "*\n!*/\n!*.py\n!.gitignore"}, "a/b.py", "a/b.txt"),
        ({".gitignore": "data/**\n!data/split.json"}, "data/split.json", "data/big.npy"),
        ({".gitignore": "*.txt", "a/.gitignore": "!*/"}, "a/b/c.py", "a/b/token.txt"),
    ],
)
def test_what_is_ignored_is_what_git_ignores(laptop, rules, sent, ignored, in_a_repository):
    write(laptop, rules | {sent: "", ignored: ""})
    if in_a_repository:
        git(laptop, "init")
    assert sorted(gather(laptop).files) == sorted([*rules, sent])


def test_a_tracked_file_is_sent_and_a_project_may_be_ignored_as_a_whole(laptop):
    tracked = ["conf/wandb/default.yaml", "kept.ckpt"]
    write(laptop, dict.fromkeys([*tracked, "wandb/run.log", "scratch/a/train.py", "uv.lock"], ""))
    write(laptop, {".gitignore": "*.ckpt\nscratch/\nuv.lock"})
    git(laptop, "init"), git(laptop, "add", "--force", *tracked)
    assert sorted((found := gather(laptop)).files) == [".gitignore", *tracked]
    assert found.left_out == ["'uv.lock' is ignored by git, so its versions do not hold"]
    assert list(gather(laptop / "scratch").files) == ["a/train.py"]
    assert list(gather(laptop / "scratch/a").files) == ["train.py"]


def test_a_command_cannot_name_the_script_by_a_path_that_the_node_may_have_too(lab, laptop):
    spec = project(laptop, "", program=None, command=["python", str(laptop / "train.py")])
    with pytest.raises(ApiError, match="would be the node's file"):
        lab.member().submit(spec)


@pytest.mark.parametrize("code", [None, "."])
def test_a_function_gets_the_module_that_it_imported_and_ignored_ones_stay(lab, laptop, code):
    script = f"""
        import sys, keys, model
        from depthsweep.service.client import Client
        from depthsweep.service.python_api.running import _project_of
        train = lambda params: model.LOSS
        spec = b'{{"program": "depthsweep_function.py", "metric": "loss"}}'
        print(Client(*sys.argv[1:]).submit(spec, code=_project_of(train, spec, {code!r})).id)
    """
    write(laptop, {"model.py": "LOSS = 1", "exp/model.py": "LOSS = 2", "exp/run.py": script})
    write(laptop, {"exp/keys.py": "TOKEN = 'private'", ".gitignore": "keys.py"})
    command = [sys.executable, "exp/run.py", lab.url, lab.tokens["admin"]]
    sweep = lab.admin.sweep(subprocess.check_output(command, text=True).strip())
    assert lab.loss(sweep) == 2
    assert "exp/keys.py" not in lab.admin._code(sweep.id)


def test_without_upload_another_list_of_packages_is_refused(lab, laptop, tmp_path):
    lab.settings.allow_code = False
    lab.settings.programs_dir = project(tmp_path / "programs", "", {"pyproject.toml": ""}).parent
    spec = project(laptop, "", {"pyproject.toml": "[project]"}, environment={"project": "."})
    with pytest.raises(ApiError, match=r"copy of pyproject\.toml differs"):
        lab.admin.submit(spec)


def test_a_project_that_is_too_large_is_refused_before_it_is_read(lab, laptop):
    project(laptop, "", {"weights/model.bin": ""})
    os.truncate(laptop / "weights/model.bin", 2**40)
    said = lab.cli("submit", "sweep.yaml").stderr
    assert "the limit is 250 MiB; its largest part is 'weights'" in said


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as made:
        for name, content, *kind in entries:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = sum(kind) << 16
            made.writestr(entry, content, method)
    return buffer.getvalue()


def lying():
    content = bytearray(zipped(("zeros", bytes(2**24))))
    at = content.rindex(b"PK\x01\x02") + 24
    content[at : at + 4] = (10).to_bytes(4, "little")
    return bytes(content)


BAD_ARCHIVES = {
    "up": (lambda: zipped(("a/../../x", b"")), "lead out"),
    "absolute": (lambda: zipped(("/tmp/x", b"")), "lead out"),
    "backslash": (lambda: zipped(("..\\x", b"")), "lead out"),
    "drive": (lambda: zipped(("C:x", b"")), "lead out"),
    "folder": (lambda: zipped(("../x/", b"")), "lead out"),
    "link": (lambda: zipped(("x", b"/etc", stat.S_IFLNK)), "is a link"),
    "file as folder": (lambda: zipped(("x", b""), ("x/y", b"")), "twice"),
    "line end": (lambda: zipped(("x\ny", b"")), "not a plain path"),
    "long": (lambda: zipped(("x" * 300, b"")), "too long"),
    "bzip2": (lambda: zipped(("x", b"x"), method=zipfile.ZIP_BZIP2), "other than deflate"),
    "many": (lambda: zipped(*((str(k), b"") for k in range(10_001))), "10,000 files"),
    "expanding": (lambda: zipped(*((str(k), bytes(2**26)) for k in range(4))), "limit is 250 MiB"),
    "lying about its size": (lying, "not a readable zip"),
    "large": (lambda: bytes(archive.MAX_ARCHIVE_BYTES + 1), "larger than the limit"),
    "cut short": (lambda: zipped(("x", b"x"))[:-9], "not a readable zip"),
    "another's hash": (lambda: zipped(("x", b"x")), "is not that of the archive's files"),
}


def test_a_bad_archive_is_refused_with_its_cause_and_leaves_nothing(lab):
    before = set(lab.folder.rglob("*"))
    for name, (make, cause) in BAD_ARCHIVES.items():
        answer = lab.http("admin").put(f"/uploads/{'0' * 64}", content=make())
        assert answer.status_code in (413, 422) and cause in answer.json()["detail"], name
    assert set(lab.folder.rglob("*")) == before


def test_an_upload_is_removed_once_unused_and_its_sweep_keeps_its_code(lab, laptop):
    old, new = (lab.admin.submit(project(laptop, f"print('loss={k}')")) for k in (1, 2))
    long_ago = time.time() - uploads.KEPT_SECONDS - 60
    os.utime(uploads.find(lab.settings, old.code.hash), (long_ago, long_ago))
    uploads.remove_unused(lab.settings)
    assert [path.stem for path in (lab.settings.home / "uploads").iterdir()] == [new.code.hash]
    assert lab.loss(old) == 1


def test_requirements_that_would_be_ignored_get_a_warning(lab, laptop):
    (warning,) = lab.admin.submit(project(laptop, "", {"requirements.txt": "x"})).warnings
    assert "set `environment: {requirements: requirements.txt}`" in warning


def light_install():
    """The distributions that requirements-client.txt brings."""
    lines = (Path(__file__).parents[2] / "requirements-client.txt").read_text().splitlines()
    found, waiting = {"depthsweep"}, [line for line in lines if line[0] != "#"]
    while waiting:
        need = Requirement(waiting.pop())
        if not need.marker or need.marker.evaluate({"extra": ""}):
            found.add(canonicalize_name(need.name))
            waiting += distribution(need.name).requires or []
    return found


def test_the_client_needs_only_the_light_install(lab, laptop):
    allowed = light_install()
    modules = packages_distributions().items()
    absent = [name for name, of in modules if not allowed & set(map(canonicalize_name, of))]
    assert {"ray", "torch", "mlflow", "sqlalchemy", "scipy", "pandas", "pyarrow"} <= set(absent)
    sweep = lab.run(
        lab.admin.submit(project(laptop, "print('loss=1')", seeds=2, parameters={"x": [1, 2]}))
    )
    commands = [["login", lab.url], ["submit", "sweep.yaml"], ["ls"], ["users", "ls"]]
    commands += [[verb, sweep.id] for verb in ("watch", "report", "code", "rerun", "packages")]
    commands += [["compare", sweep.id, "0", "1"], ["logs", sweep.id, "0"], ["show", "nothing"]]
    script = f"""import sys
sys.modules.update(dict.fromkeys(set({absent!r}) - set(sys.modules)))
import depthsweep.service.python_api.running
from depthsweep.service.cli.main import app, main
print([app(words, standalone_mode=False) for words in {commands!r}])
sys.argv[1:] = ["serve"]
main()"""
    env = environment(token=lab.tokens["admin"])
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.endswith(f"{[None] * (len(commands) - 1) + [2]}\n"), done.stderr
    assert done.stderr.endswith("which the client's light install leaves out\n")
