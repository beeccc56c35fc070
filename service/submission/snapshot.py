"""A copy of a folder of code, as it is when a sweep is submitted."""

import hashlib
import os
import re
import subprocess
import weakref
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import IO

from depthsweep.service.submission import environments
from depthsweep.service.submission.archive import Upload, add_file, writing
from depthsweep.service.submission.dependencies.reading import READ_UNASKED
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.folder import layout
from depthsweep.trainers.script.workplace import (
    BESIDE,
    CODE,
    MANIFEST,
    BuildInputs,
    Workplace,
    path_in_the_code,
)

MAX_BYTES = 50 * 2**20
MAX_FILES = 10_000
MAX_DATA_FILE_BYTES = 10 * 2**20
_FILES_BESIDE_LARGE_DATA = 1000
_SOURCES = {".py", ".pyx", ".sh", ".r", ".jl", ".lua", ".js", ".c", ".cpp", ".cu", ".h"}
CONFIGURATION = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"}
_CONFIGURATION_FOLDERS = {"conf", "config", "configs", "cfg"}
_OUTPUT_FOLDERS = {
    *("outputs", "output", "multirun", "lightning_logs", "tb_logs"),
    *("logs", "runs", "results", "checkpoints"),
}
_SPEC = re.compile(rb"(?=.*^parameters:)(?=.*^(?:program|command):)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Snapshot:
    file: IO[bytes]
    """The zip archive. That of an upload is on disk, so that it takes none of the API's memory."""
    digest: str
    """Of the working folder's path, the source and the configuration, and not of any output."""
    left_out: list[str]
    """Files that are too large, or too many."""
    files: list[str]

    @property
    def workplace(self) -> Workplace:
        with zipfile.ZipFile(self.file) as packed:
            return Workplace.from_json(packed.read(MANIFEST))

    @property
    def archive(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


def is_source(path: Path) -> bool:
    return path.suffix.lower() in _SOURCES


def _is_configuration(root: Path, path: Path) -> bool:
    """Not the record of its settings that a run leaves, nor a spec, which counts by its meaning."""
    if path.suffix.lower() not in CONFIGURATION:
        return False
    for folder in reversed(path.parents[:-1]):
        if folder.name in _CONFIGURATION_FOLDERS:  # Where `logs` is a group of settings.
            break
        if folder.name in _OUTPUT_FOLDERS or (root / folder / ".hydra").is_dir():
            return False
    logged = path.name == "hparams.yaml" and path.parent.name.startswith("version_")  # Lightning
    return not logged and not _SPEC.match((root / path).read_bytes())


def listing(root: Path, skip: Collection[Path]) -> dict[Path, int]:
    """The files that belong to the code, relative to `root`, and their sizes.

    A folder with very many files and no source is data, and is not looked through.
    """
    skipped = {str(path) for path in (*skip, *_ignored_by_git(root))}
    found = {}
    for path in map(Path, _files_in(str(root), skipped, MAX_FILES, is_root=True)[0]):
        readable = str(path).isprintable() and os.access(path, os.R_OK) and path.is_file()
        if readable and (not path.is_symlink() or path.resolve().is_relative_to(root)):
            found[path.relative_to(root)] = path.stat().st_size
    return found


def _files_in(
    folder: str, skipped: set[str], room: int, *, is_root: bool = False
) -> tuple[list[str], int]:
    """The files, and how many were seen. None if over `room` were seen before any source."""
    entries = {entry.name: entry for entry in layout.entries(folder)}
    if not is_root and layout.NOT_CODE_IF_HOLDING & entries.keys():
        return [], 0
    ignored = {"__pycache__", "ray-token", *layout.TOOL_FOLDERS}
    wanted = [e for name, e in entries.items() if name[0] != "." and name not in ignored]
    wanted = [entry for entry in wanted if entry.path not in skipped]
    files = sorted(entry.path for entry in wanted if not entry.is_dir(follow_symlinks=False))
    seen, has_source = len(files), is_root or _any_source(files)
    for inner in sorted(entry.path for entry in wanted if entry.is_dir(follow_symlinks=False)):
        if seen > MAX_FILES and not has_source:
            break
        more, count = _files_in(inner, skipped, room - len(files))
        files, seen, has_source = files + more, seen + count, has_source or _any_source(more)
    return (files if has_source or seen <= room else []), seen


def _any_source(paths: Iterable[str]) -> bool:
    return any(path.lower().endswith(tuple(_SOURCES)) for path in paths)


def _ignored_by_git(root: Path) -> list[Path]:
    command = ["git", "ls-files", "-z", "-o", "--ignored", "--exclude-standard", "--directory"]
    try:
        answer = subprocess.run(command, cwd=root, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):  # No git, or no repository.
        return []
    return [root / os.fsdecode(name) for name in answer.stdout.split(b"\0") if name]


def _build_inputs(
    workplace: Workplace,
    sizes: dict[Path, int],
    added: Mapping[str, bytes],
    environment: Environment | None,
) -> BuildInputs | None:
    root = Path(workplace.origin)
    folder = os.path.relpath(workplace.folder or root, root)
    # The tools read these unasked, also if they are hidden or ignored.
    unlisted = (
        name
        for name in environments.files_in(root, environment, folder)
        if Path(name).name in READ_UNASKED and (root / name).resolve().is_relative_to(root)
    )
    names = {*(path.as_posix() for path in sizes), *unlisted, *filter(_is_beside, added)}

    def open_file(name: str) -> IO[bytes]:
        return BytesIO(added[name]) if name in added else (root / name).open("rb")

    return environments.build_inputs(environment, folder, names, open_file)


def _is_beside(name: str) -> bool:
    return name.startswith(f"{BESIDE}/")


def take(
    workplace: Workplace,
    sizes: dict[Path, int],
    added: Mapping[str, bytes] = {},
    environment: Environment | None = None,
    config: str | None = None,
    homes: Collection[Path] = (),
) -> Snapshot:
    """Pack the files of a `listing`, those that the workplace names, and some that are `added`."""
    root = Path(workplace.origin)
    inputs = _build_inputs(workplace, sizes, added, environment)
    workplace = replace(workplace, build_inputs=inputs)
    needed = [*workplace.files.values()]
    needed += [path_in_the_code(name, inputs.place) for name in inputs.files] if inputs else []
    if config:
        path = Path(os.path.normpath(Path(workplace.folder or root, config)))
        # Of an operator's folder, only what is listed may be asked for.
        if path.is_relative_to(root) and (
            path.is_file() if workplace.folder else path.relative_to(root) in sizes
        ):
            needed.append(str(path.relative_to(root)))
    named = {Path(name): (root / name).stat().st_size for name in needed if name not in added}
    sources = {path: size for path, size in sizes.items() if is_source(path)} | named
    if not _fits(sources):
        raise _too_large(root, f"more than {MAX_BYTES // 2**20} MiB or {MAX_FILES:,} files of code")
    small = {path: size for path, size in sizes.items() if size <= MAX_DATA_FILE_BYTES}
    counted = {path: small[path] for path in small if _is_configuration(root, path)} | sources
    # Settings in JSON, and lists of labels, lie near the top of a project.
    shallow = sorted(small, key=lambda path: (len(path.parts), small[path]))
    with_the_nearest = {path: small[path] for path in shallow[:_FILES_BESIDE_LARGE_DATA]} | counted
    packed = next(filter(_fits, (small | sources, with_the_nearest, counted, sources)))
    rest = layout.survey(
        workplace.roots, {root / path for path in [*packed, *map(Path, added)]}, homes
    )
    if workplace.folder:
        texts = ((root / path).read_bytes() for path in packed.keys() & counted.keys())
        rest.neighbours.extend(
            layout.neighbours_named(texts, Path(workplace.folder), workplace.roots)
        )
    workplace = replace(workplace, layout=rest)
    executables = [str(path) for path in packed if os.access(root / path, os.X_OK)]
    digest, buffer = hashlib.sha256(os.fsencode(workplace.folder or "")), BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(MANIFEST, replace(workplace, executables=executables).to_json())
        archive.mkdir(CODE)
        for path in sorted(packed | counted):
            content = (root / path).read_bytes()
            if path in packed:
                archive.writestr(f"{CODE}/{path}", content, zipfile.ZIP_DEFLATED, compresslevel=1)
            if path in counted:
                digest.update(bytes(path) + b"\0" + hashlib.sha256(content).digest())
        for name, content in added.items():
            archive.writestr(f"{CODE}/{name}", content)
            digest.update(hashlib.sha256(content).digest())
    left_out = [str(path) for path in sizes if path not in packed]
    return Snapshot(buffer, digest.hexdigest(), left_out, [*map(str, packed), *added])


def of_upload(workplace: Workplace, upload: Upload, hash: str, file: IO[bytes]) -> Snapshot:
    """It is written to `file`, which is closed once the snapshot is no longer used."""
    made = Snapshot(file, hash, [], list(upload.is_executable))
    weakref.finalize(made, file.close)
    executables = [name for name, executable in upload.is_executable.items() if executable]
    with writing(file) as archive:
        archive.writestr(MANIFEST, replace(workplace, executables=executables).to_json())
        archive.mkdir(CODE)
        for name in made.files:  # The manifest, not the archive, tells a node which can be run.
            add_file(archive, f"{CODE}/{name}", upload.open(name), executable=False)
    return made


def of_archive(archive: bytes) -> Snapshot:
    """The one that a sweep has stored, with the code of its variants' commits."""
    with zipfile.ZipFile(file := BytesIO(archive)) as packed:
        names = [entry.filename for entry in packed.infolist() if not entry.is_dir()]
    files = [name.removeprefix(f"{CODE}/") for name in names if name.startswith(f"{CODE}/")]
    return Snapshot(file, hashlib.sha256(archive).hexdigest(), [], files)


def _fits(sizes: dict[Path, int]) -> bool:
    return len(sizes) <= MAX_FILES and sum(sizes.values()) <= MAX_BYTES


def _too_large(root: Path, what: str) -> BadInput:
    advice = "give the script a folder of its own, or list the rest in its repository's .gitignore"
    return BadInput(Mistake("program", f"{root} holds {what}; {advice}"))
