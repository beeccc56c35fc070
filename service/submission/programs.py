"""Which scripts may run: any of a user's own, and over HTTP the operator's or an upload."""

import os
import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import environments, git_revisions, local_copy, snapshot, uploads
from depthsweep.service.submission.archive import Upload
from depthsweep.service.submission.dependencies import beside
from depthsweep.service.submission.dependencies.reading import advice_for
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.environments import conda
from depthsweep.trainers.script.function import PICKLE
from depthsweep.trainers.script.invocation import PYTHONS
from depthsweep.trainers.script.workplace import CODE, SECRETS, Workplace


def uploaded(settings: Settings, spec: Spec, hash: str, commit: str | None = None) -> Snapshot:
    """The upload's working tree, or its copy of a `commit`."""
    with uploads.opened(settings, hash) as whole:
        upload = whole.at(commit)
        if commit and not upload.is_executable:
            raise _refusal("commit", "no code was sent; `depthsweep submit` sends a script's")
        workplace = _workplace_of_upload(spec, upload)
        return snapshot.of_upload(workplace, upload, hash, uploads.scratch_file(settings))


def _workplace_of_upload(spec: Spec, upload: Upload) -> Workplace:
    files, command = upload.is_executable.keys(), spec.command or macros.DEFAULT
    words = [word for word in command if snapshot.is_source(Path(word))]
    paths = {word: posixpath.normpath(word) for word in filter(None, [spec.program, *words])}
    named = {word: path for word, path in paths.items() if path in files}
    if spec.program and spec.program not in named and ("-m", "${program}") not in pairwise(command):
        why = f"the uploaded project has no file {spec.program!r}; does .gitignore leave it out?"
        raise _refusal("program", why)
    for name in macros.variables(command):
        if name not in (spec.environment.names if spec.environment else ()):
            raise _refusal("command", f"{name} is not among the environment's variables or secrets")
    inputs = environments.build_inputs(spec.environment, ".", files, upload.open)
    return Workplace(origin="", files=named, build_inputs=inputs, contained=True)


def operators(settings: Settings, spec: Spec, local_files: Mapping[str, str] = {}) -> Snapshot:
    """The code for a spec that came over HTTP alone. Raises `BadInput` unless it may run.

    `local_files` are the fingerprints of the user's own copy, if they have one.
    """
    if settings.programs_dir is None and settings.allow_code:
        sought = f"has {spec.program!r}" if spec.program else "holds the code"
        why = f"no code came with the spec; run `depthsweep submit` in the folder that {sought}"
        raise _refusal("program" if spec.program else "command", why)
    if settings.programs_dir is None:
        raise _refusal(
            "program" if spec.program else "command",
            "this service runs no scripts, as its operator has not set DEPTHSWEEP_PROGRAMS_DIR "
            "or DEPTHSWEEP_ALLOW_CODE; `depthsweep run` runs your own",
        )
    if not settings.programs_dir.is_dir():
        raise _refusal("program", "the service's DEPTHSWEEP_PROGRAMS_DIR is not a folder")
    if spec.program is None:
        raise _refusal("program", "is needed over HTTP, and names a file in the operator's folder")
    command = spec.command or macros.DEFAULT
    if macros.variables(command):
        raise _refusal("command", "${envvar:NAME} is refused over HTTP; use a parameter")
    chooses_code = bool(spec.environment and spec.environment.chooses_code)
    if chooses_code and not settings.allow_code:
        why = "python, variables and secrets need a service with DEPTHSWEEP_ALLOW_CODE=true"
        raise _refusal("environment", why)
    rest = list(command[command[0] == "${env}" :])
    interpreted = bool(rest) and rest[0] in ("${interpreter}", *PYTHONS)
    if interpreted:
        rest = rest[2:] if rest[1:2] == ["-u"] else rest[1:]
    if not rest or rest[0] not in ("${program}", spec.program):
        raise _refusal(
            "command",
            "over HTTP it can start nothing but the program: begin it with "
            "${env}, ${interpreter}, ${program}, or with ${program} alone",
        )
    with _reading():
        root = settings.programs_dir.resolve()
        # Looked up among the folder's own files, so the answer tells nothing of any other path.
        files, name = snapshot.listing(root, homes(settings)), Path(spec.program)
        if name not in files:
            raise _refusal("program", f"the operator's folder has no program {spec.program!r}")
        if not (name.suffix == ".py" if interpreted else os.access(root / name, os.X_OK)):
            raise _refusal("program", f"is not {'a .py file' if interpreted else 'executable'}")
        local_copy.check_same(local_files, root, files)
        named = {spec.program: str(name)}
        workplace = Workplace(origin=str(root), files=named, contained=chooses_code)
        return snapshot.take(workplace, files, {}, spec.environment, spec.config, homes(settings))


def users_own(settings: Settings, spec: Spec, folders: Sequence[Path]) -> Snapshot:
    """The code for `depthsweep run`. The script works in the first of `folders` that has it.

    The first of them all is the current folder.
    """
    command = spec.command or macros.DEFAULT
    words = [word for word in command if snapshot.is_source(Path(word)) and len(word) < 256]
    with _reading():
        sought = [spec.program] if spec.program else words
        having = (f for f in folders if any((f / word).is_file() for word in sought))
        root = folder = next(having, folders[0]).resolve()
        named = [word for word in words if (folder / word).is_file()]
        if spec.program and (folder / spec.program).is_file():
            named.insert(0, spec.program)
        elif spec.program and ("-m", "${program}") not in pairwise(command):
            places = " or ".join(dict.fromkeys(map(str, folders)))
            raise _refusal("program", f"there is no file {spec.program!r} in {places}")
        paths = {word: (folder / word).resolve() for word in named}
        if named and not paths[named[0]].is_relative_to(root):
            root = paths[named[0]].parent
        files = {w: str(p.relative_to(root)) for w, p in paths.items() if p.is_relative_to(root)}
        workplace = Workplace(
            origin=str(root), files=files, folder=str(folder), secrets=secrets(settings)
        )
        if not settings.ray_address:  # Other nodes have other variables and programs.
            _check_runs_here(command, workplace, folder, spec.environment or Environment())
        sizes, here = snapshot.listing(root, homes(settings)), folders[0].resolve()
        if spec.commits:  # A revision may differ in code that the script imports from above.
            here = git_revisions.top_of(root)
        if here in root.parents and not Path.home().resolve().is_relative_to(here):
            with suppress(BadInput):  # Too large to be a project.
                return _whole_project(here, workplace, sizes, homes(settings), spec)
        return _take_own(workplace, sizes, homes(settings), spec)


def _whole_project(
    project: Path,
    workplace: Workplace,
    sizes: dict[Path, int],
    skip: list[Path],
    spec: Spec,
) -> Snapshot:
    """A script in a folder of the project may import from the folders above it."""
    inner = Path(workplace.origin).relative_to(project)
    files = {word: str(inner / name) for word, name in workplace.files.items()}
    sizes = snapshot.listing(project, skip) | {inner / path: size for path, size in sizes.items()}
    return _take_own(replace(workplace, origin=str(project), files=files), sizes, skip, spec)


def _take_own(
    workplace: Workplace, sizes: dict[Path, int], skip: list[Path], spec: Spec
) -> Snapshot:
    added = beside.of_own_project(workplace, spec.environment, skip)
    return snapshot.take(workplace, sizes, added, spec.environment, spec.config, skip)


def _check_runs_here(
    command: Sequence[str], workplace: Workplace, folder: Path, environment: Environment
) -> None:
    for name in macros.variables(command):
        if name not in environment.names | workplace.inherited(os.environ).keys():
            why = "is the service's own" if name in os.environ else "is not set"
            raise _refusal("command", f"the variable {name} {why}")
    if environment.uses_conda and not conda.find_program():
        raise _refusal(
            f"environment.{environment.named_by}",
            f"it takes {conda.PROGRAMS} to build {environment.named_path}, and none is on the PATH",
        )
    first, python = command[0], None if environment.is_built else environment.python
    if python and not shutil.which(folder / python if "/" in python else python):
        raise _refusal("environment.python", f"there is no executable {python!r}")
    if environment.has_interpreter:  # It has programs of its own.
        return
    if "${" not in first and not shutil.which(folder / first if "/" in first else first):
        hint = "; write each argument as an item of its own" if " " in first else ""
        raise _refusal("command", f"there is no executable {first!r}{hint}")


def warnings(
    spec: Spec, code: Snapshot, *, takes_arguments: bool, is_upload: bool = False
) -> list[str]:
    found = []
    if spec.dataset:
        found.append("dataset: a script loads its own data, so it does not get this")
    passes = any("${args" in word for word in spec.command or macros.DEFAULT)
    if spec.parameters and takes_arguments and not passes:
        holders = "wandb.config and DEPTHSWEEP_PARAMS"
        found.append(f"command: it has no ${{args}}, so only {holders} hold the parameters")
    if spec.folds and not _reads_its_fold(spec, code):
        found.append(
            "folds: the code seems not to read DEPTHSWEEP_FOLD, or to take a `fold` argument, "
            "so each fold would validate on the same data"
        )
    if inputs := code.workplace.build_inputs:
        found += [f"environment: {doubt}" for doubt in inputs.doubts]
    has_interpreter = spec.environment and spec.environment.has_interpreter
    if (
        is_upload
        and not has_interpreter
        and (advice := advice_for(".", ".", partial(_start_of, code)))
    ):
        found.append(f"environment: the script gets the service's packages; {advice}")
    if code.left_out:
        more = f" and {len(code.left_out) - 1:,} more" if code.left_out[1:] else ""
        found.append(
            f"program: the copy of the code has no room for {code.left_out[0]}{more}, "
            "which only a node that has the original folder will find"
        )
    return found


def _start_of(code: Snapshot, name: str) -> bytes | None:
    if name not in code.files:
        return None
    with zipfile.ZipFile(code.file) as archive, archive.open(f"{CODE}/{name}") as file:
        return file.read(2**20)


def _reads_its_fold(spec: Spec, code: Snapshot) -> bool:
    with zipfile.ZipFile(code.file) as archive:
        return any("DEPTHSWEEP_FOLD" in word for word in spec.command or ()) or any(
            _holds(archive, name, b"FOLD|fold\\b" if name.endswith(PICKLE) else b"DEPTHSWEEP_FOLD")
            for name in archive.namelist()
        )


def _holds(archive: zipfile.ZipFile, name: str, word: bytes) -> bool:
    """Whether a file matches that short pattern. It may be large, so it is read in pieces."""
    with archive.open(name) as file:
        overlap = b""
        while piece := file.read(2**20):
            if re.search(word, overlap + piece):
                return True
            overlap = piece[-len(word) :]
    return False


def secrets(settings: Settings) -> list[str]:
    """A user's keys for a cloud or a database are theirs, unless we are using them too."""
    used = {
        "AWS_*": settings.storage_url.startswith("s3:"),
        "GOOGLE_APPLICATION_CREDENTIALS": settings.storage_url.startswith(("gs:", "gcs:")),
        "PG*": settings.ledger_url.startswith("postgres"),
        "MLFLOW_TRACKING_*": settings.mlflow_tracking_uri is not None,
    }
    return [*SECRETS, *(pattern for pattern, ours in used.items() if ours)]


def homes(settings: Settings) -> list[Path]:
    folders = [settings.home, settings.data_dir, Path(settings.storage_url)]
    return [folder.resolve() for folder in folders if folder]


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _refusal("program", f"the code cannot be read: {error.strerror}") from error


def _refusal(field: str, message: str) -> BadInput:
    return BadInput(Mistake(field, message))
