"""What one job of a script has on one node: its folders, its OS user and its interpreter."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Container, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from depthsweep.trainers.interface import Fold, Params
from depthsweep.trainers.script.containment.cached_folder import CachedFolder
from depthsweep.trainers.script.containment.confinement import Confinement
from depthsweep.trainers.script.containment.os_user import OsUser
from depthsweep.trainers.script.environments import conda, steps
from depthsweep.trainers.script.environments.building import Builder
from depthsweep.trainers.script.environments.recipe import Interpreter, Packages, Preparing, Recipe
from depthsweep.trainers.script.folder.place import job_folder
from depthsweep.trainers.script.folder.run_files import RunFiles
from depthsweep.trainers.script.folder.run_folder import RunFolder
from depthsweep.trainers.script.folder.shared import SharedFolders
from depthsweep.trainers.script.node_settings import NodeSettings
from depthsweep.trainers.script.workplace import CODE, REVISIONS, Workplace, path_in_the_code

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_WAIT_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Script:
    """What is the same on every node."""

    program: str | None
    command: Sequence[str]
    params: Params
    threads: int
    gpus: float
    sweep_id: str
    recipe: Recipe
    commit: str | None = None
    """The revision whose code it runs, in place of the sweep's own."""
    fold: Fold | None = None
    config: str | None = None
    reseed: bool = False
    shared: Sequence[str] = ()
    trial: int = 0
    replicate: int = 0
    several_seeds: bool = False
    """Whether the sweep runs, or may come to run, a trial on more than one seed."""
    in_generations: bool = False
    """Whether it is started anew for each generation, and told at which epoch to end."""

    def with_packages(self, packages: Packages) -> "Script":
        return replace(self, recipe=replace(self.recipe, packages=packages))


class Site:
    """Made in the folder that the sweep's code was unpacked into, which is where Ray puts it."""

    def __init__(
        self,
        script: Script,
        log: Callable[[str], None],
        log_of_build: Callable[[str], None] | None = None,
    ) -> None:
        self.script, self._log, self._log_of_build = script, log, log_of_build or log
        place = Path.cwd() / REVISIONS / script.commit if script.commit else Path.cwd()
        self.workplace = Workplace.unpacked_at(place)
        self.original = place / CODE
        self.interpreter: Interpreter | None = None
        """The script's own, once it is prepared."""
        self._node = NodeSettings.read()
        self._user: OsUser | None = None
        self._home: Path | None = None
        self._handed_over = False
        self.script_has_ended = False
        """Its files then change no more, so links can stand for copies, and take no room."""
        with ExitStack() as cleanup:
            if self.workplace.contained and self._node.sweep_uids:
                parent = common = self._enter_sweeps_folder(cleanup)
            else:
                parent = Path(tempfile.gettempdir())
                (common := Path.cwd() / "common" / script.sweep_id).mkdir(
                    parents=True, exist_ok=True
                )
            name = f"{script.sweep_id}-{script.trial}-{script.replicate}"
            self.folder = cleanup.enter_context(job_folder(parent, name))
            self.runs = self.new_folder("runs")
            if self.workplace.contained:
                temporary = self.new_folder("tmp")
                if self._user:
                    self._user.take(temporary)
                    self.folder.chmod(0o755)
            root, workplace = self.folder / "folder", self.workplace
            own = RunFolder(root, workplace, self.original, may_copy=self._user is None)
            shared = SharedFolders(script.shared, workplace, own, common, self._user)
            cleanup.enter_context(closing(shared))
            self.files = RunFiles(own, shared, common, self._copy_files, log)
            self.code = own.project
            self._cleanup = cleanup.pop_all()
        self._preparation = self._prepare()

    def _enter_sweeps_folder(self, cleanup: ExitStack) -> Path:
        shared = CachedFolder(self._node.sweeps_dir, self.script.sweep_id, self._node.sweep_uids)
        cleanup.enter_context(closing(shared))
        assert shared.user
        self._user, self._home = shared.user, shared.path / "home"
        self._home.mkdir(exist_ok=True)
        os.lchown(self._home, shared.user.uid, shared.user.uid)
        return shared.path

    def new_folder(self, name: str) -> Path:
        (path := self.folder / name).mkdir()
        path.chmod(0o755)
        return path

    def build_folder(self, seed: int) -> None:
        script = self.script
        settings = {f"parameter {name}": value for name, value in script.params.items()}
        self.files.build(settings | {"seed": seed, "fold": script.fold, "commit": script.commit})

    def wait_for_shared_folders(self) -> Preparing | None:
        if self.files.shared.may_start():
            return None
        time.sleep(_WAIT_SECONDS)
        return Preparing("waits for the first run to fill the shared folders")

    def prepare(self) -> Preparing | None:
        """Works for a moment. None once the script can start."""
        return next(self._preparation, None)

    def _prepare(self) -> Generator[Preparing, None, None]:
        recipe = self.script.recipe
        if self.workplace.build_inputs:
            builder = Builder(
                self._node, self.workplace, self.original, recipe, self._cleanup, self._log_of_build
            )
            self.interpreter = yield from builder.interpreter()
            self._user = self._user and replace(self._user, other_group=self.interpreter.group)
        elif recipe.python:
            named = None if "/" in recipe.python else shutil.which(recipe.python)
            start = Path(self.workplace.folder or self.workplace.origin or self.original)
            path = (start if start.is_dir() else self.original) / (named or recipe.python)
            if self._user and path.is_relative_to(self.original):  # Only the worker may go there.
                copy = shutil.copytree(self.original, self.folder / "interpreter")
                path = copy / path.relative_to(self.original)
            self.interpreter = Interpreter(path, recipe.packages or {})
            if recipe.packages is None:
                run = steps.Runner(self.folder, self.variables(), self.confine(), self._log, recipe)
                self.interpreter = Interpreter(path, (yield from run.packages_of(path)))

    @property
    def python(self) -> Path:
        if self.interpreter:
            return self.interpreter.path
        starter = self.script.recipe.starter
        return Path(starter.python if starter else sys.executable)

    def variables(self) -> dict[str, str]:
        recipe, given = self.script.recipe, dict(os.environ)
        if recipe.starter:
            granted = {name: given[name] for name in _GPU_VARIABLES if name in given}
            given = {**recipe.starter.variables, **granted}
        found = self.workplace.inherited(given)
        if self.interpreter or self.workplace.contained:
            found["PATH"] = os.pathsep.join(
                [str(self.python.parent), found.get("PATH", os.defpath)]
            )
        if self.interpreter:
            found.pop("PYTHONHOME", None)
            found["VIRTUAL_ENV"] = str(self.python.parent.parent)
            found["PYTHONPATH"] = os.pathsep.join(self._search_path(found.get("PYTHONPATH", "")))
            if self.interpreter.variables:
                del found["VIRTUAL_ENV"]
                found = conda.activated(found, self.interpreter.variables)
        if self.workplace.contained:
            found["TMPDIR"] = str(self.folder / "tmp")
        if self._home:
            found = {
                k: v for k, v in found.items() if k not in ("XDG_CACHE_HOME", "PYTHONUSERBASE")
            }
            found |= {"HOME": str(self._home), "USER": "trial", "LOGNAME": "trial"}
        return {**found, **recipe.variables, **recipe.secrets}

    def _search_path(self, inherited: str) -> Iterator[str]:
        """A project is imported from the job's copy. The worker's packages are left out."""
        if self.script.recipe.is_project and (inputs := self.workplace.build_inputs):
            folder = path_in_the_code(inputs.folder, inputs.place)
            yield str(self.code / folder)
            if (self.original / folder / "src").is_dir():
                yield str(self.code / folder / "src")
        if self.workplace.folder:
            yield from (at for at in inherited.split(os.pathsep) if at and "-packages" not in at)

    def confine(self) -> Confinement | None:
        if not self.workplace.contained:
            return None
        return Confinement(self._node, self._user, self.folder, self._home)

    def hand_over(self, folder: Path) -> None:
        """That and the run's own folder. From now on, only the script's user may read them."""
        if self._user:
            self._handed_over = True
            self._user.take(folder)
            self._user.take(self.files.folder.root)

    def _copy_files(self, source: Path, target: Path, names: Collection[str]) -> None:
        target.mkdir(parents=True, exist_ok=True)
        if self._user and self._handed_over and names:
            self._user.copy_out(source, target, (), self._node.disk_bytes, self._log, names)
            return
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                self._copy_file(source / name, target / name)

    def _copy_file(self, source: str | Path, target: str | Path) -> None:
        if self.script_has_ended and (file := Path(source).resolve()).is_relative_to(self.folder):
            with suppress(OSError):
                os.link(file, target)
                return
        shutil.copy2(source, target)

    def copy_out(self, source: Path, target: Path, leave_out: Container[Path] = ()) -> None:
        """Of a folder in `runs`, which the script may have removed."""
        if self._user and self._handed_over:
            if os.path.lexists(source):
                self._user.copy_out(source, target, leave_out, self._node.disk_bytes, self._log)
            return
        with suppress(FileNotFoundError):
            shutil.copytree(
                source,
                target,
                ignore=lambda at, names: [name for name in names if Path(at, name) in leave_out],
                copy_function=self._copy_file,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )

    def close(self) -> None:
        self._preparation.close()
        self._cleanup.close()
