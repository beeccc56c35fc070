"""The code of the variants that name a `commit`: a copy for each, beside the sweep's own."""

import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import (
    archive,
    config_checks,
    environments,
    git_revisions,
    programs,
    snapshot,
)
from depthsweep.service.submission.archive import File
from depthsweep.service.submission.dependencies import beside
from depthsweep.service.submission.git_revisions import Difference
from depthsweep.service.submission.snapshot import Snapshot
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.script.folder import layout
from depthsweep.trainers.script.workplace import BESIDE, CODE, MANIFEST, REVISIONS, Workplace

_LIST_PACKAGES = {
    *("requirements.txt", "pyproject.toml", "uv.lock", "poetry.lock", "Pipfile", "Pipfile.lock"),
    *("environment.yml", "environment.yaml"),
}
_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".rs")
_BUILT = (".so", ".dylib", ".pyd", ".o")


def of_own_project(
    settings: Settings, spec: Spec, code: Snapshot
) -> tuple[Spec, dict[str, Snapshot]]:
    """The spec with its commits' hashes, and the code of each by its hash."""
    root, homes = root_of(code), programs.homes(settings)
    spec = spec.with_hashes({name: git_revisions.resolve(root, name) for name in spec.commits})
    return spec, _checked(spec, lambda commit: _of_checkout(spec, code, commit, homes))


def of_upload(
    settings: Settings, spec: Spec, upload: str, hashes: Mapping[str, str]
) -> tuple[Spec, dict[str, Snapshot]]:
    """As `of_own_project`. `hashes` are what the client found the spec's revisions to be."""
    spec = spec.with_hashes(hashes)
    for commit in spec.commits:
        if not re.fullmatch(git_revisions.FULL_HASH, commit):
            raise unavailable()
    return spec, _checked(spec, lambda commit: programs.uploaded(settings, spec, upload, commit))


def unavailable() -> BadInput:
    why = "takes a script in a git repository, and `depthsweep run` or an upload by `submit`"
    return BadInput(Mistake("variants", f"a commit {why}"))


def _checked(spec: Spec, code_at: Callable[[str], Snapshot]) -> dict[str, Snapshot]:
    revisions = {}
    for commit in spec.commits:
        try:
            revisions[commit] = code_at(commit)
            config_checks.check(spec, revisions[commit], commit)
        except BadInput as error:
            mistakes = (
                replace(m, message=f"at {commit[:12]}, {m.message}") for m in error.mistakes
            )
            raise BadInput(*mistakes) from None
    return revisions


def root_of(code: Snapshot) -> Path:
    return Path(code.workplace.origin)


def _of_checkout(spec: Spec, code: Snapshot, commit: str, homes: Collection[Path]) -> Snapshot:
    """The user's `code` as it would be with that commit checked out, in the same place."""
    workplace = code.workplace
    root = Path(workplace.origin)
    _check_nothing_differs_outside(root, commit)
    changes = git_revisions.difference(root, commit)
    tools = tuple(f"{folder}/" for folder in workplace.layout.tool_folders)
    added = {name for name in changes.added if not f"{root / name}".startswith(tools)}
    if any(name.endswith(_COMPILED_SOURCES) for name in (*changes.restored, *added)):
        added |= _built_files(workplace)
    changes = replace(changes, added=added)
    with zipfile.ZipFile(code.file) as packed:
        files = {
            name: File(packed.read(f"{CODE}/{name}"), name in workplace.executables)
            for name in code.files
            if name not in changes.added and not name.startswith(f"{BESIDE}/")
        } | changes.restored
    libraries = beside.of_own_project(workplace, spec.environment, homes, commit)
    files |= {name: File(content) for name, content in libraries.items()}
    for word, name in workplace.files.items():
        if name not in files:
            raise BadInput(Mistake("program", f"the project has no file {word!r}"))
    working = os.path.relpath(workplace.folder or root, root)
    workplace = replace(
        workplace,
        executables=[name for name, file in files.items() if file.executable],
        build_inputs=environments.build_inputs(
            spec.environment, working, files, lambda name: BytesIO(files[name].content)
        ),
        layout=_layout(workplace, files.keys(), changes, homes),
    )
    with archive.writing(buffer := BytesIO()) as packed:
        packed.writestr(MANIFEST, workplace.to_json())
        for name, file in files.items():
            packed.writestr(f"{CODE}/{name}", file.content)
    return Snapshot(buffer, commit, [], list(files))


def _built_files(workplace: Workplace) -> set[str]:
    """What a compiler has left in the project, which git ignores."""
    paths = (Path(name) for name in workplace.layout.files if name.endswith(_BUILT))
    root = Path(workplace.origin)
    return {str(path.relative_to(root)) for path in paths if path.is_relative_to(root)}


def _check_nothing_differs_outside(root: Path, commit: str) -> None:
    """A run reaches what lies beside its project through links, and so sees today's files."""
    if (top := git_revisions.top_of(root)) != root:
        for path in sorted(git_revisions.differing_files(top, commit)):
            if snapshot.is_source(path) and not path.is_relative_to(root):
                why = f"{path} differs, and its repository is too large to copy more than {root}"
                raise BadInput(Mistake("commit", why))


def _layout(
    workplace: Workplace, packed: Collection[str], changes: Difference, homes: Collection[Path]
) -> layout.Layout:
    """That of the working tree, without what the revision lacks or has otherwise."""
    root = Path(workplace.origin)
    kept, added = ({root / name for name in names} for names in (packed, changes.added))
    found = layout.survey(workplace.roots, kept | added, homes)
    differing = {str(root / name) for name in (*changes.restored, *changes.added)}
    links = {name: target for name, target in found.links.items() if name not in differing}
    others = (*found.files, *found.large_folders, *found.tool_folders, *links)
    in_use = {folder for path in (*kept, *map(Path, others)) for folder in path.parents}
    emptied = {folder for path in added for folder in path.parents} - in_use - {*workplace.roots}
    texts = (file.content for file in changes.restored.values())
    named = layout.neighbours_named(texts, Path(workplace.folder or root), workplace.roots)
    return replace(
        found,
        folders=[folder for folder in found.folders if Path(folder) not in emptied],
        links=links,
        modified_ns={name: at for name, at in found.modified_ns.items() if name not in differing},
        neighbours=sorted({*workplace.layout.neighbours, *named}),
        differing=sorted(differing),
    )


def warnings(spec: Spec, code: Snapshot, revisions: Mapping[str, Snapshot]) -> Iterator[str]:
    for commit, revision in revisions.items():
        built = _built_files(code.workplace) - _built_files(revision.workplace)
        for name in sorted(built - {*revision.files})[:1]:
            yield (
                f"command: {commit[:12]} runs without {name}, which may be built from other "
                "source; have `command` build it"
            )
        if (inputs := revision.workplace.build_inputs) and (own := code.workplace.build_inputs):
            doubts = (doubt for doubt in inputs.doubts if doubt not in own.doubts)
            yield from (f"environment: at {commit[:12]}, {doubt}" for doubt in doubts)
            continue
        ours, theirs = _lists_of_packages(code), _lists_of_packages(revision)
        for name in sorted({name for name, _ in ours ^ theirs})[:1]:
            yield (
                f"environment: {name} differs at {commit[:12]}, but both sides run with the same "
                "packages; name it under `environment` to build each side's own"
            )


def _lists_of_packages(code: Snapshot) -> set[tuple[str, int]]:
    with zipfile.ZipFile(code.file) as packed:
        names = (name for name in code.files if Path(name).name in _LIST_PACKAGES)
        return {(name, packed.getinfo(f"{CODE}/{name}").CRC) for name in names}


def edits(code: Snapshot, commit: str) -> dict[str, tuple[bytes | None, bytes | None]]:
    """Each file that differs, as it is at the commit and as it is now. None where it is missing."""
    with zipfile.ZipFile(code.file) as whole:
        stored, places = {*whole.namelist()}, (f"{REVISIONS}/{commit}/{CODE}/", f"{CODE}/")
        names = {name.removeprefix(at) for at in places for name in stored if name.startswith(at)}
        found = {}
        for name in filter(None, names):
            then, now = (whole.read(at + name) if at + name in stored else None for at in places)
            if then != now:
                found[name] = then, now
    return found


def add_to(code: Snapshot, revisions: Mapping[str, Snapshot]) -> None:
    """Each becomes a folder of the archive, laid out as the archive itself is."""
    with zipfile.ZipFile(code.file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as whole:
        for commit, revision in revisions.items():
            with zipfile.ZipFile(revision.file) as part:
                for name in (MANIFEST, *(f"{CODE}/{name}" for name in revision.files)):
                    archive.add_file(whole, f"{REVISIONS}/{commit}/{name}", part.open(name), False)
