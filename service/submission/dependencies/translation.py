"""Writes the packages of a Poetry or Pipenv project as files that uv can install."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from depthsweep.service.submission.dependencies.listing import Listing, Read, join
from depthsweep.service.submission.dependencies.requirements import add_named_paths

_FOLDER = ".depthsweep-build"


@dataclass
class Translation:
    listing: Listing
    indexes: dict[str, str] = field(default_factory=dict)
    """The address of each, by its name."""
    options: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    _lines: list[str] = field(default_factory=list)
    _from_an_index: list[str] = field(default_factory=list)
    _sources: dict[str, list[dict[str, str]]] = field(default_factory=dict)

    def add_line(self, line: str, name: str = "", index: str | None = None) -> None:
        """Add a requirement. With an `index`, the package comes from that one only."""
        if index not in self.indexes:
            self._lines.append(line)
        elif "$" in self.indexes[index]:  # uv expands variables only in a requirements file.
            self._lines += [f"--extra-index-url {self.indexes[index]}", line]
        else:
            marker = line.partition(";")[2].strip()
            source = {"index": index} | ({"marker": marker} if marker else {})
            self._from_an_index.append(line)
            if source not in self._sources.setdefault(name, []):
                self._sources[name].append(source)

    def add(
        self,
        name: str,
        entry: Mapping[str, Any],
        *,
        version: str,
        markers: Iterable[str | None],
        revision: str | None,
        index: str | None,
        editable: bool,
    ) -> None:
        """`entry` has what both tools spell alike: extras, path, git, subdirectory, url or file."""
        extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
        marker = " and ".join(f"({marker})" for marker in markers if marker)
        ending = f" ; {marker}" if marker else ""
        place = entry.get("path") or entry.get("url") or entry.get("file")
        folder = f"#subdirectory={entry['subdirectory']}" if entry.get("subdirectory") else ""
        if "git" in entry:
            address = re.sub(
                r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", entry["git"].removeprefix("git+")
            )
            at = f"@{revision}" if revision else ""
            self.add_line(f"{name}{extras} @ git+{address}{at}{folder}{ending}")
        elif place and "://" in place:
            self.add_line(f"{name}{extras} @ {place}{folder}{ending}")
        elif place:
            path = place if place.startswith(("/", ".")) else f"./{place}"
            self.listing.paths.append(join(self.listing.folder, path))
            self.add_line(f"{'-e ' if editable and not marker else ''}{path}{extras}{ending}")
        else:
            self.add_line(f"{name}{extras}{version}{ending}", name, index)

    def finish(self, read: Read) -> Listing:
        listing, lines = self.listing, "\n".join([*self.options, *self._lines])
        listing.is_empty = not (self._lines or self._from_an_index)
        add_named_paths(listing, "\n".join([lines, *self._from_an_index]), listing.folder, read)
        files = {"requirements.txt": lines, "constraints.txt": "\n".join(self.constraints)}
        listing.arguments += [
            f"--requirement={_FOLDER}/requirements.txt",
            f"--constraint={_FOLDER}/constraints.txt",
        ]
        if self._from_an_index:  # Only this format can tie a package to an index.
            files["pyproject.toml"] = self._pyproject()
            listing.arguments.append(f"--requirement={_FOLDER}/pyproject.toml")
        listing.written = {join(listing.folder, _FOLDER, k): text for k, text in files.items()}
        return listing

    def _pyproject(self) -> str:
        import tomlkit

        project = {"name": "depthsweep-build", "version": "0", "dependencies": self._from_an_index}
        used = {source["index"] for sources in self._sources.values() for source in sources}
        indexes = [
            {"name": name, "url": self.indexes[name], "explicit": True} for name in sorted(used)
        ]
        uv = {"index": indexes, "sources": self._sources}
        return tomlkit.dumps({"project": project, "tool": {"uv": uv}})
