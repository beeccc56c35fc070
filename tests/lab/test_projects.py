"""Projects of Poetry, Pipenv, setuptools and conda, and libraries beside a project."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from uv import find_uv_bin

from depthsweep.service.client import ApiError
from depthsweep.service.client.project import Project, gather, with_libraries
from depthsweep.service.submission.archive import File
from depthsweep.service.submission.dependencies.poetry import version_range
from depthsweep.service.submission.environments import build_inputs
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.hardware import CONDA_LABEL
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.environments import conda
from depthsweep.trainers.script.node_settings import NodeSettings
from depthsweep.trainers.script.workplace import BESIDE_FILES, BESIDE_PLACE
from tests.lab.test_commits import SIDES, committed, losses
from tests.lab.test_member_code import PLAIN, supervising
from tests.support import script_rig
from tests.support.projects import project, wheel, write

BACKEND = """
    import os, zipfile
    from pathlib import Path

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        name, info = "{name}-1-py3-none-any.whl", "{name}-1.dist-info"
        with zipfile.ZipFile(Path(folder, name), "w") as made:
            made.writestr("{name}.pth", os.getcwd())
            about = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{needs}"
            made.writestr(info + "/METADATA", about)
            made.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            made.writestr(info + "/RECORD", "")
        return name

    build_editable = build_wheel
"""
BUILD_SYSTEM = "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']\n"
STANDARD = "[project]\nname='{}'\nversion='1'\ndependencies={}\n"
USES_THE_LIBRARY = "import library; print(f'loss={library.LOSS}')"


def library(folder, source, name="library", needs=(), more=""):
    """Its build needs nothing from an index."""
    lines = "".join(f"Requires-Dist: {need}\\n" for need in needs)
    files = {
        "pyproject.toml": STANDARD.format(name, list(needs)) + BUILD_SYSTEM + more,
        "backend.py": BACKEND.format(name=name, needs=lines),
        f"{name}.py": source,
    }
    return write(folder, files)


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in ("main", "inner", "grouped", "optional", "unwanted"):
        for version in (1.0, 1.5, 2.0):
            wheel(tmp_path / "index", name, version, ["inner"] if name == "main" else [])
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("UV_NO_INDEX", "1")


def installed(lab, laptop, files, **environment):
    spec = project(laptop, "print('loss=1')", files, environment={"project": "."} | environment)
    sweep = lab.run(lab.member().submit(spec))
    return {k: v for k, v in lab.admin.packages(sweep.id).items() if k != "python"}


POETRY = """
    [tool.poetry.dependencies]
    python = "<3.8 || ^3.9"
    Main = "^1.0"
    library = {path = "libs/one", develop = true}
    optional = {version = "~1.0", optional = true}
    unwanted = [{version = "1.0", python = "<3.8"}, {version = "2.0", platform = "win32"}]
    [tool.poetry.extras]
    more = ["optional"]
    [tool.poetry.group.train.dependencies]
    grouped = "1.0 || 1.5"
    [tool.poetry.group.plots]
    optional = true
    dependencies = {unwanted = "*"}
"""


def lock_of(**versions):
    return "".join(f"[[package]]\nname='{k}'\nversion='{v}'\n" for k, v in versions.items())


def test_a_poetry_project_gets_what_poetry_would_install(lab, laptop, index):
    library(laptop / "libs/one", "")
    newest = {"main": "1.5", "inner": "2.0", "grouped": "1.5", "library": "1"}
    assert installed(lab, laptop, {"pyproject.toml": POETRY}) == newest
    lock = {"poetry.lock": lock_of(main=1.0, inner=1.5, grouped=1.0, optional=1.0, unwanted=1.5)}
    locked = {"main": "1.0", "inner": "1.5", "grouped": "1.0", "library": "1"}
    found = installed(lab, laptop, lock, extras=["more"], groups=["plots"])
    assert found == locked | {"optional": "1.0", "unwanted": "1.5"}


def test_poetrys_lock_and_sources_hold_for_a_standard_table_too(lab, laptop, index, monkeypatch):
    monkeypatch.delenv("UV_NO_INDEX")
    monkeypatch.setenv("UV_DEFAULT_INDEX", (lab.folder / "none").as_uri())
    (lab.folder / "none").mkdir()
    for name in ("private", "inner"):
        wheel(folder := lab.folder / "own" / name, name, 0.5)
        file = f"{name}-0.5-py3-none-any.whl"
        write(folder, {"index.html": f'<a href="{file}">{file}</a>'})
    settings = STANDARD.format("app", ["main (>=1,<3)", "private"])
    settings += "[tool.poetry.dependencies]\nprivate={source='own'}\n[[tool.poetry.source]]\n"
    settings += f"name='own'\nurl='{(lab.folder / 'own').as_uri()}'\npriority='explicit'"
    lock = lock_of(main=1.5, inner=1.0) + lock_of(inner=1.5)
    found = installed(lab, laptop, {"pyproject.toml": settings, "poetry.lock": lock})
    assert found == {"main": "1.5", "inner": "1.5", "private": "0.5"}


@pytest.mark.parametrize(
    ("poetrys", "pips"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0.0", ">=0.0,<0.1"),
        ("^2.1.0+cpu", ">=2.1.0,<3"),
        ("^1.0b2", ">=1.0b2,<2"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("~=1.2", ">=1.2,<2"),
        ("1.2.*", "==1.2.*"),
        ("2.1.0+cpu", "==2.1.0+cpu"),
        (">= 1.2 < 1.5, != 1.3", ">=1.2,<1.5,!=1.3"),
        ("^2.0 || ^1.4", ">=1.4,<3"),
        ("1.2.* | 1.4.*", ">=1.2,<1.5"),
        ("*", ""),
    ],
)
def test_poetrys_ranges(poetrys, pips):
    assert version_range(poetrys) == pips


def test_a_pipenv_project_gets_its_locked_versions(lab, laptop, index):
    library(laptop / "lib", "")
    pipfile = """
        [packages]
        main = "<2"
        e1839a8 = {path = "lib", editable = true}
        unwanted = {version = "*", sys_platform = "== 'win32'"}
        [dev-packages]
        grouped = "*"
    """
    lock = {
        "default": {"inner": {"version": "==1.0"}},
        "develop": {"grouped": {"version": "==1.5"}},
    }
    files = {"Pipfile": pipfile, "Pipfile.lock": json.dumps(lock), "pyproject.toml": "[tool.ruff]"}
    found = installed(lab, laptop, files, groups=["dev"])
    assert found == {"main": "1.5", "inner": "1.0", "library": "1", "grouped": "1.5"}


def test_a_setup_py_gives_its_dependencies(lab, laptop, index):
    files = {"pyproject.toml": BUILD_SYSTEM, "setup.py": "install_requires = ['main<2']"}
    files["backend.py"] = BACKEND.format(name="app", needs="Requires-Dist: main<2\\n")
    assert installed(lab, laptop, files) == {"main": "1.5", "inner": "2.0"}


def test_a_projects_extras_and_groups_are_installed_if_asked_for(lab, laptop, index):
    settings = STANDARD.format("app", []) + "[project.optional-dependencies]\nMore=['optional']\n"
    settings += "[dependency-groups]\ntrain=['grouped']\ndev=['inner']\nplots=['unwanted']\n"
    settings += f"[tool.uv]\nno-index=true\nfind-links=['{lab.folder / 'index'}']"
    found = installed(lab, laptop, {"pyproject.toml": settings}, extras=["more"], groups=["train"])
    assert found == {"optional": "2.0", "grouped": "2.0", "inner": "2.0"}


def inputs_of(files, **environment):
    environment = Environment(**(environment or {"project": "."}))
    return build_inputs(environment, ".", files, lambda name: io.BytesIO(files[name].encode()))


BARE, WHOLE = STANDARD.format("app", []), STANDARD.format("app", ["main"])


@pytest.mark.parametrize(
    ("files", "doubt"),
    [
        ({"pyproject.toml": BARE, "requirements.txt": "x"}, "{requirements: requirements.txt}"),
        ({"pyproject.toml": BARE, "environment.yml": "x"}, "{conda: environment.yml}"),
        ({"pyproject.toml": BARE, "setup.py": "install_requires"}, "{project: setup.py}"),
        ({"setup.py": "setup()", "requirements.txt": "x"}, "setup.py lists no packages"),
        ({"setup.cfg": "install_requires\n[options.extras_require]"}, "extras of setup.cfg"),
        ({"pyproject.toml": WHOLE + "[dependency-groups]\ngpu=[]\ntest=[]"}, "installed: gpu."),
        ({"pyproject.toml": WHOLE + "optional-dependencies={cuda=[]}"}, "`extras: [cuda]`"),
        ({"pyproject.toml": BARE + "[tool.hatch.envs.default]\ndependencies=['x']"}, "hatch"),
        ({"pyproject.toml": WHOLE, "pdm.lock": ""}, "the versions in pdm.lock do not hold"),
        ({"Pipfile": "[packages]\nx='*'\n[train]\ny='*'"}, "`groups: [train]`"),
        ({"pyproject.toml": WHOLE, "requirements.txt": "x"}, None),
        ({"pyproject.toml": WHOLE + "[dependency-groups]\ndev=[]\ndocs=[]"}, None),
    ],
)
def test_packages_that_would_be_missing_are_named(files, doubt):
    assert [doubt in found for found in inputs_of(files).doubts] == ([True] if doubt else [])


def test_such_a_doubt_is_a_warning_until_the_spec_answers_it(lab, laptop):
    files = {"pyproject.toml": WHOLE + "optional-dependencies={cuda=[]}"}
    (warning,) = (
        lab.member().plan(project(laptop, "", files, environment={"project": "."})).warnings
    )
    assert warning.startswith("environment: these extras of pyproject.toml are not installed: cuda")
    answered = project(laptop, "", environment={"project": ".", "extras": []})
    assert lab.member().plan(answered).warnings == []


@pytest.mark.parametrize(
    ("files", "environment", "cause"),
    [
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "x"}, {}, "set `environment: {req"),
        ({"environment.yml": "x"}, {}, "no file 'pyproject.toml'.* set `environment: {conda"),
        ({"pyproject.toml": WHOLE}, {"project": ".", "extras": ["x"]}, "no 'x' among its extras"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nx='new'"}, {}, "'new' is not a range"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nx=3"}, {}, "cannot be read"),
        ({"Pipfile": "", "Pipfile.lock": "{"}, {}, "Pipfile.lock cannot be read"),
        ({"e.yml": "name: lab"}, {"conda": "e.yml"}, "has no list of `dependencies`"),
        ({"e.yml": "dependencies: ["}, {"conda": "e.yml"}, "e.yml cannot be read"),
        ({"e.yml": "dependencies: [pip: [-e ../x]]"}, {"conda": "e.yml"}, "needs ../x"),
        ({"pyproject.toml": WHOLE + "[tool.uv.sources]\nmain={path='../x'}"}, {}, "needs ../x"),
    ],
)
def test_a_list_that_cannot_be_built_from_is_refused(files, environment, cause):
    with pytest.raises(BadInput, match=cause):
        inputs_of(files, **environment)


def beside_a_library(laptop, monkeypatch, **keys):
    """The library has one of its own."""
    sources = "[tool.uv.sources]\n{}={{path='{}', editable=true}}"
    library(laptop / "libs/base", "ONE = 1", "base")
    more = sources.format("base", "../base")
    library(laptop / "libs/one", "from base import ONE as LOSS", needs=["base"], more=more)
    write(laptop, {"libs/one/.env": "KEY=1", "libs/other/notes.txt": ""})
    settings = STANDARD.format("app", ["library"]) + sources.format("library", "../libs/one")
    files, environment = {"pyproject.toml": settings}, {"project": "."}
    spec = project(laptop / "app", USES_THE_LIBRARY, files, environment=environment, **keys)
    monkeypatch.chdir(spec.parent)
    return spec


def test_a_folder_of_secrets_beside_the_project_is_not_sent(tmp_path):
    lines = "-r ../.secrets/index.txt\n-e ../.config/tool\n-e ../credentials\n"
    write(tmp_path, {"app/requirements.txt": lines, ".secrets/index.txt": "-i https://me:pw@index"})
    for name in (".config/tool", "credentials"):
        write(tmp_path / name, {"setup.py": ""})
    app, environment = tmp_path / "app", Environment(requirements="requirements.txt")
    sent = with_libraries(gather(app), app, environment)
    assert {*sent.files} == {
        "requirements.txt",
        BESIDE_PLACE,
        f"{BESIDE_FILES}/credentials/setup.py",
    }
    assert "'../.secrets/index.txt' may hold a secret" in sent.left_out


def test_a_library_beside_the_project_is_sent_and_stored_with_it(lab, laptop, monkeypatch):
    submitted = lab.cli("submit", beside_a_library(laptop, monkeypatch), "--json")
    assert "Also sending '../libs/base', '../libs/one'" in submitted.stderr
    assert "in ../libs/one, '.env' may hold a secret" in submitted.stderr
    sweep = lab.admin.sweep(json.loads(submitted.stdout)["id"])
    shutil.rmtree(laptop / "libs")
    assert lab.loss(sweep) == lab.loss(lab.member().rerun(sweep.id)) == 1
    assert not [name for name in lab.admin._code(sweep.id) if "other" in name or ".env" in name]
    lab.admin.download_code(sweep.id, folder := lab.folder / "downloaded")
    (folder / "sweep.yaml").write_bytes(raw := (laptop / "app/sweep.yaml").read_bytes())
    assert losses(script_rig.run(lab.rig, script_rig.plan(lab.rig, raw, folder))[0]) == [1]


def test_each_commit_has_its_own_version_of_that_library(lab, laptop, monkeypatch):
    spec = beside_a_library(laptop, monkeypatch, **SIDES)
    committed(laptop)
    write(laptop, {"libs/base/base.py": "ONE = 2"})
    sweep = lab.run(lab.member().submit(spec))
    assert losses(lab.rig.trials(sweep.id)) == [1, 2]
    planned = script_rig.plan(lab.rig, spec.read_bytes(), spec.parent)
    assert losses(script_rig.run(lab.rig, planned)[0]) == [1, 2]


def test_a_local_sweep_keeps_the_library_as_it_was_and_an_edit_makes_another(
    rig, laptop, monkeypatch
):
    spec = beside_a_library(laptop, monkeypatch)
    plans = [script_rig.plan(rig, spec.read_bytes(), spec.parent)]
    write(laptop, {"libs/base/base.py": "ONE = 2"})
    plans.append(script_rig.plan(rig, spec.read_bytes(), spec.parent))
    assert plans[0].code.digest != plans[1].code.digest
    assert [losses(script_rig.run(rig, plan)[0]) for plan in plans] == [[1], [2]]


def test_a_member_of_a_workspace_gets_the_workspaces_lock(lab, laptop, monkeypatch):
    wheel(laptop / "wheels", "dep", 1.0)
    library(laptop / "packages/one", "from dep import VERSION as LOSS", needs=["dep"])
    root = "[tool.uv]\nno-index=true\nfind-links=['wheels']\nworkspace={members=['packages/*']}"
    member = STANDARD.format("app", ["library"]) + "[tool.uv.sources]\nlibrary={workspace=true}"
    write(laptop, {"pyproject.toml": root, "packages/app/pyproject.toml": member})
    subprocess.run([find_uv_bin(), "lock", "--quiet", f"--python={sys.executable}"], check=True)
    wheel(laptop / "wheels", "dep", 2.0)
    monkeypatch.chdir(folder := laptop / "packages/app")
    spec = project(folder, USES_THE_LIBRARY, environment={"project": "."})
    assert lab.loss(lab.member().submit(spec)) == 1


def test_a_script_below_its_project_imports_that(lab, laptop, monkeypatch):
    write(laptop, {"pyproject.toml": BARE, "src/library.py": "LOSS = 3"})
    spec = project(laptop / "experiments", USES_THE_LIBRARY, environment={"project": ".."})
    monkeypatch.chdir(spec.parent)
    assert lab.loss(lab.member().submit(spec)) == 3


def test_nothing_else_outside_the_project_is_sent_or_written(lab, laptop, monkeypatch):
    write(laptop, {"papers/draft.tex": ""})
    files, environment = {"needs.txt": "-f ../papers"}, {"requirements": "needs.txt"}
    spec = project(laptop / "app", "", files, environment=environment)
    monkeypatch.chdir(spec.parent)
    with pytest.raises(ApiError, match=r"needs \.\./papers, which is not with the code"):
        lab.member().submit(spec)
    code = {"train.py": File(b""), "needs.txt": File(b""), BESIDE_PLACE: File(b"../up")}
    with pytest.raises(ApiError, match="could lead out of the project's folder"):
        lab.member().submit(spec, code=Project(code))


CONDA_FILE = """
    channels: [conda-forge, nodefaults]
    dependencies: [python=3.12, pip, pip: [--no-index, --find-links INDEX, dep, -e ../lib]]
    variables: {SCALE: 10}
"""


def test_a_conda_environment_runs_only_where_it_can_be_built(lab, laptop, monkeypatch):
    files = {"environment.yml": "dependencies: [python]"}
    spec = project(laptop, "", files, environment={"requirements": "environment.yml"})
    supervisor, able = lab.app.state.service.supervisor, replace(PLAIN, has_conda=True)
    monkeypatch.setattr(supervisor, "nodes", lambda: [PLAIN])
    with pytest.raises(ApiError, match="it takes micromamba, mamba or conda"):
        lab.admin.submit(spec)
    monkeypatch.setattr(supervisor, "nodes", lambda: [PLAIN, able])
    sweep, tick = lab.admin.submit(spec), supervising(lab)
    assert tick(PLAIN) == {} and "it takes micromamba" in lab.admin.sweep(sweep.id).reason
    assert tick(PLAIN, able)[sweep.id].label_selectors == [{CONDA_LABEL: "true"}]
    monkeypatch.setattr(conda, "find_program", lambda: None)
    lab.settings.ray_address = None
    with pytest.raises(BadInput, match="none is on the PATH"):
        script_rig.plan(lab.rig, spec.read_bytes(), laptop)


@pytest.mark.skipif(not conda.find_program(), reason=f"needs {conda.PROGRAMS}")
def test_a_conda_environment_is_activated_and_keeps_its_versions(lab, laptop, monkeypatch):
    """This one downloads a Python."""
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(lab.folder / "mamba"))
    wheel(index := lab.folder / "index", "dep", 1.0)
    library(laptop / "lib", "from dep import VERSION")
    script = """
        import library, os, sys
        assert os.environ["CONDA_PREFIX"] == sys.prefix and sys.version_info[:2] == (3, 12)
        print(f"loss={library.VERSION * int(os.environ['SCALE'])}")
    """
    files = {"environment.yml": CONDA_FILE.replace("INDEX", str(index))}
    spec = project(laptop / "app", script, files, environment={"conda": "environment.yml"})
    monkeypatch.chdir(spec.parent)
    sweep = lab.run(lab.member().submit(spec))
    assert "\n# conda:python=3.12." in lab.cli("packages", sweep.id).stdout
    wheel(index, "dep", 2.0)
    shutil.rmtree(NodeSettings.read().environments_dir)
    grown = lab.run(lab.member().extend(sweep.id, seeds=2))
    assert grown.best.metrics["loss"].values == [10, 10]
