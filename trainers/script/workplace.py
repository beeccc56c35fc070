"""Where a script runs on a node, and what it sees of that node's environment."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Literal, Self

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.folder.layout import Layout, survey

FORMAT = 3
MANIFEST = "workplace.json"
CODE = "sweep-code"
"""Not importable, so that no file of the user's takes the place of a module of the worker's."""
REVISIONS = "sweep-revisions"
"""Has a folder for each commit that a variant names, with a `MANIFEST` and a `CODE` of its own."""
BESIDE = ".depthsweep-beside"
"""In the code, it has what the environment needs from outside the project. Since format 3."""
BESIDE_FILES, BESIDE_PLACE = f"{BESIDE}/files", f"{BESIDE}/place"
"""Those files, from the folder that holds both them and the project; and the project's path."""
Tool = Literal["pip", "project", "conda"]
"""`uv pip install`, `uv sync`, or conda."""

SECRETS = ("DEPTHSWEEP_*", "RAY_*")
_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "TMPDIR", "XDG_CACHE_HOME"),
    *("PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "SSL_CERT_*"),
    *("CUDA_*", "NVIDIA_*", "NCCL_*", "GLOO_*", "PYTORCH_*", "TORCH_HOME", "HF_HOME"),
)


@dataclass(frozen=True, kw_only=True)
class BuildInputs:
    """All that the build of an environment may see. Paths start at the top of its own folder."""

    file: str
    """The list of packages."""
    folder: str
    """Where the build runs."""
    files: dict[str, str]
    """Each one's SHA-256."""
    variables: list[str]
    """Those that the requirements name."""
    # The rest is there since format 3.
    tool: Tool | None = None
    arguments: list[str] = field(default_factory=list)
    """For uv. They name the lists, the extras and the groups."""
    written: dict[str, str] = field(default_factory=dict)
    """Further files, in which another tool's list is written for uv."""
    python: str | None = None
    """The versions that such a list allows."""
    place: str = "."
    """Where the top of the code lies in the build's folder."""
    doubts: list[str] = field(default_factory=list)
    """Why the environment may lack packages that the project needs."""


def path_in_the_code(name: str, place: str) -> str:
    """Where the copy of the code has a path of a build's folder."""
    if PurePosixPath(name).is_relative_to(place):
        return str(PurePosixPath(name).relative_to(place))
    return str(PurePosixPath(BESIDE_FILES, name))


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """The manifest of a sweep's copy of its code. It lies beside the folder `CODE`."""

    origin: str
    """The folder that was copied. Empty for an upload."""
    files: dict[str, str] = field(default_factory=dict)
    """The program and the words of the command that name code, each with its path in the copy."""
    executables: list[str] = field(default_factory=list)
    folder: str | None = None
    """The user's working folder. None for a sweep that came over HTTP."""
    secrets: list[str] = field(default_factory=lambda: list(SECRETS))
    """Patterns for the variables that are the service's own."""
    build_inputs: BuildInputs | None = None
    contained: bool = False
    """Whether it runs within limits, and as an OS user of its own on a node that has those."""
    layout: Layout = field(default_factory=lambda: Layout(taken_at=0.0))
    """Since format 3."""

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self))

    @classmethod
    def from_json(cls, manifest: bytes) -> Self:
        stored = json.loads(manifest)
        if stored.pop("format") > FORMAT:
            raise Failed("the sweep's code was stored by a newer depthsweep; upgrade this one")
        inputs, layout = stored.pop("build_inputs", None), stored.pop("layout", {"taken_at": 0.0})
        return cls(**stored, build_inputs=inputs and BuildInputs(**inputs), layout=Layout(**layout))

    @classmethod
    def unpacked_at(cls, place: Path) -> Self:
        """Read the manifest, and make the copy ready to run. Several trials may do so at once."""
        workplace = cls.from_json((place / MANIFEST).read_bytes())
        for name in workplace.executables:
            (place / CODE / name).chmod(0o755)
        if workplace.layout.taken_at:
            return workplace
        # An upload has no folder to survey, and earlier formats did not record one.
        copies = filter(Path.is_file, (place / CODE).rglob("*"))
        packed = {Path(workplace.origin, path.relative_to(place / CODE)) for path in copies}
        return replace(workplace, layout=survey(workplace.roots, packed))

    @property
    def roots(self) -> list[Path]:
        """The project and the working folder, which is nearly always within it."""
        return [Path(path) for path in dict.fromkeys([self.origin, self.folder]) if path]

    def inherited(self, environment: Mapping[str, str]) -> dict[str, str]:
        allowed = ("*",) if self.folder else _HARMLESS
        return {
            name: value
            for name, value in environment.items()
            if any(fnmatchcase(name, pattern) for pattern in allowed)
            and not any(fnmatchcase(name, pattern) for pattern in self.secrets)
        }
